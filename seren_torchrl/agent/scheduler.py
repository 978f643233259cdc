"""Counting frames, and dividing them into rounds of updates."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torchrl.data import ReplayBuffer

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.references import set_unregistered_references


class UpdateScheduler(nn.Module):
    """Counts the frames that were ever written to ``buffer``, and tracks which of them have been learned from.

    Args:
        buffer: The agent's replay buffer.
        warmup_frames: The number of initial frames that trigger no updates.
        round_frames: The length of a round, in frames, within which each role runs all its updates.
    """

    buffer: ReplayBuffer

    def __init__(self, buffer: ReplayBuffer, warmup_frames: int, round_frames: int) -> None:
        super().__init__()
        set_unregistered_references(self, buffer=buffer)
        self.warmup_frames, self.round_frames = warmup_frames, round_frames
        # A dictionary, because nn.Module.__setattr__ is slow.
        self._counts = dict.fromkeys(("frames", "learned_frames", "observed_frames", "write_count"), 0)

    def count_frames(self) -> int:
        """Return the total frame count. Call it before each write too, because emptying a buffer resets its count."""
        counts, write_count = self._counts, int(self.buffer.write_count)
        counts["frames"] += write_count - counts["write_count"] if write_count >= counts["write_count"] else write_count
        counts["write_count"] = write_count
        return counts["frames"]

    def pop_unobserved_count(self) -> int:
        """Return the number of frames that were written since the previous call."""
        frames, observed_frames = self.count_frames(), self._counts["observed_frames"]
        self._counts["observed_frames"] = frames
        return frames - observed_frames

    def iterate_rounds(self) -> Iterator[tuple[int, int]]:
        """Yield ``(start, end)`` of each pending round, in frames after the warm-up.

        Rounds keep the roles' updates interleaved, however large the collector's batches are.
        """
        counts, learnable_frames = self._counts, self.count_frames() - self.warmup_frames
        while (start := counts["learned_frames"]) < learnable_frames:
            counts["learned_frames"] = min(learnable_frames, start + self.round_frames)
            yield start, counts["learned_frames"]

    def get_latest_indices(self, count: int) -> Tensor:
        """Return the storage indices of the last ``count`` frames, oldest first, or of as many as remain."""
        write_count = int(self.buffer.write_count)
        return torch.arange(write_count - min(count, len(self.buffer)), write_count) % self.buffer.storage.max_size

    def get_storage_indices(self, start: int, end: int) -> Tensor:
        """Return the storage indices of the frames from ``start`` to ``end``, counted after the warm-up."""
        frame_count = self.count_frames() - self.warmup_frames - start
        if frame_count > len(self.buffer):
            raise SetupError(
                f"The update needs the last {frame_count} frames, and the buffer holds {len(self.buffer)}."
            )
        return self.get_latest_indices(frame_count)[: end - start]

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.count_frames(), self._counts["learned_frames"]])

    def set_extra_state(self, state: Tensor) -> None:
        self.count_frames()
        frames, learned_frames = state.tolist()
        self._counts.update(frames=frames, observed_frames=frames, learned_frames=learned_frames)
