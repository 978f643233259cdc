"""The assembled agent."""

import math
from collections.abc import Mapping
from typing import Any

from tensordict import TensorDictBase
from torch import nn
from torchrl.data import ReplayBuffer

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl.agent.calibrator import UncertaintyCalibrator
from seren_torchrl.agent.normalizer import ObservationNormalizer
from seren_torchrl.agent.replay import Replay
from seren_torchrl.algorithms.base import Algorithm
from seren_torchrl.config.schema import Config
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.switching.actor import ImpulseSwitchActor
from seren_torchrl.switching.costs import Cost
from seren_torchrl.switching.rewards import UncertaintyRewardTransform
from seren_torchrl.uncertainty.base import UncertaintySource

_MAX_NORMALIZER_FIT_IMAGES = 1000


class Agent(nn.Module):
    """Holds an actor, the algorithms that train it, and one replay buffer. :func:`make_agent` builds it.

    Select its device with ``device=``: ``to`` moves the networks, but not the buffer or the optimizers. Its
    ``state_dict`` holds each tensor once, even where several modules share it.

    Attributes:
        config: The resolved settings.
        actor: The policy for a collector.
        learners: The :class:`Algorithm` of ``"exploiter"`` and, where the method has them, of ``"source"``,
            ``"explorer"`` and ``"switcher"``. Each has its loss, optimizer and view of the buffer.
        losses: Their losses, under the same names.
        uncertainty: The source that all components share, or None if the method has none. Likewise ``cost`` and
            ``reward_transform``.
        source: ``uncertainty`` without its calibration.
        reward_scale: The transforms that scale the Exploiter's sampled rewards.
    """

    source: UncertaintySource | None

    def __init__(
        self,
        config: Config,
        env_spec: EnvSpec,
        *,
        actor: ImpulseSwitchActor,
        learners: dict[str, Algorithm],
        replay: Replay,
        normalizer: ObservationNormalizer,
        reward_scale: nn.Sequential,
        uncertainty: UncertaintySource | None,
        calibrator: UncertaintyCalibrator | None,
        cost: Cost | None,
        reward_transform: UncertaintyRewardTransform | None,
        stores_rewards: bool,
    ) -> None:
        super().__init__()
        self.config, self.env_spec, self.learners, self.replay = config, env_spec, learners, replay
        # A shared tensor is saved under the first of these modules that holds it.
        self.losses = nn.ModuleDict({name: learner.loss for name, learner in learners.items()})
        self.uncertainty = uncertainty
        self.cost = cost
        self.actor = actor
        self.scheduler = replay.scheduler
        self.normalizer = normalizer
        self.reward_scale = reward_scale
        self.calibrator = calibrator
        self.reward_transform = reward_transform
        self._stores_rewards = stores_rewards
        set_unregistered_references(self, source=None if calibrator is None else calibrator.source)
        self.register_load_state_dict_pre_hook(_restore_aliases)

    @property
    def buffer(self) -> ReplayBuffer:
        """The replay buffer. You may write to it directly, in place of calling :meth:`extend`."""
        return self.replay.buffer

    @property
    def frames(self) -> int:
        """The number of transitions that were ever stored, by :meth:`extend` or directly in ``buffer``."""
        return self.scheduler.count_frames()

    def extend(self, batch: TensorDictBase) -> None:
        """Store a collector's ``batch [*envs, time]``."""
        self._observe_direct_writes()
        transitions = self.replay.select_transitions(batch)
        if self.source is not None and self.source.out_keys:
            transitions = self.source.write_keys(transitions.to(self.config.device))
        if self._stores_rewards and self.reward_transform is not None:
            transitions = self.reward_transform(transitions.to(self.config.device))
        self.replay.write(transitions)
        self.scheduler.pop_unobserved_count()
        self._observe(transitions)

    def update(self) -> None:
        """Run the updates that are due for the frames stored so far, and pass that count to the actor."""
        frames = self.frames
        if not frames and self.actor.frames and "exploiter" not in self.learners:
            raise SetupError(
                "The actor has acted, but the agent has no data. Give make_agent your buffer=, or call extend."
            )
        self.actor.set_frames(frames)
        self._observe_direct_writes()
        if frames > self.config.warmup_frames and self.normalizer.needs_fit:
            stride = len(self.buffer) // _MAX_NORMALIZER_FIT_IMAGES + 1 if self.env_spec.image_keys else 1
            self.normalizer.fit(self.buffer[::stride].to(self.config.device))
        for start, end in self.scheduler.iterate_rounds():
            for learner in self.learners.values():
                learner.run_pending_updates(start, end)

    def get_diagnostics(self) -> dict[str, float]:
        """Return each loss's latest outputs, the mean ``√L`` and the cost. The first two are NaN before any update."""
        values = {
            f"{name}_{key}": learner.recent_outputs[-1][key].item() if learner.recent_outputs else math.nan
            for name, learner in self.learners.items()
            for key in learner.loss.out_keys
        }
        if self.calibrator is not None:
            values["uncertainty"] = self.calibrator.latest_uncertainty.item() or math.nan
        return values if self.cost is None else values | {"cost": self.cost().item()}

    def state_dict(self, *args: Any, prefix: str = "", **options: Any) -> dict[str, Any]:  # type: ignore[override]
        state = super().state_dict(*args, prefix=prefix, **options)
        for alias in _find_aliases(self):
            del state[prefix + alias]
        return state

    def learning_state_dict(self) -> dict[str, Any]:
        """Return what resuming needs besides ``state_dict``: the buffer, optimizers, random streams and actor state."""
        return {
            "learners": {name: learner.state_dict() for name, learner in self.learners.items()},
            **self.replay.state_dict(),
            "actor": {key: x for module in self.actor.get_stateful_modules() for key, x in module.last_state.items()},
        }

    def load_learning_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the result of :meth:`learning_state_dict`. Call it before ``load_state_dict``, which sets ``frames``."""
        for name, learner in self.learners.items():
            learner.load_state_dict(state["learners"][name])
        self.replay.load_state_dict(state)
        for module in self.actor.get_stateful_modules():
            module.last_state = {
                key: x.to(self.config.device) for key, x in state["actor"].items() if key in module.state_spec
            }

    def _observe(self, transitions: TensorDictBase) -> None:
        """Pass the newest ``transitions`` to the normalizer, the source and the cost."""
        self.normalizer.update_range(transitions)
        source, device = self.source, self.config.device
        if source is not None and type(source).observe is not UncertaintySource.observe:  # Avoids a device copy.
            source.observe(transitions if device == "cpu" else transitions.to(device))
        if self.cost is not None and (frames_after_warmup := self.frames - self.config.warmup_frames) > 0:
            self.cost.observe(transitions["switch"][-frames_after_warmup:])

    def _observe_direct_writes(self) -> None:
        if (count := self.scheduler.pop_unobserved_count()) and len(self.buffer):
            self._observe(self.replay.read_latest(count))


def _find_aliases(agent: Agent) -> dict[str, str]:
    """Map each duplicate ``state_dict`` key of a shared tensor to its first key."""
    first_names: dict[int, str] = {}
    tensors = nn.Module.state_dict(agent, keep_vars=True)
    return {name: first for name, x in tensors.items() if (first := first_names.setdefault(id(x), name)) != name}


def _restore_aliases(agent: Agent, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for alias, first_name in _find_aliases(agent).items():
        if prefix + first_name in state:
            state[prefix + alias] = state[prefix + first_name]
