"""The basic replay storage."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from torch import Tensor, nn
from torchrl.data import LazyTensorStorage

from seren_torchrl._accelerated.buffer_internals import find_column_write_method
from seren_torchrl._accelerated.tensordicts import select_rows
from seren_torchrl._utils.errors import SetupError
from seren_torchrl.data.arrays import load_state, save_state
from seren_torchrl.data.sparse import SparseFormat


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy ``tensor`` to ``device`` without synchronizing, unless it is pinned and could change during the copy."""
    return tensor.to(device, non_blocking=device.type == "cuda" and tensor.is_cpu and not tensor.is_pinned())


def get_step_keys(key: NestedKey) -> tuple[NestedKey, NestedKey]:
    """Return ``key`` and its counterpart under ``"next"``."""
    return key, unravel_key(("next", key))


class RowStorage(LazyTensorStorage):
    """A ``LazyTensorStorage`` of tensordicts that samples with ``index_select`` and saves only the rows in use.

    Args:
        max_size: The capacity, in transitions.
        sparse_formats: The observation entries to store as indices, at the root and under ``"next"``.
        mask_size: The size of ``"action_mask"``, if any. Rows that were saved without a mask allow every action.
        options: Passed to ``LazyTensorStorage``.
    """

    def __init__(
        self,
        max_size: int,
        *,
        sparse_formats: Mapping[NestedKey, SparseFormat] | None = None,
        mask_size: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(max_size, **options)
        formats = (sparse_formats or {}).items()
        self._sparse_formats = {key: value for root_key, value in formats for key in get_step_keys(root_key)}
        self._sparse_root_keys, self._mask_size = list(sparse_formats or ()), mask_size

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        if self._sparse_formats:
            data = self._match_widths(self._pack(data))
        device = self.device
        if getattr(device, "type", None) == "cuda" and isinstance(cursor, Tensor) and isinstance(data, TensorDict):
            if set_cursor:  # Do this while the cursor is on the CPU: reading it from the GPU would synchronize.
                self._set_last_cursor(cursor)
                self._get_new_len(data, cursor)
                set_cursor = False
            cursor = copy_to_device(cursor, device)
            data = data.apply(lambda values: copy_to_device(values, device), device=device)
        super().set(cursor, data, set_cursor=set_cursor)

    def _pack(self, data: Any) -> TensorDictBase:
        data = torch.stack(data) if isinstance(data, list) else data
        formats = self._sparse_formats
        return data.copy().update({key: formats[key].pack(data[key]) for key in formats if key in data})

    def _match_widths(self, data: TensorDictBase) -> TensorDictBase:
        """Pad the sparse entries of ``data`` and of the storage to one width, if ``data`` is unexpectedly dense."""
        tensordicts = [data, self._storage] if self.initialized else [data]
        for root_key in self._sparse_root_keys:
            entries = [(rows, key) for rows in tensordicts for key in get_step_keys(root_key) if key in rows]
            widths = [rows[key].shape[-2] for rows, key in entries]
            for (rows, key), width in zip(entries, widths, strict=True):
                if width < max(widths):
                    rows.set(key, nn.functional.pad(rows[key], (0, 0, 0, max(widths) - width)))
        return data

    def get(self, index: Any) -> Any:
        if self.initialized and isinstance(index, Tensor) and index.ndim == 1 and index.dtype == torch.int64:
            size, index = len(self), index.to(self.device)
            return self._decode(select_rows(self._storage, size, index.where(index >= 0, index + size)))
        rows = super().get(index)
        if isinstance(index, slice) and (method := find_column_write_method()):
            if method == "__setitem__":
                raise SetupError(
                    "buffer[key] = value would only change a copy of the rows. Use "
                    "buffer[:] = TensorDict({key: value}, [len(buffer)])."
                )
            # These methods write in place, and raise a KeyError for the entries that a read would only decode.
            return rows.exclude(*self._get_encoded_keys())
        return self._decode(rows)

    def _get_encoded_keys(self) -> Collection[NestedKey]:
        """Return the keys that are stored in another form than they are read."""
        return self._sparse_formats

    def _decode(self, rows: Any) -> Any:
        """Convert stored ``rows`` to the form in which they were written."""
        if not self._sparse_formats:
            return rows
        formats = self._sparse_formats
        return rows.copy().update({key: formats[key].unpack(rows[key]) for key in formats if key in rows})

    def state_dict(self) -> dict[str, Any]:
        rows = self._storage[: len(self)].to_dict() if len(self) else {}
        return {"size": len(self), "rows": rows, "sparse": bool(self._sparse_formats)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()
        if not (size := state_dict["size"]):
            return
        rows = TensorDict(state_dict["rows"], [size])
        if state_dict.get("sparse") and not self._sparse_formats:
            raise SetupError("The saved observations are indices. Load them into the storage that make_agent creates.")
        if self._sparse_formats and not state_dict.get("sparse"):
            rows = self._pack(rows)
        for key in get_step_keys("action_mask") if self._mask_size else ():
            rows.setdefault(key, torch.ones(size, self._mask_size, dtype=torch.bool))
        LazyTensorStorage.set(self, torch.arange(size), self._match_widths(rows))

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        save_state(Path(path, "storage.npz"), self.state_dict())

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(load_state(Path(path, "storage.npz")))
