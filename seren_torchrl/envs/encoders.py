"""Encoders from raw observation entries to network inputs.

Each encoder accepts NumPy arrays and tensors with any leading dimensions, so Gymnasium environments, TorchRL
environments and exported policies run the same code.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from seren_torchrl._utils.errors import SetupError

#: A NumPy array or a tensor.
type Array = Any
#: The keys and indices that select an entry of a nested observation.
type EntryPath = tuple[str | int, ...]


def get_namespace(array: Array) -> Any:
    """Return the module, ``torch`` or ``numpy``, whose functions apply to ``array``."""
    return torch if isinstance(array, torch.Tensor) else np


def convert_like(constant: np.ndarray, array: Array) -> Array:
    """Convert ``constant`` to the array type and device of ``array``."""
    return torch.from_numpy(constant.copy()).to(array.device) if isinstance(array, torch.Tensor) else constant


def iterate_leaves(space: gym.Space, path: EntryPath = ()) -> Iterator[tuple[EntryPath, Any]]:
    """Yield the path and the space of each entry of ``space`` that is not a ``Dict`` or a ``Tuple``."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces):
            yield from iterate_leaves(subspace, (*path, key))
    else:
        yield path, space


def format_path(path: Sequence[str | int]) -> str:
    """Join ``path`` with dots. The empty path is named ``"observation"``."""
    return ".".join(map(str, path)) or "observation"


def check_observation_size(values: Any, shape: tuple[int, ...], key: str) -> None:
    """Raise a SetupError if ``values`` cannot be reshaped to ``shape``. NumPy would otherwise broadcast them."""
    if np.size(values) != math.prod(shape):
        raise SetupError(f"The environment returned '{key}' with shape {np.shape(values)}; its space declares {shape}.")


def check_integer_cast(values: np.ndarray, dtype: np.dtype, name: str) -> None:
    """Raise a SetupError if a cast to the integer ``dtype`` would change ``values`` of the entry ``name``."""
    if values.dtype == dtype:
        return
    with np.errstate(invalid="ignore"):
        changed = values.astype(dtype) != values
    if changed.any():
        raise SetupError(
            f"The environment returned {values[changed][0]} in '{name}', which its declared dtype {dtype} cannot "
            "represent. Declare a floating-point observation_space, or return values of the declared dtype."
        )


def check_float32_precision(values: np.ndarray, name: str) -> None:
    """Raise a SetupError if float32, the networks' input dtype, would round an integer of the entry ``name``."""
    if values.size and (values.max() > 2**24 or values.min() < -(2**24)):
        rounded = (np.abs(values) > 2**24) & (values.astype(np.float32).astype(values.dtype) != values)
        if rounded.any():
            raise SetupError(
                f"The environment returned the integer {values[rounded][0]} in '{name}', which float32 cannot "
                "distinguish from its neighbors. Subtract an offset, or declare a floating-point space to accept this."
            )


class Encoder:
    """Maps a raw entry ``[..., *input_shape]`` to ``[..., *output_shape]``. This base class keeps the values.

    Args:
        name: The entry's name in error messages and in an exported policy's inputs.
        shape: The raw entry's shape.
        dtype: The raw entry's declared dtype.

    Attributes:
        output_dtype: uint8 or float32.
        max_nonzero: An upper bound on the number of nonzero elements in one output.
        vocabulary: For a text entry, the word that each token index stands for.
    """

    vocabulary: Sequence[str] = ()

    def __init__(self, name: str, shape: Sequence[int], dtype: Any) -> None:
        self.name, self.input_shape, self.input_dtype = name, tuple(shape), np.dtype(dtype)
        self.output_shape: tuple[int, ...] = self.input_shape
        self.output_dtype = np.dtype(np.uint8 if dtype == np.uint8 else np.float32)
        self.max_nonzero = math.prod(shape)

    def read(self, value: Any) -> np.ndarray:
        """Convert the environment's ``value`` to an array, and check that ``output_dtype`` represents it."""
        values = np.asarray(value)
        if self.input_dtype == np.uint8:
            check_integer_cast(values, self.input_dtype, self.name)
        elif self.input_dtype.kind in "iu":
            check_float32_precision(values, self.name)
        return values

    def encode(self, values: Array) -> Array:
        """Encode ``values``. The caller casts the result to ``output_dtype``."""
        return values

    def encode_value(self, value: Any) -> np.ndarray:
        """Read and encode one ``value`` of a Gymnasium environment."""
        values = self.read(value)
        if values.shape != self.input_shape:
            check_observation_size(values, self.input_shape, self.name)
            values = values.reshape(self.input_shape)
        return self.encode(values)

    def get_batch_shape(self, values: Array) -> tuple[int, ...]:
        """Return the leading dimensions of the raw ``values``."""
        return values.shape[: values.ndim - len(self.input_shape)]


