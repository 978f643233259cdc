"""Atari games under the Atari 100K protocol (Kaiser et al., 2020)."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np

from seren_torchrl._utils.keys import LIFE_LOST
from seren_torchrl.envs.encoders import Array, Encoder
from seren_torchrl.envs.layers import find_layer, list_layers, replace_layer
from seren_torchrl.envs.suites.base import ObservationEncoding, Suite

ACTION_REPEAT, MAX_NOOPS, STACK_SIZE = 4, 30, 4
_PROTOCOL = {"repeat_action_probability": 0.0, "max_num_frames_per_episode": 108_000, "obs_type": "grayscale"}


class AtariSuite(Suite):
    """Repeats each action 4 times, starts with up to 30 no-ops, and stacks 4 grayscale 84×84 frames.

    An id also gets no sticky actions and a limit of 108,000 emulator frames. Its ``kwargs`` override the protocol:
    ``frameskip`` is the action repeat, ``obs_type="rgb"`` keeps colors, and ``"ram"`` gives the bytes divided by 255.
    An instance keeps its emulator settings, and is preprocessed unless a wrapper has changed its observations.
    """

    info_flags = (LIFE_LOST,)
    repeat_argument = "frameskip"

    def make(self, env_id: str, kwargs: Mapping[str, Any]) -> gym.Env:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # Suppresses the banner.
        options: dict[str, Any] = {**_PROTOCOL, "frameskip": ACTION_REPEAT, **kwargs}
        if self.version == 1:
            return _make_version_1_env(env_id, options)
        env = gym.make(env_id, **options)
        return self._insert_preprocessing(env, options["frameskip"], grayscale=options["obs_type"] == "grayscale")

    def wrap(self, env: gym.Env) -> gym.Env:
        simulator = env.unwrapped
        if self.version > 1 and find_layer(env, EmulatorWrapper) is None:
            if env.observation_space is simulator.observation_space:
                action_repeat = _get_constructor_arguments(simulator)["frameskip"]
                wrapper_modules = {type(layer).__module__ for layer in list_layers(env)[0] if layer is not simulator}
                # frameskip=1 leaves the repeat to a wrapper. Only gym.make's wrappers are known not to be that one.
                if action_repeat == 1 and wrapper_modules <= {gym.wrappers.TimeLimit.__module__}:
                    action_repeat = ACTION_REPEAT
                env = self._insert_preprocessing(env, action_repeat, grayscale=True)
            else:
                env = replace_layer(env, simulator, EmulatorWrapper(simulator))
        return LifeLossWrapper(env)

    def copy[T](self, env: T) -> T:
        return deepcopy(env)  # The emulator cannot be copied, so it is rebuilt from its arguments.

    def make_encoding(self, env: gym.Env, sample_observation: Callable[[], Any]) -> ObservationEncoding:
        space: Any = env.observation_space
        if self.version > 1 and space.dtype == np.uint8 and _get_obs_type(env) == "ram":
            return ObservationEncoding({(): RamEncoder(space.shape)})
        return super().make_encoding(env, sample_observation)

    def _insert_preprocessing(self, env: gym.Env, action_repeat: int | tuple[int, int], *, grayscale: bool) -> gym.Env:
        """Insert the preprocessing directly around the emulator, so that ``TimeLimit`` counts agent steps."""
        simulator: Any = env.unwrapped
        # A tuple is a random repeat, which only the emulator implements.
        frameskip, action_repeat = (1, action_repeat) if isinstance(action_repeat, int) else (action_repeat, 1)
        wrapped: gym.Env = EmulatorWrapper(simulator, frameskip, _get_max_noops(env))
        if _get_obs_type(env) == "ram":
            return replace_layer(env, simulator, gym.wrappers.RepeatAction(wrapped, action_repeat))
        wrapped = gym.wrappers.AtariPreprocessing(wrapped, 0, action_repeat, grayscale_obs=grayscale)
        return replace_layer(env, simulator, gym.wrappers.FrameStackObservation(wrapped, STACK_SIZE))


def _make_version_1_env(env_id: str, options: Mapping[str, Any]) -> gym.Env:
    """Create a game whose ``max_episode_steps`` counts emulator frames, and whose RAM is not preprocessed."""
    if options["obs_type"] == "ram":
        return gym.make(env_id, **options)
    env = gym.make(env_id, **{**options, "frameskip": 1})
    grayscale = options["obs_type"] == "grayscale"
    frames = gym.wrappers.AtariPreprocessing(env, _get_max_noops(env), options["frameskip"], grayscale_obs=grayscale)
    return gym.wrappers.FrameStackObservation(frames, STACK_SIZE)


def _get_max_noops(env: Any) -> int:
    return MAX_NOOPS if env.unwrapped.get_action_meanings()[0] == "NOOP" else 0


def _get_constructor_arguments(simulator: Any) -> dict[str, Any]:
    return simulator.__getstate__()["_ezpickle_kwargs"]


def _get_obs_type(env: gym.Env) -> str:
    return _get_constructor_arguments(env.unwrapped)["obs_type"]


class RamEncoder(Encoder):
    """Scales the console's RAM bytes to [0, 1]."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__("observation", shape, np.uint8)
        self.output_dtype = np.dtype(np.float32)

    def encode(self, values: Array) -> Array:
        return values / 255


