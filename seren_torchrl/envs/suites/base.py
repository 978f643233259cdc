"""The hooks through which an environment suite changes how its environments are made and observed."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import gymnasium as gym

from seren_torchrl.envs.encoders import Encoder, EntryPath, format_path, iterate_leaves, make_encoder
from seren_torchrl.envs.layers import unwrap_env

#: The current preprocessing. Version 1, of run formats 1 and 2, differs for Atari, MiniGrid, goals and masks.
PREPROCESSING_VERSION = 2


@dataclass
class ObservationEncoding:
    """How a Gymnasium environment's observations are encoded.

    Attributes:
        encoders: The encoder of each entry that the networks read, by path.
        dropped_text: The paths of the informative text entries that they do not read.
        validate: Called with each raw observation, to raise if an entry that was omitted as constant changes.
    """

    encoders: dict[EntryPath, Encoder] = field(default_factory=dict)
    dropped_text: list[EntryPath] = field(default_factory=list)
    validate: Callable[[Any], None] | None = None


@dataclass(frozen=True)
class Suite:
    """The default hooks, which apply to environments of no registered suite.

    Attributes:
        version: The preprocessing version.
        info_flags: Booleans in each step's ``info`` that become observation entries ``[*batch, 1]``.
        repeat_argument: The constructor argument that replaces ``action_repeat``, if the suite repeats actions itself.
    """

    version: int = PREPROCESSING_VERSION
    info_flags: ClassVar[tuple[str, ...]] = ()
    repeat_argument: ClassVar[str | None] = None

    def make(self, env_id: str, kwargs: Mapping[str, Any]) -> gym.Env:
        """Create the environment that is registered as ``env_id``."""
        return gym.make(env_id, **kwargs)

    def wrap(self, env: gym.Env) -> gym.Env:
        """Add the suite's wrappers to an environment that already has the user's."""
        return env

    def copy[T](self, env: T) -> T:
        """Return a deep copy of ``env`` that keeps the changes made to it since its construction."""
        memo: dict[int, Any] = {}
        simulator = unwrap_env(env)
        if isinstance(simulator, gym.utils.EzPickle):  # deepcopy alone would rebuild it from its arguments.
            memo[id(simulator)] = replica = object.__new__(type(simulator))
            vars(replica).update(deepcopy(vars(simulator), memo))
        return deepcopy(env, memo)

    def make_encoding(self, env: gym.Env, sample_observation: Callable[[], Any]) -> ObservationEncoding:
        """Choose the encoders for ``env``. ``sample_observation()`` resets it and returns the observation."""
        encoding = ObservationEncoding()
        for path, space in iterate_leaves(env.observation_space):
            if encoder := make_encoder(format_path(path), space):
                encoding.encoders[path] = encoder
            else:
                encoding.dropped_text.append(path)
        return encoding

    def make_torchrl_encoders(self, env: gym.Env) -> dict[EntryPath, Encoder]:
        """Choose encoders for those ``Box`` entries of ``env`` that need one, where ``GymWrapper`` steps ``env``."""
        return {}
