"""A replay storage that deduplicates image frames."""

import os
from collections.abc import Collection, Sequence
from hashlib import sha256
from multiprocessing import parent_process
from typing import Any

import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.data.linked import LinkedStorage
from seren_torchrl.data.storage import copy_to_device, get_step_keys
from seren_torchrl.functional.images import count_new_frames, from_planes, is_image, to_planes


class FrameStorage(LinkedStorage):
    """A :class:`LinkedStorage` that stores each distinct image frame once, and frame indices in its rows.

    A frame is one plane of an image, identified by a hash of its content. A stack of 4 frames and the next stack
    therefore add one frame, 7 kB at 84×84. Reads return exactly what was written, for any padding and write order.

    Examples:
        >>> from torchrl.data import ReplayBuffer
        >>> from seren_torchrl import make_env
        >>> steps = make_env("ALE/Freeway-v5").rollout(10)
        >>> buffer = ReplayBuffer(storage=FrameStorage(100))
        >>> _ = buffer.extend(steps)
        >>> buffer.storage.num_frames, torch.equal(buffer[:]["observation"], steps["observation"])
        (11, True)
    """

    def __init__(
        self, max_size: int, *, observation_keys: Sequence[NestedKey] = ("observation",), **options: Any
    ) -> None:
        super().__init__(max_size, observation_keys=observation_keys, **options)
        self._pools: dict[NestedKey, _FramePool] = {}
        self._process_id = os.getpid()

    @property
    def num_frames(self) -> int:
        """The number of distinct frames in use."""
        return sum(len(pool.slots) for pool in self._pools.values())

    def _write(self, rows: Tensor, data: TensorDictBase, *, set_cursor: bool) -> None:
        if parent_process() is not None and os.getpid() != self._process_id:
            raise SetupError(
                "Workers cannot write to a FrameStorage, whose frames are not shared. Extend it with their batches."
            )
        replaced_rows = copy_to_device(rows[rows < len(self)], self.device)
        replaced_frames = []
        for root_key in self.observation_keys:
            for key in get_step_keys(root_key):
                images = data.get(key, None) if not set_cursor else data[key]
                if images is None or not (root_key in self._pools or is_image(images.shape[1:], images.dtype)):
                    continue
                if root_key not in self._pools:
                    first_frame = to_planes(images, images.shape[1:])[0, 0].to(self.device)
                    self._pools[root_key] = _FramePool(first_frame, images.shape[1:], self.max_size)
                data.set(key, self._pools[root_key].add(images))
                if len(replaced_rows):
                    replaced_frames.append((self._pools[root_key], self.get_column(key)[replaced_rows]))
        super()._write(rows, data, set_cursor=set_cursor)
        for pool, frame_indices in replaced_frames:  # Only after the write, which may fail and leave the old rows.
            pool.release(frame_indices)

    def _get_encoded_keys(self) -> Collection[NestedKey]:
        return [*super()._get_encoded_keys(), *(key for root_key in self._pools for key in get_step_keys(root_key))]

    def _decode(self, rows: Any) -> Any:
        rows = super()._decode(rows).copy()
        for root_key, pool in self._pools.items():
            for key in get_step_keys(root_key):
                rows.set(key, pool.get_images(rows[key]))
        return rows

    def _empty(self) -> None:
        super()._empty()
        self._pools = {}

    def state_dict(self) -> dict[str, Any]:
        pools = {str(self.observation_keys.index(key)): pool.state_dict() for key, pool in self._pools.items()}
        return {**super().state_dict(), "pools": pools}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for key_index, state in state_dict["pools"].items():
            pool = _FramePool(state["frames"][0].to(self.device), torch.Size(state["shape"]), self.max_size)
            pool.load_state_dict(state)
            self._pools[self.observation_keys[int(key_index)]] = pool


class _FramePool:
    """The distinct frames of one image entry, with reference counts."""

    def __init__(self, frame: Tensor, shape: torch.Size, row_count: int) -> None:
        self.shape = shape
        # The extra 5% is for the first frames of episodes. The pool grows if it is too small.
        self.frames = frame.new_empty(count_new_frames(shape) * (row_count + row_count // 20 + 64), *frame.shape)
        self.slots: dict[bytes, int] = {}
        self._digests: list[bytes] = []
        self._reference_counts: list[int] = []
        self._free_slots: list[int] = []

    def add(self, images: Tensor) -> Tensor:
        """Store ``images [rows, *shape]``, and return the indices of their frames, ``[rows, planes]``."""
        if images.shape[1:] != self.shape or images.dtype != self.frames.dtype:
            raise SetupError(
                f"The storage holds {self.frames.dtype} images of shape {tuple(self.shape)}, not {images.dtype} images "
                f"of shape {tuple(images.shape[1:])}."
            )
        planes = to_planes(images, self.shape).flatten(0, 1)
        frame_indices, new_frames = [], []
        for i, frame in enumerate(np.ascontiguousarray(planes.numpy(force=True))):
            digest = sha256(frame).digest()
            if digest not in self.slots:
                new_frames.append((i, self._allocate_slot(digest)))
            frame_indices.append(self.slots[digest])
            self._reference_counts[frame_indices[-1]] += 1
        self._ensure_capacity()
        for i, slot in new_frames:
            self.frames[slot] = copy_to_device(planes[i], self.frames.device)
        return torch.tensor(frame_indices, dtype=torch.int32, device=images.device).reshape(len(images), -1)

    def _ensure_capacity(self) -> None:
        if len(self._reference_counts) > len(self.frames):
            old_frames, self.frames = (
                self.frames,
                self.frames.new_empty(len(self._reference_counts) * 3 // 2, *self.frames.shape[1:]),
            )
            self.frames[: len(old_frames)] = old_frames

    def _allocate_slot(self, digest: bytes) -> int:
        if not self._free_slots:
            self._free_slots.append(len(self._reference_counts))
            self._reference_counts.append(0)
            self._digests.append(digest)
        slot = self.slots[digest] = self._free_slots.pop()
        self._digests[slot] = digest
        return slot

    def release(self, indices: Tensor) -> None:
        for slot in indices.flatten().tolist():
            self._reference_counts[slot] -= 1
            if not self._reference_counts[slot]:
                del self.slots[self._digests[slot]]
                self._free_slots.append(slot)

    def get_images(self, indices: Tensor) -> Tensor:
        return from_planes(self.frames.index_select(0, indices.flatten()), indices.shape[:-1], self.shape)

    def state_dict(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "frames": self.frames[: len(self._reference_counts)],
            "uses": torch.tensor(self._reference_counts),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._reference_counts = state["uses"].tolist()
        self._ensure_capacity()
        self.frames[: len(self._reference_counts)] = state["frames"]
        self._digests = [sha256(frame).digest() for frame in state["frames"].numpy(force=True)]
        self.slots = {digest: slot for slot, digest in enumerate(self._digests) if self._reference_counts[slot]}
        self._free_slots = [slot for slot, count in enumerate(self._reference_counts) if not count]
