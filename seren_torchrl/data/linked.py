"""A replay storage that links consecutive transitions."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.data.storage import RowStorage, copy_to_device

ENV_KEYS: tuple[NestedKey, ...] = ("env_index", ("collector", "traj_ids"))


class LinkedStorage(RowStorage):
    """A circular storage of transitions in which each row points to the next step of its episode.

    Write flat batches, in time order within each environment. ``"env_index"``, or else a collector's trajectory ids,
    identifies a row's environment. A row is linked to the next only if it is not ``("next", "done")`` and its next
    observations equal the next row's observations, so a gap or a change of environment ends a chain even without ids.

    Each row gains ``"row"``, its index, and ``"successor"``, which is its own index at the end of a chain.
    ``buffer[index] = rows`` overwrites the given entries, and removes the links that become invalid.

    Args:
        max_size: The capacity, in transitions.
        observation_keys: The entries that must match across a link.
        options: Passed to ``LazyTensorStorage``.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import ReplayBuffer
        >>> from seren_torchrl import make_env
        >>> buffer = ReplayBuffer(storage=LinkedStorage(100))
        >>> _ = buffer.extend(make_env("DeepSea-v0", size=3).rollout(5, break_when_any_done=False))
        >>> buffer[:]["successor"]
        tensor([1, 2, 2, 4, 4])
    """

    def __init__(
        self, max_size: int, *, observation_keys: Sequence[NestedKey] = ("observation",), **options: Any
    ) -> None:
        super().__init__(max_size, **options)
        self.observation_keys = to_key_list(observation_keys)
        #: The environment index of each row. It is not part of the rows or of ``state_dict``.
        self.env_indices = torch.zeros(max_size, dtype=torch.int64)
        self._tail_rows: dict[int, int] = {}  # The latest row of each environment whose episode has not ended.

    def set(self, cursor: Any, data: TensorDictBase, *, set_cursor: bool = True) -> None:
        rows = torch.as_tensor(cursor).reshape(-1)
        data = data.reshape(-1).copy()
        if len(rows) > self.max_size:
            rows, data = rows[-self.max_size :], data[-self.max_size :]
        row_indices, env_indices = rows.tolist(), get_env_indices(data)
        done_flags = data["next", "done"].flatten().tolist()
        self._write(rows, data.exclude(*ENV_KEYS).update({"row": rows, "successor": rows}), set_cursor=set_cursor)
        self.env_indices[row_indices] = torch.tensor(env_indices)
        overwritten = set(row_indices)
        tails = self._tail_rows = {env: row for env, row in self._tail_rows.items() if row not in overwritten}
        links = []
        for row, env, done in zip(row_indices, env_indices, done_flags, strict=True):
            if env in tails:
                links.append((tails.pop(env), row))
            if not done:
                tails[env] = row
        if links:
            self._link(*copy_to_device(torch.tensor(links), self.device).unbind(1))

    def __setitem__(self, index: Any, data: TensorDictBase) -> None:
        """Replace the entries that ``data`` has in the existing rows at ``index``."""
        if isinstance(index, str) or not isinstance(data, TensorDictBase):
            raise SetupError("Assign a TensorDict to row indices, as in buffer[:] = TensorDict({key: value}, [size]).")
        rows = torch.arange(len(self))[index.cpu() if isinstance(index, Tensor) else index]
        data = data.exclude("row", "successor", *ENV_KEYS).expand(rows.shape).reshape(-1).clone()
        rows = rows.reshape(-1)
        if len(rows.unique()) < len(rows):
            raise SetupError("The assignment indexes a row more than once. Use distinct indices.")
        if not len(rows):
            return
        self._write(rows, data, set_cursor=False)
        rows = rows.to(self.device)
        successor, done = self.get_column("successor")[: len(self)], self.get_column(("next", "done")).flatten()
        affected_rows = torch.cat([rows, torch.isin(successor, rows).nonzero().flatten()]).unique()
        self._link(affected_rows, affected_rows.where(done[affected_rows], successor[affected_rows]))
        self._tail_rows = {env: row for env, row in self._tail_rows.items() if not done[row]}

    def _write(self, rows: Tensor, data: TensorDictBase, *, set_cursor: bool) -> None:
        super().set(rows, data, set_cursor=set_cursor)

    def _link(self, rows: Tensor, successors: Tensor) -> None:
        """Link each of ``rows`` to its successor if their observations match, and otherwise to itself."""
        for key in self.observation_keys:
            equal = self.get_column(unravel_key(("next", key)))[rows] == self.get_column(key)[successors]
            successors = successors.where(equal.reshape(len(rows), -1).all(1), rows)
        self.get_column("successor")[rows] = successors

    def get_column(self, key: NestedKey) -> Tensor:
        """Return the entry ``key`` of all rows, in its stored form."""
        return self._storage.get(key)

    def get_windows(self, rows: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Return the indices of the ``length`` steps from each of ``rows [B]``, and their validity, as ``[length, B]``.

        A window ends at a terminal state, at the end of an episode and at the newest step. Its last row then repeats.
        """
        successor, terminated = self.get_column("successor"), self.get_column(("next", "terminated")).flatten()
        step_rows = [rows]
        for _ in range(length - 1):
            step_rows.append(step_rows[-1].where(terminated[step_rows[-1]], successor[step_rows[-1]]))
        window = torch.stack(step_rows)
        return window, torch.cat([torch.ones_like(window[:1], dtype=torch.bool), window[1:] != window[:-1]])

    def _empty(self) -> None:
        super()._empty()
        self._tail_rows = {}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "tails": list(self._tail_rows.items())}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._tail_rows = dict(state_dict["tails"])


def get_env_indices(rows: TensorDictBase) -> list[int]:
    """Return an environment id for each of ``rows``: the first of ``ENV_KEYS`` that they have, or else 0."""
    return next((rows[key].flatten().tolist() for key in ENV_KEYS if key in rows), [0] * len(rows))


def require_linked_storage(storage: Any, purpose: str) -> LinkedStorage:
    """Return ``storage``, or raise a SetupError that names ``purpose`` if it is not a :class:`LinkedStorage`."""
    if not isinstance(storage, LinkedStorage):
        raise SetupError(f"{purpose} need a LinkedStorage or a FrameStorage, not a {type(storage).__name__}.")
    return storage