class OneHotEncoder(Encoder):
    """Replaces each category index by a one-hot vector, and concatenates those along the last dimension.

    Args:
        name: As for :class:`Encoder`, like ``shape`` and ``dtype``.
        counts: The number of categories. The sequence repeats over the flattened entry.
        starts: The first index, for each of ``counts`` or for all.
        output_shape: The shape of the result, which is flat by default.
        strict: Raise on a value that is not a category. Otherwise its vector is all zeros.
    """

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        dtype: Any,
        counts: Any,
        starts: Any = 0,
        *,
        output_shape: Sequence[int] | None = None,
        strict: bool = True,
    ) -> None:
        super().__init__(name, shape, dtype)
        self._counts, self._strict = np.ravel(counts), strict
        self._starts = np.broadcast_to(np.ravel(starts), self._counts.shape)
        self._columns = np.repeat(np.arange(len(self._counts)), self._counts)
        codes = np.concatenate([np.arange(n) + start for n, start in zip(self._counts, self._starts, strict=True)])
        # A comparison in the entry's own dtype is faster than one that promotes it.
        self._codes = codes.astype(dtype) if (codes.astype(dtype) == codes).all() else codes
        self.output_shape = tuple(output_shape or (self.max_nonzero // len(self._counts) * len(codes),))
        self.output_dtype = np.dtype(np.uint8)
        self._scalar_range = range(0) if self.input_shape else range(codes[0], codes[-1] + 1)
        self._counts_match_last_dim = self.input_shape[-1:] == self._counts.shape

    def read(self, value: Any) -> np.ndarray:
        return np.asarray(value)

    def encode(self, values: Array) -> Array:
        batch_shape = self.get_batch_shape(values)
        indices = values.reshape(*batch_shape, -1, len(self._counts))
        columns = indices if len(self._counts) == 1 else indices[..., convert_like(self._columns, values)]
        one_hot = columns == convert_like(self._codes, values)
        validates = self._strict and not torch.compiler.is_exporting()
        if validates and get_namespace(values).count_nonzero(one_hot) < math.prod(values.shape):
            invalid = self.find_invalid(np.array(values.tolist()))[0]
            raise SetupError(
                f"The environment returned {invalid} in '{self.name}', which is not one of its categories."
            )
        return one_hot.reshape(*batch_shape, *self.output_shape)

    def encode_value(self, value: Any) -> np.ndarray:
        # This runs at every step, so it has shortcuts for valid values. The base class reports the invalid ones.
        if isinstance(value, (int, np.integer)) and int(value) in self._scalar_range:
            one_hot = np.zeros(self.output_shape, np.uint8)
            one_hot[int(value) - self._scalar_range.start] = 1
            return one_hot
        if isinstance(value, np.ndarray) and value.shape == self.input_shape and self._counts_match_last_dim:
            one_hot = value.take(self._columns, -1) == self._codes
            if np.count_nonzero(one_hot) == value.size:
                return one_hot.view(np.uint8).reshape(self.output_shape)
        return super().encode_value(value).view(np.uint8)

    def find_invalid(self, values: np.ndarray) -> np.ndarray:
        """Return the elements of ``values`` that are not category indices."""
        indices = values.reshape(-1, len(self._counts))
        return indices[(indices < self._starts) | (indices >= self._starts + self._counts) | (indices % 1 != 0)]


def make_encoder(name: str, space: Any) -> Encoder | None:
    """Create the default encoder of a Gymnasium leaf ``space``. Returns None for text."""
    if isinstance(space, gym.spaces.Text) or (space.dtype is not None and space.dtype.kind == "U"):
        return None
    if not space.is_np_flattenable or isinstance(space, gym.spaces.OneOf):
        raise SetupError(f"The observations {space} have no fixed size. Wrap the environment to give them one.")
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        return OneHotEncoder(name, space.shape or (), space.dtype, counts, space.start)
    return Encoder(name, space.shape, space.dtype)
