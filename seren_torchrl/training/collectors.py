"""Collectors that return any number of transitions per call."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torchrl.collectors import Collector
from torchrl.envs import EnvBase, InitTracker

from seren_torchrl._accelerated.tensordicts import flatten_time_major
from seren_torchrl._utils.seeding import RandomStream, derive_seed
from seren_torchrl.agent.agent import Agent
from seren_torchrl.envs.gymnasium import GymnasiumEnv
from seren_torchrl.envs.normalizers import EnvNormalizers
from seren_torchrl.switching.decisions import ACTED_KEY
from seren_torchrl.training.replica import CpuPolicyReplica

logger = logging.getLogger(__name__)


def add_init_tracker(env: EnvBase, actor_keys: Sequence[NestedKey]) -> EnvBase:
    """Return ``env``, with an ``InitTracker`` if the actor reads ``"is_init"`` and ``env`` does not write it."""
    is_missing = "is_init" in actor_keys and "is_init" not in env.observation_spec
    return env.append_transform(InitTracker()) if is_missing else env


class TransitionCollector(ABC):
    """Splits ``[envs, time]`` batches into flat batches of any size, ordered by time and then by environment.

    Transitions beyond the requested count stay pending for the next call. Rounds, updates and evaluations therefore
    fall on the same frames for any number of environments.

    Attributes:
        actor: The actor that acts in this process: the agent's, or its CPU replica if that is faster than the GPU.
        device: The device of ``actor``.
        num_envs: The number of environments, over all processes.
        normalizers: The normalizers inside the training environments.
        raw_reward_key: The key, under ``"next"``, of the reward before any running normalizer.
    """

    def __init__(self, agent: Agent, env: EnvBase, num_envs: int) -> None:
        self._agent, self.num_envs = agent, num_envs
        self.normalizers, self.raw_reward_key = EnvNormalizers(env), agent.env_spec.reward_key
        self._frames_per_batch = math.ceil(agent.config.round_frames / num_envs) * num_envs
        self._env_index = torch.arange(self._frames_per_batch) % num_envs
        self._pending: TensorDictBase | None = None
        self._uses_replica = _should_use_replica(agent, env)
        self._select_actor()

    def _select_actor(self) -> None:
        agent = self._agent
        replica = self._replica = CpuPolicyReplica(agent) if self._uses_replica else None
        self.actor, self.device = (agent.actor, agent.config.device) if replica is None else (replica.actor, "cpu")

    def sync_weights(self) -> AbstractContextManager[None]:
        """Return a context to enter after an update. On exit, ``actor`` has the agent's weights."""
        return nullcontext() if self._replica is None else self._replica.sync_weights()

    def collect(self, frame_count: int) -> TensorDictBase:
        """Return the next ``[frame_count]`` transitions, each with its ``"env_index"``."""
        transitions = self._collect_flat_batch() if self._pending is None else self._pending
        while len(transitions) < frame_count:
            transitions = torch.cat([transitions.clone(), self._collect_flat_batch()])
        self._pending = transitions[frame_count:].clone() if len(transitions) > frame_count else None
        return transitions if self._pending is None else transitions[:frame_count]

    def _collect_flat_batch(self) -> TensorDictBase:
        # The actor is never bypassed here, and its state is checkpointed with the agent.
        batch = self._collect_batch().exclude(ACTED_KEY, *self.actor.state_keys)
        return flatten_time_major(batch).set("env_index", self._env_index)

    @abstractmethod
    def _collect_batch(self) -> TensorDictBase:
        """Step the environments, and return ``_frames_per_batch`` transitions as ``[envs, time]``."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return the state that resumes collection."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        """Resume collection, and return the indices of the environments that start a new episode instead."""

    @abstractmethod
    def close(self) -> None:
        """Release the collector's processes and hooks."""


class LocalCollector(TransitionCollector):
    """Steps ``env`` in this process, with a TorchRL ``Collector``."""

    def __init__(self, agent: Agent, env: EnvBase) -> None:
        super().__init__(agent, env, agent.config.num_envs)
        self._base_env, self._exit_stack = env, ExitStack()
        self.normalizers.share_statistics(self.normalizers)
        env, self.raw_reward_key = self._exit_stack.enter_context(self.normalizers.record_raw_rewards())
        self._env = add_init_tracker(env, agent.actor.in_keys)
        self._random_stream = RandomStream(agent.config.seed, "acting", self.device)
        self._batches: Iterator[TensorDictBase] | None = None
        with self._random_stream:
            self._env.set_seed(derive_seed(agent.config.seed, "episodes"))

    def _collect_batch(self) -> TensorDictBase:
        with self._random_stream:
            self._batches = self._batches or iter(self._make_collector())
            with torch.inference_mode():
                return next(self._batches)

    def _make_collector(self) -> Collector:
        device_options = {
            "policy_device": self.device,
            "storing_device": self.device,
            "env_device": self._env.device or "cpu",
            "use_buffers": False,  # With buffers, TorchRL 0.15 fails to copy actions to the environment's device.
        }
        return Collector(
            self._env,
            self.actor,
            frames_per_batch=self._frames_per_batch,
            **(device_options if self.device != "cpu" else {}),
            trust_policy=True,  # Otherwise it may call the policy once, which draws random numbers.
            track_traj_ids=False,
            auto_register_policy_transforms=False,
        )

    def state_dict(self) -> dict[str, Any]:
        episodes = self._base_env.get_episode_states() if isinstance(self._base_env, GymnasiumEnv) else None
        pending = self._pending if episodes else None
        return {
            "acting": self._random_stream.state_dict(),
            "episodes": episodes,
            "waiting": None if pending is None else {"size": len(pending), "rows": pending.to_dict()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        config, frames = self._agent.config, self._agent.frames
        self._select_actor()
        if not frames:
            return []
        self._random_stream.load_state_dict(state["acting"])
        if pending := state["waiting"]:
            device = None if self.device == "cpu" else self.device
            self._pending = TensorDict(pending["rows"], [pending["size"]], device=device)
        if state["episodes"] and isinstance(self._base_env, GymnasiumEnv):
            restarted = self._base_env.restore_episodes(state["episodes"])
            reason = "neither replaying its episode nor setting its attributes restores it"
        else:
            with self._random_stream:
                self._env.set_seed(derive_seed(config.seed, f"episodes after {frames}"))
            restarted, reason = list(range(self.num_envs)), "only a Gymnasium environment can be replayed"
        if restarted:
            logger.warning(
                f"The environment starts a new episode, since {reason}. The run will differ from an uninterrupted run."
            )
        return restarted

    def close(self) -> None:
        self._exit_stack.close()


def _should_use_replica(agent: Agent, env: EnvBase) -> bool:
    """Return whether to act on the CPU. The GPU is faster only for batches of images, or for a GPU simulator."""
    config = agent.config
    env_is_on_cpu = env.device is None or env.device.type == "cpu"
    return config.device != "cpu" and env_is_on_cpu and (config.num_envs == 1 or not agent.env_spec.image_keys)
