"""Gymnasium environments as one TorchRL environment."""

import logging
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from seren_torchrl._accelerated.tensordicts import make_unchecked_tensordict
from seren_torchrl._utils.errors import SetupError
from seren_torchrl.envs.attributes import has_opaque_state, restore_attributes, save_attributes
from seren_torchrl.envs.encoders import check_observation_size
from seren_torchrl.envs.episodes import EpisodeLog, compute_raw_checksum
from seren_torchrl.modules.action_space import ActionSpace

logger = logging.getLogger(__name__)


ACTION_MASK = "action_mask"
#: The names under which Gymnasium environments put a mask in the observation or in ``info``.
ACTION_MASK_NAMES = (ACTION_MASK, "action_masks")
_DONE_KEYS = ("done", "terminated", "truncated")


def make_action_spec(space: gym.Space) -> TensorSpec:
    """Convert a Gymnasium action ``space`` to a spec whose discrete actions start at 0."""
    if isinstance(space, gym.spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, gym.spaces.MultiDiscrete):
        return MultiCategorical(torch.tensor(space.nvec, dtype=torch.int64), remove_singleton=False)
    if isinstance(space, gym.spaces.MultiBinary):
        return Binary(shape=space.shape)
    if not (isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating)):
        raise SetupError(
            f"The actions {space} are not supported. "
            "Wrap the environment to take Discrete, MultiDiscrete, MultiBinary or a float Box."
        )
    if not space.is_bounded():
        raise SetupError(f"The actions {space} are unbounded. Give every coordinate finite bounds.")
    # Round the bounds inward, so that a float32 action at a bound is inside a float64 space.
    low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    low = np.where(low < space.low, np.nextafter(low, high), low)
    high = np.where(high > space.high, np.nextafter(high, low), high)
    return Bounded(torch.from_numpy(low), torch.from_numpy(high), space.shape)


def read_success(info: dict[str, Any]) -> bool | None:
    """Return the success flag in a step's ``info``, or None if it has none."""
    flag = info.get("success", info.get("is_success"))
    return None if flag is None else bool(flag if np.isscalar(flag) else np.asarray(flag).all())


def reset_env(env: gym.Env, **options: Any) -> tuple[Any, dict[str, Any]]:
    """Reset ``env`` and return its observation and ``info``. Raises a SetupError if it follows the old Gym API."""
    result = env.reset(**options)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise SetupError("The environment's reset must return (observation, info), as in Gymnasium.")
    return result[0], result[1] or {}


