"""A lossless storage format for observations that are mostly zeros, such as one-hot vectors."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class SparseFormat:
    """Packs ``[*batch, *shape]`` as the flat index and the value of each nonzero element: ``[*batch, width, 2]``.

    Attributes:
        shape: The shape of one observation.
        dtype: Its dtype.
        width: The expected maximum number of its nonzero elements. Unused pairs are zeros.
    """

    shape: torch.Size
    dtype: torch.dtype
    width: int

    @property
    def packed_dtype(self) -> torch.dtype:
        """A floating-point dtype that represents both the indices and the values exactly."""
        return torch.float32 if self.dtype.itemsize <= 4 and self.shape.numel() <= 2**24 else torch.float64

    @property
    def packed_bytes(self) -> int:
        """The size of one packed observation."""
        return 2 * self.width * self.packed_dtype.itemsize

    def pack(self, values: Tensor) -> Tensor:
        """Pack ``values``. The result is wider than ``width`` if an observation needs it."""
        flat = values.reshape(-1, self.shape.numel())
        rows, indices = (part.contiguous() for part in flat.nonzero(as_tuple=True))
        slots = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        width = max(self.width, int(slots.max()) + 1 if len(slots) else 0)
        packed = flat.new_zeros(len(flat), width, 2, dtype=self.packed_dtype)
        packed[rows, slots] = torch.stack([indices.to(packed.dtype), flat[rows, indices].to(packed.dtype)], 1)
        return packed.reshape(*values.shape[: values.ndim - len(self.shape)], width, 2)

    def unpack(self, packed: Tensor) -> Tensor:
        """Invert :meth:`pack`."""
        indices, values = packed.unbind(-1)
        flat = packed.new_zeros(*packed.shape[:-2], self.shape.numel(), dtype=self.dtype)
        return flat.scatter_add_(-1, indices.long(), values.to(self.dtype)).reshape(*packed.shape[:-2], *self.shape)
