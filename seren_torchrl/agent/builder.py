"""Assembly of an agent from a resolved configuration."""

import sys
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torchrl.objectives import LossModule

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.seeding import RandomStream
from seren_torchrl.agent.agent import Agent
from seren_torchrl.agent.calibrator import UncertaintyCalibrator
from seren_torchrl.agent.normalizer import ObservationNormalizer
from seren_torchrl.agent.replay import Replay
from seren_torchrl.algorithms.base import Algorithm, TrainingContext
from seren_torchrl.algorithms.off_policy import OffPolicyAlgorithm, TDAlgorithm
from seren_torchrl.algorithms.switcher import GateContext
from seren_torchrl.config import registry
from seren_torchrl.config.resolve import NO_COMPONENTS, UserComponents
from seren_torchrl.config.schema import Config
from seren_torchrl.data.transforms.scale import RewardCeilingTransform, RewardFloorTransform, RewardScaleTransform
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.objectives.base import AgentLoss
from seren_torchrl.switching.actor import ImpulseSwitchActor
from seren_torchrl.switching.costs import Cost, FixedCost, RelativeCost, TargetRateCost
from seren_torchrl.switching.rewards import UncertaintyRewardTransform
from seren_torchrl.uncertainty.adapters import adapt_source
from seren_torchrl.uncertainty.base import CriticSource, UncertaintySource
from seren_torchrl.uncertainty.bonus import UncertaintyBonusTransform
from seren_torchrl.uncertainty.calibrated import CalibratedUncertainty
from seren_torchrl.uncertainty.value_disagreement import ValueDisagreement


def build_agent(
    config: Config, env_spec: EnvSpec, components: UserComponents = NO_COMPONENTS, *, max_frames: int = sys.maxsize
) -> Agent:
    """Build the agent that ``config`` describes.

    Args:
        config: The result of ``resolve_config`` for the same ``env_spec`` and ``components``.
        env_spec: The environment.
        components: The user's own components.
        max_frames: The number of frames that the run will collect, which caps the buffer's capacity.
    """
    builder = _AgentBuilder(config, env_spec, components)
    if config.exploiter is not None:
        builder.add_exploiter()
    if config.gate != "none" or config.bonus:
        builder.add_source()
    if config.gate != "none":
        builder.add_switching()
    return builder.assemble(max_frames)


