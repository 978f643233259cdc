"""Serialization of nested state to one checksummed file, without pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seren_torchrl._utils.files import sync_to_disk


def save_state(path: Path, state: Any) -> None:
    """Write dictionaries with string keys, lists, tensors and JSON's scalars to an ``.npz``, and flush it to disk."""
    arrays: dict[str, Any] = {}
    names: dict[tuple[Any, ...], str] = {}

    def encode_tensor(tensor: Tensor) -> dict[str, str]:
        # A state_dict lists a shared tensor once per module that registers it. Write it only once.
        identity = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if identity not in names:
            names[identity] = str(len(names))
            arrays[names[identity]] = tensor.numpy(force=True)
        return {"__tensor__": names[identity]}

    tree = json.dumps(state, default=encode_tensor)
    with path.open("wb") as file:
        np.savez(file, tree=np.frombuffer(tree.encode(), np.uint8), **arrays)
    sync_to_disk(path)


def load_state(path: Path) -> Any:
    """Read a file of :func:`save_state` to the CPU. A corrupt file raises an error, and nothing is unpickled."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:

        def decode_tensor(node: dict[str, Any]) -> Any:
            return torch.from_numpy(arrays[node["__tensor__"]]) if "__tensor__" in node else node

        return json.loads(arrays["tree"].tobytes(), object_hook=decode_tensor)