class GymnasiumEnv(EnvBase):
    """Steps Gymnasium environments in sequence, and builds one tensordict for all of them.

    A step is much faster than with ``SerialEnv`` over ``GymEnv``, and every episode is seeded from its environment's
    own random stream. Observations are float32, unless the space is uint8 or bool. Discrete actions start
    at 0. ``"is_init"`` is true after a reset.

    Args:
        envs: Environments with equal spaces. A ``Box`` observation becomes ``"observation"``, and a ``Dict`` of boxes
            keeps its keys.
        batch_size: ``()`` for a single environment, otherwise ``(len(envs),)``.
        info_flags: Booleans in each step's ``info`` that become observation entries ``[*batch, 1]``.
        ignore_masks: Accept an action mask in ``info`` that is not an observation entry, instead of raising.

    Attributes:
        success_flags: For each environment, the success flag of its latest step, or None if that step had none.
    """

    def __init__(
        self,
        envs: Sequence[gym.Env],
        batch_size: Sequence[int],
        info_flags: Sequence[str] = (),
        *,
        ignore_masks: bool = False,
    ) -> None:
        super().__init__(batch_size=batch_size)
        self.envs = list(envs)
        self.success_flags: list[bool | None] = [None] * len(envs)
        self._info_flags = list(info_flags)
        self._flag_keys = [*_DONE_KEYS, *info_flags, "is_init"]
        self._action_space: Any = envs[0].action_space
        start = getattr(self._action_space, "start", None)
        self._action_offset = start.item() if isinstance(start, np.generic) else start
        space: Any = envs[0].observation_space
        self._is_dict_space = isinstance(space, gym.spaces.Dict)
        self._observations = {
            key: np.zeros((len(envs), *box.shape), box.dtype if box.dtype in (np.uint8, np.bool_) else np.float32)
            for key, box in (space.items() if self._is_dict_space else [("observation", space)])
        }
        # Created at the first reset unless seeded, so that copies sent to workers generate different episodes.
        self._episode_logs: list[EpisodeLog] = []
        self._restored = False

        batch_size = self.batch_size
        self._column_shape = (*batch_size, 1)
        flag_spec = Categorical(2, self._column_shape, dtype=torch.bool)
        specs = {
            key: (Binary if key == ACTION_MASK else Unbounded)(
                shape=(*batch_size, *values.shape[1:]), dtype=torch.from_numpy(values).dtype
            )
            for key, values in self._observations.items()
        }
        specs |= {key: flag_spec.clone() for key in (*info_flags, "is_init")}
        self.observation_spec = Composite(specs, shape=batch_size)
        self.action_spec_unbatched = make_action_spec(self._action_space)
        self.reward_spec = Unbounded(self._column_shape)
        self.done_spec = Composite({key: flag_spec.clone() for key in _DONE_KEYS}, shape=batch_size)
        is_maskable = ACTION_MASK not in specs and not isinstance(self._action_space, gym.spaces.Box)
        self._unexpected_info_keys = ACTION_MASK_NAMES if is_maskable and not ignore_masks else ()
        self.is_closed = False

    def _set_seed(self, seed: int | None) -> None:
        self._episode_logs = [EpisodeLog(seeds) for seeds in np.random.default_rng(seed).spawn(len(self.envs))]
        self._restored = False

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        if not self._episode_logs:
            self._set_seed(None)
        flags = np.zeros((len(self._flag_keys), len(self.envs)), bool)
        for i in self._get_env_indices(None if tensordict is None else tensordict.get("_reset", None)):
            if not self._restored:
                self._reset_env(i, **{"seed": self._episode_logs[i].start(), **kwargs})
            flags[-1, i] = not self._episode_logs[i].actions
        return self._make_tensordict(self._make_entries(flags))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        space, count = self._action_space, len(self.envs)
        if self._restored:  # Setting a module's attribute is slow.
            self._restored = False
        actions = tensordict["action"].numpy(force=True).reshape(count, *space.shape).astype(space.dtype)
        rewards, flags = np.zeros((count, 1), np.float32), np.zeros((count, len(self._flag_keys)), bool)
        action_bytes, size, env_actions = actions.tobytes(), actions.nbytes // count, self._to_env_actions(actions)
        for i in self._get_env_indices(tensordict.get("_step", None)):
            observation, rewards[i], terminated, truncated, info = self.envs[i].step(env_actions[i])
            self._write_observation(i, observation)
            self._episode_logs[i].add(action_bytes[i * size : (i + 1) * size], rewards.item(i))
            self.success_flags[i] = read_success(info) if info else None
            if info and not info.keys().isdisjoint(self._unexpected_info_keys):
                raise SetupError("step() returned an action mask in info, but reset() did not. Return it from both.")
            if terminated or truncated or self._info_flags:
                flags[i] = terminated or truncated, terminated, truncated, *map(info.get, self._info_flags), False
        entries = self._make_entries(flags.T.copy())
        entries["reward"] = torch.from_numpy(rewards.reshape(self._column_shape))
        return self._make_tensordict(entries)

    def step_and_maybe_reset(self, tensordict: TensorDictBase) -> tuple[TensorDictBase, TensorDictBase]:
        """Step and reset as ``EnvBase`` does, without its output checks, which take longer than most simulators."""
        state = {key: value if isinstance(value, Tensor) else value.copy() for key, value in tensordict.items()}
        if "next" in state or "_step" in state or tensordict.batch_size != self.batch_size or self.device is not None:
            return super().step_and_maybe_reset(tensordict)
        next_tensordict = self._step(tensordict)
        state.update(item for item in next_tensordict.items() if item[0] != "reward")
        next_state, done = self._make_tensordict(state), np.count_nonzero(state["done"].numpy())
        return tensordict.set("next", next_tensordict), self.maybe_reset(next_state) if done else next_state

    def rand_action(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        """Write a uniformly random action that the mask allows. TorchRL's random policy calls this."""
        tensordict = super().rand_action(tensordict)
        if ACTION_MASK in self._observations:
            mask = torch.from_numpy(self._observations[ACTION_MASK]).view(*self.batch_size, -1)
            actions = ActionSpace(self.action_spec_unbatched)
            tensordict["action"] = actions.sample_uniform(self.batch_size, mask.device, mask)
        return tensordict

    def get_episode_states(self) -> list[dict[str, Any]]:
        """Return the input of :meth:`restore_episodes`, with one entry per environment."""
        return [
            log.state_dict()
            | {"seen": {key: torch.tensor(values[index]) for key, values in self._observations.items()}}
            | {"raw_checksum": compute_raw_checksum(env), "attributes": save_attributes(env)}
            for index, (env, log) in enumerate(zip(self.envs, self._episode_logs, strict=False))
        ]

    def restore_episodes(self, states: list[dict[str, Any]]) -> list[int]:
        """Replay the saved episodes and restore the layers' attributes. Until the next step, ``reset`` changes nothing.

        Returns the indices of the environments that could not be restored, which start a new episode.
        """
        self._set_seed(None)
        restarted, differing_names, is_unverified = [], set(), False
        for index, (env, log, state) in enumerate(zip(self.envs, self._episode_logs, states, strict=True)):
            log.load_state_dict(state)
            attributes, names = state.get("attributes"), []  # Formats 1 and 2 saved no attributes.
            # The second attempt runs with the restored attributes, such as a curriculum's level.
            for _ in range(2 if attributes else 1):
                is_reproduced = self._replay(index, log, state)
                names = restore_attributes(env, attributes) if attributes else []
                if is_reproduced:
                    break
            if is_reproduced or (log.seed is not None and attributes and not (names or has_opaque_state(attributes))):
                for key, observation in state["seen"].items():
                    self._observations[key][index] = observation.numpy()
                differing_names.update(names)
                is_unverified |= not is_reproduced
            else:
                restarted.append(index)
                self._reset_env(index, seed=log.start())
        if differing_names:
            logger.warning(
                f"Cannot restore the environment's {', '.join(sorted(differing_names))}. "
                "If that affects its episodes, the run will differ from an uninterrupted run."
            )
        if is_unverified:
            logger.warning(
                "The environment depends on more than its seed and actions. Its attributes and the global random "
                "generators are restored. State that it keeps elsewhere, such as in a module's variables, restarts."
            )
        self._restored = True
        return restarted

    def _replay(self, index: int, log: EpisodeLog, state: dict[str, Any]) -> bool:
        """Replay one episode, and return whether it reached the saved observation and return."""
        self._reset_env(index, seed=log.seed)
        if log.seed is None:
            return False
        space, episode_return = self._action_space, 0.0
        for action in self._to_env_actions(np.frombuffer(log.actions, space.dtype).reshape(-1, *space.shape).copy()):
            try:
                observation, reward, terminated, truncated, _ = self.envs[index].step(action)
            except Exception:  # In an episode that has diverged, the action may be illegal.
                return False
            if terminated or truncated:
                return False
            self._write_observation(index, observation)
            episode_return += np.asarray(reward, np.float32).item()
        if state.get("raw_checksum") is not None:  # Normalized outputs depend on earlier episodes.
            return compute_raw_checksum(self.envs[index]) == state["raw_checksum"]
        return episode_return == log.episode_return and all(
            np.array_equal(self._observations[key][index], saved) for key, saved in state["seen"].items()
        )

    def _to_env_actions(self, actions: np.ndarray) -> Any:
        """Add the space's ``start`` to ``actions [count, ...]``. A scalar discrete action becomes an ``int``."""
        offset = self._action_offset
        if offset is None:
            return actions
        return [action + offset for action in actions.tolist()] if actions.ndim == 1 else actions + offset

    def _reset_env(self, i: int, **options: Any) -> None:
        observation, _ = reset_env(self.envs[i], **options)
        for key, values in self._observations.items():
            check_observation_size(observation[key] if self._is_dict_space else observation, values.shape[1:], key)
        self._write_observation(i, observation)

    def _write_observation(self, i: int, observation: Any) -> None:
        for key, values in self._observations.items():
            values[i] = observation[key] if self._is_dict_space else observation

    def _get_env_indices(self, mask: Tensor | None) -> Sequence[int]:
        return range(len(self.envs)) if mask is None else mask.flatten().nonzero().flatten().tolist()

    def _make_entries(self, flags: np.ndarray) -> dict[str, Tensor]:
        batched = len(self._column_shape) > 1
        entries = {key: torch.from_numpy(np.array(x if batched else x[0])) for key, x in self._observations.items()}
        entries.update(zip(self._flag_keys, map(torch.from_numpy, flags.reshape(-1, *self._column_shape)), strict=True))
        return entries

    def _make_tensordict(self, entries: dict[str, Any]) -> TensorDictBase:
        output = make_unchecked_tensordict(entries, batch_size=self.batch_size)
        return output if self.device is None else output.to(self.device)

    def close(self, *, raise_if_closed: bool = True) -> None:
        for env in self.envs:
            env.close()
        super().close(raise_if_closed=raise_if_closed)
