"""The shared replay buffer, and each role's view of it."""

from collections.abc import Iterable, Mapping
from operator import methodcaller
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torchrl.data import RandomSampler, ReplayBuffer, RoundRobinWriter
from torchrl.envs import Compose, Transform

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.keys import LIFE_LOST
from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl._utils.seeding import RandomStream
from seren_torchrl.agent.scheduler import UpdateScheduler
from seren_torchrl.algorithms.base import Algorithm, SampleTransforms
from seren_torchrl.config.schema import Config
from seren_torchrl.data.linked import ENV_KEYS, LinkedStorage
from seren_torchrl.data.transforms.atari import LifeLossTransform, RewardClipTransform
from seren_torchrl.data.transforms.augment import IntensityTransform, RandomShiftTransform
from seren_torchrl.data.transforms.base import ReplayTransform
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.switching.decisions import ACTED_KEY, get_switch
from seren_torchrl.uncertainty.base import UncertaintySource

_OPTIONAL_KEYS = ("steps_to_next_obs", ("next", LIFE_LOST), ("next", "action_mask"), "action_mask")


class Replay:
    """Stores a collector's batches in one buffer, with the entries that the learners and the source read.

    Args:
        config: The run's settings.
        env_spec: The environment.
        learners: The algorithms, by role.
        source: The uncertainty source, or None.
        user_buffer: The user's buffer, to use in place of a new one.
        max_frames: The number of frames that the run will collect, which caps the capacity.

    Attributes:
        buffer: Writing to it samples the bootstrap masks.
        scheduler: Counts the frames that are written to it.
    """

    def __init__(
        self,
        config: Config,
        env_spec: EnvSpec,
        learners: Mapping[str, Algorithm],
        source: UncertaintySource | None,
        user_buffer: ReplayBuffer | None,
        max_frames: int,
    ) -> None:
        self._config, self._env_spec = config, env_spec
        self._mask_stream = RandomStream(config.seed, "masks", config.device)
        self._user_transforms: list[Transform] = []
        if user_buffer is None:
            linked = any(learner.reads_later_steps for learner in learners.values())
            storage = env_spec.make_storage(min(config.buffer_size, max_frames), linked=linked, device=config.device)
            self.buffer = ReplayBuffer(storage=storage)
        else:
            self._user_transforms = [transform for transform in user_buffer.transform if _changes_samples(transform)]
            _validate_user_buffer(user_buffer, learners, bool(self._user_transforms))
            self.buffer = user_buffer
        self.scheduler = UpdateScheduler(self.buffer, config.warmup_frames, config.round_frames)
        transforms = [transform for learner in learners.values() for transform in learner.make_write_transforms()]
        if config.terminal_on_life_loss:
            transforms.insert(0, LifeLossTransform())
        if config.clip_rewards:
            transforms.insert(0, RewardClipTransform(env_spec.reward_key))
        for transform in (*transforms, _WriteMonitor(self.scheduler, requires_switch=config.gate != "none")):
            self.buffer.append_transform(transform)

        self._is_linked = isinstance(self.buffer.storage, LinkedStorage)
        self._stores_episode_keys = self._is_linked or (source is not None and source.reads_episodes)
        next_keys = [
            *env_spec.observation_keys,
            env_spec.reward_key,
            "terminated",
            *["done"] * self._stores_episode_keys,
        ]
        self._required_keys = [*env_spec.observation_keys, env_spec.action_key, "switch", *_to_next_keys(next_keys)]
        source_keys = [] if source is None else [*source.in_keys, *_to_next_keys(source.in_keys)]
        learner_keys = [key for learner in learners.values() for key in learner.in_keys]
        keys = [*_OPTIONAL_KEYS, *ENV_KEYS * self._stores_episode_keys, *learner_keys, *source_keys]
        self._optional_keys = [key for key in dict.fromkeys(keys) if key not in self._required_keys]

    def make_view(self, learner: Algorithm, rewards: Transform | None) -> ReplayBuffer:
        """Create the buffer that ``learner`` samples. ``rewards`` writes its reward, unless that is stored."""
        config, storage, image_keys = self._config, self.buffer.storage, self._env_spec.image_keys
        preprocessing: list[Any] = [transform.clone() for transform in self._user_transforms]
        if config.device != "cpu" and str(storage.device) == "cpu":
            preprocessing.append(methodcaller("to", config.device))
        augmentation: list[Transform] = []
        if config.augment.shift:
            augmentation.append(RandomShiftTransform(config.augment.shift, image_keys=image_keys))
        if config.augment.intensity:
            augmentation.append(IntensityTransform(config.augment.intensity, image_keys=image_keys))
        transforms = learner.select_sample_transforms(SampleTransforms(storage, preprocessing, rewards, augmentation))
        return ReplayBuffer(storage=storage, transform=Compose(*transforms) if transforms else None)

    def select_transitions(self, batch: TensorDictBase) -> TensorDictBase:
        """Select the entries to store from a collector's ``batch [*envs, time]``, as ``[rows]``."""
        switch = _require_switch(batch)
        data = batch.select(*self._required_keys, *(key for key in self._optional_keys if key in batch))
        data.set("switch", switch)
        if self._stores_episode_keys and data.ndim > 1 and not any(key in data for key in ENV_KEYS):
            data.set(ENV_KEYS[0], torch.arange(data.numel()).reshape(data.shape) // data.shape[-1])
        return data if data.ndim == 1 else data.reshape(-1)

    def write(self, transitions: TensorDictBase) -> None:
        """Store ``transitions [rows]``."""
        with self._mask_stream:
            self.buffer.extend(transitions)

    def read_latest(self, count: int) -> TensorDictBase:
        """Return the last ``count`` transitions, oldest first, or as many as remain."""
        indices = self.scheduler.get_latest_indices(count)
        transitions = self.buffer[indices]
        return (
            transitions.set(ENV_KEYS[0], self.buffer.storage.env_indices[indices]) if self._is_linked else transitions
        )

    def state_dict(self) -> dict[str, Any]:
        storage_state, write_count = self.buffer.storage.state_dict(), int(self.buffer.write_count)
        return {"storage": storage_state, "written": write_count, "masks": self._mask_stream.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.buffer.storage.load_state_dict(state["storage"])
        # The capacity grows when a short run is extended, so the cursor is recomputed.
        cursor = state["written"] % self.buffer.storage.max_size
        self.buffer.writer.load_state_dict({"_cursor": cursor, "_write_count": state["written"]})
        self._mask_stream.load_state_dict(state["masks"])


class _WriteMonitor(ReplayTransform):
    """Runs before every buffer write, also a user's: updates the frame count, and applies :func:`get_switch`."""

    changes_samples = False
    scheduler: UpdateScheduler

    def __init__(self, scheduler: UpdateScheduler, *, requires_switch: bool) -> None:
        super().__init__()
        set_unregistered_references(self, scheduler=scheduler)
        self.requires_switch = requires_switch

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict

    def inv(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self._inv_call(tensordict)

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        self.scheduler.count_frames()
        if ACTED_KEY in tensordict or (self.requires_switch and "switch" not in tensordict):
            return tensordict.copy().set("switch", _require_switch(tensordict))
        return tensordict


def _require_switch(batch: TensorDictBase) -> torch.Tensor:
    if "switch" not in batch:
        raise SetupError(
            "The data has no 'switch' entry. Collect with agent.actor, and with warmup_frames in place of the "
            "collector's init_random_frames. For data from another policy, set 'switch' to True, [*batch, 1]."
        )
    return get_switch(batch, "switch")


def _to_next_keys(keys: Iterable[NestedKey]) -> list[NestedKey]:
    return [unravel_key(("next", key)) for key in keys]


def _changes_samples(transform: Transform) -> bool:
    return not isinstance(transform, ReplayTransform) or transform.changes_samples


def _validate_user_buffer(buffer: ReplayBuffer, learners: Mapping[str, Algorithm], has_transforms: bool) -> None:
    if buffer.storage.ndim != 1 or not isinstance(buffer.writer, RoundRobinWriter):
        raise SetupError("The buffer must be a flat circular buffer: a storage with ndim=1, and the default writer.")
    if "exploiter" in learners and type(buffer.sampler) is not RandomSampler:
        raise SetupError(
            "The agent would ignore this buffer's sampler. Assign it to learners['exploiter'].buffer instead."
        )
    for role, learner in learners.items():
        if has_transforms and learner.reads_later_steps and role != "source":
            raise SetupError(f"The buffer's transforms would miss the steps of an n-step return. Set {role}.n_steps=1.")