class _AgentBuilder:
    """Collects the components in dependency order. Each role's weights come from their own random stream."""

    def __init__(self, config: Config, env_spec: EnvSpec, components: UserComponents) -> None:
        self.config, self.env_spec, self.components = config, env_spec, components
        self.algorithm_builder = registry.find_builder("learner", str(config.learner))
        specs = env_spec.observation_specs, env_spec.action_spec, env_spec.action_key
        self.networks = NetworkFactory(*specs, config.normalize_observations)
        self.learners: dict[str, Algorithm] = {}
        self.exploiter: Any = components.exploiter_policy
        self.explorer: Any = components.explorer_policy
        self.ensemble: Any = None
        self.source: Any = None
        self.calibrated_source: CalibratedUncertainty | None = None
        self.cost: Cost | None = None
        self.gate: nn.Module | None = None
        self.reward_mode = config.rewards

    @property
    def uncertainty(self) -> UncertaintySource:
        return self.source if self.calibrated_source is None else self.calibrated_source

    def add_exploiter(self) -> None:
        with RandomStream(self.config.seed, "exploiter weights"):
            learner = self.learners["exploiter"] = self.algorithm_builder.build_exploiter(
                self.networks, self.config.exploiter
            )
        _set_loss_key(learner.loss, "reward", self.env_spec.reward_key)
        self.exploiter, self.ensemble = learner.policy, learner.critic
        if self.config.share_encoder and self.ensemble is not None:
            self.networks = replace(self.networks, encoder_owner=self.ensemble.network)

    def add_source(self) -> None:
        config, source = self.config, self.components.source
        with RandomStream(config.seed, "source weights"):
            if source is None:
                build_source = registry.find_builder("uncertainty", config.uncertainty).build
                source = build_source(self.networks, self.ensemble, config.source)
            source = self.source = adapt_source(source, self.networks)
            if (loss := source.make_loss()) is not None:
                _set_loss_key(loss, "action", self.env_spec.action_key)
                self.learners["source"] = OffPolicyAlgorithm(
                    loss, config.source, sequence_length=source.sequence_length
                )
        self.calibrated_source = CalibratedUncertainty(source) if config.calibrate else None
        if config.rewards == "auto":
            self.reward_mode = "stored" if source.evaluated_at == "collection" else "exact" if source.exact else "fresh"
        self._validate_source()

    def add_switching(self) -> None:
        config, exact, explorer_critic = self.config, self.reward_mode == "exact", None
        critics = self.source if isinstance(self.source, CriticSource) else None
        if self.ensemble is not None and self.ensemble.num_members > 1:
            critics = ValueDisagreement(self.ensemble)
        cost = self.cost = _make_cost(config)
        if config.explorer is not None:
            with RandomStream(config.seed, "explorer weights"):
                exact_term = self.uncertainty if exact else None
                learner = self.algorithm_builder.build_explorer(self.networks, config.explorer, exact_term, critics)
            self.learners["explorer"], explorer_critic = learner, learner.critic
            self.explorer = learner.policy if self.explorer is None else self.explorer
        context = GateContext(
            self.networks, self.exploiter, self.explorer, explorer_critic, self.uncertainty, cost, exact
        )
        with RandomStream(config.seed, "switcher weights"):
            self.gate, loss = registry.find_builder("gate", config.gate).build(context, config)
        if loss is not None:
            _set_loss_key(loss, "action", self.env_spec.action_key)
            algorithm_class = TDAlgorithm if isinstance(loss, AgentLoss) else OffPolicyAlgorithm
            self.learners["switcher"] = algorithm_class(loss, config.switcher)

    def assemble(self, max_frames: int) -> Agent:
        config, env_spec, learners, source, cost = self.config, self.env_spec, self.learners, self.source, self.cost
        options = {name: getattr(config, name) for name in ("warmup_frames", "min_burst", "repeat_actions")}
        actor = ImpulseSwitchActor(
            self.exploiter,
            self.explorer,
            self.gate,
            action_spec=env_spec.action_spec,
            action_key=env_spec.action_key,
            **options,
        )
        # A user's source may feed its networks other inputs than the observations.
        normalized_losses = [
            learner.loss
            for name, learner in learners.items()
            if name != "source" or list(source.observation_keys) == env_spec.observation_keys
        ]
        keys: dict[str, Any] = {"action_key": env_spec.action_key}
        agent = Agent(
            config,
            env_spec,
            actor=actor,
            learners=learners,
            replay=Replay(config, env_spec, learners, source, self.components.buffer, max_frames),
            normalizer=ObservationNormalizer(normalized_losses if config.normalize_observations else [], env_spec),
            reward_scale=_make_reward_scale(config, env_spec),
            uncertainty=self.uncertainty,
            calibrator=None if source is None else self._make_calibrator(),
            cost=cost,
            reward_transform=None if cost is None else UncertaintyRewardTransform(self.uncertainty, cost, **keys),
            stores_rewards=self.reward_mode == "stored",
        ).to(config.device)
        self._prepare_learners(agent)
        actor.set_frames(agent.frames)
        return agent

    def _make_calibrator(self) -> UncertaintyCalibrator:
        is_critic_source = isinstance(self.source, CriticSource)
        loss = self.learners["exploiter"].loss if "exploiter" in self.learners else None
        has_statistics = loss is not None and {"spread", "disagreement"} <= set(loss.out_keys)
        reuses_outputs = has_statistics and is_critic_source and self.ensemble in self.source.modules()
        if self.config.cost == "relative" and not (has_statistics or is_critic_source):
            raise SetupError("cost=relative needs 'spread' and 'disagreement' from the Exploiter's loss.")
        return UncertaintyCalibrator(
            self.source, self.calibrated_source, self.cost, self.env_spec, reuses_loss_outputs=reuses_outputs
        )

    def _prepare_learners(self, agent: Agent) -> None:
        config, env_spec, calibrator = self.config, self.env_spec, agent.calibrator
        bonus = None
        if config.bonus:
            keys = {"action_key": env_spec.action_key, "reward_key": env_spec.reward_key}
            bonus = UncertaintyBonusTransform(self.uncertainty, config.bonus, **keys)
        intrinsic_rewards = None if self.reward_mode == "stored" else agent.reward_transform
        calibrating_role = next((name for name in self.learners if name != "source"), None)
        for name, learner in self.learners.items():
            context = TrainingContext(
                buffer=agent.replay.make_view(learner, bonus if name == "exploiter" else intrinsic_rewards),
                stream=RandomStream(config.seed, f"{name} updates", config.device),
                device=torch.device(config.device),
                precision=config.precision,
                update_mode=config.update_mode,
                has_images=bool(env_spec.image_keys),
                scale_rewards=agent.reward_scale if name == "exploiter" else nn.Identity(),
                after_update=calibrator.update if calibrator is not None and name == calibrating_role else None,
                get_storage_indices=agent.scheduler.get_storage_indices,
            )
            learner.prepare_training(context)

    def _validate_source(self) -> None:
        config, source = self.config, self.source
        if config.rewards == "exact" and not source.exact:
            raise SetupError(
                f"rewards=exact needs a source that evaluates any action, and uncertainty={config.uncertainty} cannot."
            )
        if (config.augment.shift or config.augment.intensity) and not source.supports_augmentation:
            raise SetupError(
                "This source cannot evaluate augmented images. Set augment.shift=0 and augment.intensity=0."
            )
        if self.components.buffer is not None and (self.reward_mode == "stored" or source.out_keys):
            raise SetupError(
                "Rewards and a source's out_keys cannot be stored in a buffer that you write to. "
                "Use rewards='exact' or 'fresh', or call agent.extend without buffer=."
            )


def _make_cost(config: Config) -> Cost:
    if config.cost == "target_rate":
        return TargetRateCost(config.target_rate, initial=config.beta)
    return RelativeCost(config.beta, patience=config.patience) if config.cost == "relative" else FixedCost(config.beta)


def _make_reward_scale(config: Config, env_spec: EnvSpec) -> nn.Sequential:
    scale, reward_key = nn.Sequential(), env_spec.reward_key
    if config.normalize_rewards:
        scale.add_module("normalization", RewardScaleTransform(reward_key=reward_key))
    elif config.exploiter is not None:
        if config.reward_floor:
            scale.add_module("floor", RewardFloorTransform(config.reward_floor, reward_key=reward_key))
        if config.reward_ceiling:
            scale.add_module("ceiling", RewardCeilingTransform(limit=config.reward_ceiling, reward_key=reward_key))
    return scale


def _set_loss_key(loss: LossModule, name: str, key: Any) -> None:
    """Rename one of the loss's keys, if it accepts that name."""
    if name in vars(loss.tensor_keys):
        loss.set_keys(**{name: key})