class EmulatorWrapper(gym.Wrapper):
    """Makes each seeded episode reproducible without reloading the ROM, and starts it with random no-ops.

    ``AtariEnv.reset(seed=...)`` reloads the ROM, which takes over 100 ms. This wrapper restores a snapshot of the
    freshly loaded console instead. A snapshot cannot reseed the emulator's own generator, so sticky actions are drawn
    here, from ``np_random``. They are drawn per frame, so with ``frameskip`` above 1 they still need the reload.

    Args:
        env: An unwrapped ``AtariEnv``.
        frameskip: Replaces the emulator's ``frameskip``.
        max_noops: Each episode starts with 1 to ``max_noops`` no-op steps, or with none if this is 0.
    """

    def __init__(self, env: Any, frameskip: Any = None, max_noops: int = 0) -> None:
        super().__init__(env)
        arguments = _get_constructor_arguments(env)
        self._simulator, self._max_noops = env, max_noops
        env._frameskip = self._frameskip = frameskip or arguments["frameskip"]
        sticky_probability = env.ale.getFloat("repeat_action_probability")
        self._reloads_rom = sticky_probability > 0 and self._frameskip != 1
        self._sticky_probability = 0.0 if self._reloads_rom else sticky_probability
        self._noop = np.zeros(3, np.float32) if arguments["continuous"] else 0
        self._previous_action: Any = self._noop
        self._snapshot = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_snapshot": None}  # A copy has a new emulator, which its first reset configures.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        simulator = self._simulator
        if self._snapshot is None:
            self._configure_emulator()
        if seed is not None and not self._reloads_rom:
            simulator.seed_game(seed)
            simulator.ale.restoreState(self._snapshot)
        observation, info = simulator.reset(seed=seed if self._reloads_rom else None, options=options)
        self._previous_action = self._noop
        for _ in range(simulator.np_random.integers(1, self._max_noops + 1) if self._max_noops else 0):
            observation, _, terminated, truncated, info = simulator.step(self._noop)
            if terminated or truncated:
                observation, info = simulator.reset(options=options)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._sticky_probability:
            if self._simulator.np_random.random() < self._sticky_probability:
                action = self._previous_action
            self._previous_action = action
        return self._simulator.step(action)

    def _configure_emulator(self) -> None:
        simulator, ale = self._simulator, self._simulator.ale
        simulator._frameskip = self._frameskip
        if not self._reloads_rom:
            ale.setFloat("repeat_action_probability", 0.0)
            simulator.load_game()
            ale.setFloat("repeat_action_probability", self._sticky_probability)  # The emulator reads it only on load.
        self._snapshot = ale.cloneState(include_rng=True)


class LifeLossWrapper(gym.Wrapper):
    """Sets ``info["life_lost"]`` to whether the step cost a life. The episode continues."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._lives = info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info[LIFE_LOST], self._lives = info["lives"] < self._lives, info["lives"]
        return observation, reward, terminated, truncated, info
