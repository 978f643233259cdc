"""MiniGrid and BabyAI, whose observations contain category codes and a mission in words."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import chain, product
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from minigrid import wrappers
from minigrid.core.constants import COLOR_TO_IDX, DIR_TO_VEC, OBJECT_TO_IDX
from minigrid.core.mission import MissionSpace
from minigrid.envs.babyai.core.roomgrid_level import BabyAIMissionSpace

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.envs.encoders import (
    Array,
    Encoder,
    EntryPath,
    OneHotEncoder,
    convert_like,
    format_path,
    get_namespace,
    iterate_leaves,
)
from seren_torchrl.envs.layers import list_layers
from seren_torchrl.envs.suites.base import ObservationEncoding, Suite
from seren_torchrl.functional.images import is_image

_BABYAI_WORDS = (  # noqa: SIM905
    ", a after and ball behind box door front go in key left next object of on open pick put right the then to up you "
    "your blue green grey purple red yellow"
).split()
# Four instructions like "put the red ball in front of you next to the red box in front of you", and their connectives.
_BABYAI_MISSION_LENGTH = 4 * 17 + 4

# The stock wrappers that redraw the "image" entry.
_TILE_WRAPPERS = (wrappers.FullyObsWrapper, wrappers.ViewSizeWrapper)
_NUMERIC_WRAPPERS = (wrappers.OneHotPartialObsWrapper, wrappers.RGBImgObsWrapper, wrappers.RGBImgPartialObsWrapper)


class MiniGridSuite(Suite):
    """Encodes cell codes and varying missions as one-hot vectors, and keeps every other entry.

    The standard observation of a task with a constant mission becomes only its view, ``[width, height, 21]``, with
    the object, color and state of each cell one-hot.
    """

    def make_encoding(self, env: gym.Env, sample_observation: Callable[[], Any]) -> ObservationEncoding:
        defaults, leaves = super().make_encoding(env, sample_observation), dict(iterate_leaves(env.observation_space))
        view_path: EntryPath = () if () in leaves else ("image",)
        simulator: Any = env.unwrapped
        view_shapes = [(simulator.agent_view_size,) * 2 + (3,), (simulator.width, simulator.height, 3)]
        has_standard_shape = view_path in leaves and leaves[view_path].shape in view_shapes
        if self.version == 1:
            if has_standard_shape:
                defaults.encoders = {view_path: TileEncoder("image", leaves[view_path], strict=False)}
            defaults.dropped_text = [path for path in defaults.dropped_text if not _is_constant_mission(leaves[path])]
            return defaults

        observation, encoding, constant_missions = sample_observation(), ObservationEncoding(), {}
        for path, space in leaves.items():
            name, value = format_path(path), reduce(getitem, path, observation)
            if _is_constant_mission(space):
                constant_missions[path] = value
            elif isinstance(space, MissionSpace):
                encoding.encoders[path] = MissionEncoder(name, space)
            elif path == ("goal_direction",) and not space.is_bounded():
                encoding.encoders[path] = SlopeEncoder(name, space.shape, space.dtype)
            elif path in defaults.encoders:
                encoding.encoders[path] = _make_cell_encoder(env, path, space, value) or defaults.encoders[path]
            else:
                encoding.dropped_text.append(path)
        is_tile_view = has_standard_shape and type(encoding.encoders[view_path]) is TileEncoder
        if is_tile_view and encoding.encoders.keys() <= {view_path, ("direction",)}:
            encoding.encoders = {view_path: TileEncoder("image", leaves[view_path])}
        encoding.validate = partial(_check_constant_missions, constant_missions)
        return encoding

    def make_torchrl_encoders(self, env: gym.Env) -> dict[EntryPath, Encoder]:
        boxes = {path: box for path, box in iterate_leaves(env.observation_space) if isinstance(box, gym.spaces.Box)}
        if self.version == 1:
            return {
                path: OneHotEncoder(format_path(path), shape, box.dtype, 17, output_shape=(*shape, 17), strict=False)
                for path, box in boxes.items()
                if len(shape := box.shape) == 3 and shape[-1] == 3 and shape[0] < 32
            }
        encoders = self.make_encoding(env, lambda: env.reset()[0]).encoders
        return {path: encoders[path] for path in boxes if type(encoders[path]) is not Encoder}


def _make_cell_encoder(env: gym.Env, path: EntryPath, space: Any, value: Any) -> Encoder | None:
    """Create the encoder of an entry that holds the grid's cell codes. Returns None for any other entry.

    The outermost wrapper that draws the grid determines the meaning of the codes. Later wrappers may have stacked,
    transposed or flattened them, and ``value``, the entry after a reset, shows whether they are still codes.
    """
    drawing_classes = (*_TILE_WRAPPERS, *_NUMERIC_WRAPPERS, wrappers.SymbolicObsWrapper)
    source: Any = next((layer for layer in list_layers(env)[0] if isinstance(layer, drawing_classes)), None)
    if isinstance(source, _NUMERIC_WRAPPERS) or not isinstance(space, gym.spaces.Box):
        return None
    simulator: Any = env.unwrapped
    grid = (simulator.gen_obs() if source is None else source.observation(simulator.gen_obs()))["image"]
    symbolic, value, name = isinstance(source, wrappers.SymbolicObsWrapper), np.asarray(value), format_path(path)
    indices = np.arange(value.size).reshape(space.shape)
    may_be_grid = len(space.shape) >= 3 and (not path or "image" in path or value.size % grid.size == 0)
    channels_last = may_be_grid and space.shape[-1] == 3
    if channels_last or (may_be_grid and space.shape[-3] == 3):
        cell_indices = (indices if channels_last else np.moveaxis(indices, -3, -1)).reshape(-1, 3)
    else:
        cell_indices = _find_flattened_cells(value.ravel(), grid, object_channel=2 if symbolic else 0)
    if symbolic:  # A cell is (x, y, object), and an empty cell's object is -1.
        cell_indices, counts, start = cell_indices[:, 2:], [len(OBJECT_TO_IDX) + 1], -1
    else:
        counts, start = _get_tile_counts(), 0
    cell_encoder = OneHotEncoder(name, cell_indices.shape, space.dtype, counts, start)
    if not cell_indices.size or cell_encoder.find_invalid(value.ravel()[cell_indices]).size:
        return None
    if channels_last and not symbolic:
        return TileEncoder(name, space)
    return PartialOneHotEncoder(space, cell_indices, cell_encoder)


def _find_flattened_cells(values: np.ndarray, grid: np.ndarray, object_channel: int) -> np.ndarray:
    """Return the indices ``[cells, 3]`` of each copy of the flattened ``grid`` in the vector ``values``."""
    objects = grid[..., object_channel].ravel()
    offsets: list[int] = []
    for offset in range(len(values) - grid.size + 1):
        overlaps = offsets and offset < offsets[-1] + grid.size
        if not overlaps and np.array_equal(values[offset + object_channel : offset + grid.size : 3], objects):
            offsets.append(offset)
    return np.add.outer(np.array(offsets, int), np.arange(grid.size)).reshape(-1, 3)


def _get_tile_counts() -> list[int]:
    """Return the numbers of objects, colors and states. A state is a door's (3) or the agent's direction (4)."""
    return [len(OBJECT_TO_IDX), len(COLOR_TO_IDX), len(DIR_TO_VEC)]


class TileEncoder(OneHotEncoder):
    """Encodes cells ``[..., 3]`` as ``[..., 21]``. MiniGrid's own one-hot wrapper loops over the cells in Python."""

    def __init__(self, name: str, space: Any, *, strict: bool = True) -> None:
        counts = _get_tile_counts()
        output_shape = (*space.shape[:-1], sum(counts))
        if strict and is_image(output_shape, torch.uint8):  # A 16×16 grid would be read as 16 planes of 16×21 pixels.
            output_shape = (math.prod(output_shape),)
        super().__init__(name, space.shape, space.dtype, counts, output_shape=output_shape, strict=strict)


class PartialOneHotEncoder(Encoder):
    """Applies ``cell_encoder`` to the elements at ``cell_indices`` of the flattened entry, and appends the others."""

    def __init__(self, space: Any, cell_indices: np.ndarray, cell_encoder: OneHotEncoder) -> None:
        super().__init__(cell_encoder.name, space.shape, space.dtype)
        self._cell_indices, self._cell_encoder = cell_indices, cell_encoder
        self._other_indices = np.setdiff1d(np.arange(math.prod(space.shape)), cell_indices)
        self.output_shape = (cell_encoder.output_shape[0] + len(self._other_indices),)

    def encode(self, values: Array) -> Array:
        flat = values.reshape(*self.get_batch_shape(values), -1)
        cells = self._cell_encoder.encode(flat[..., convert_like(self._cell_indices, values)])
        return get_namespace(values).concat([cells, flat[..., convert_like(self._other_indices, values)]], axis=-1)


class SlopeEncoder(Encoder):
    """Converts ``DirectionObsWrapper``'s slope, which is infinite in the goal's column, to an angle."""

    def encode(self, values: Array) -> Array:
        return get_namespace(values).atan(values)


class MissionEncoder(OneHotEncoder):
    """Encodes a mission as one one-hot vector per word position. Token 0 pads the mission to the maximum length."""

    def __init__(self, name: str, space: MissionSpace) -> None:
        if isinstance(space, BabyAIMissionSpace):
            words, length = _BABYAI_WORDS, _BABYAI_MISSION_LENGTH
        else:
            missions = [_split_words(mission) for mission in _list_missions(space)]
            words, length = sorted(set(chain(*missions))), max(map(len, missions))
        super().__init__(name, (length,), np.int64, len(words) + 1)
        self.vocabulary = ["", *words]
        self._tokens = {word: token for token, word in enumerate(self.vocabulary)}

    def read(self, value: Any) -> np.ndarray:
        words, (length,) = _split_words(value), self.input_shape
        if len(words) > length or not self._tokens.keys() >= set(words):
            raise _make_undeclared_mission_error(value)
        return np.array([self._tokens[word] for word in words] + [0] * (length - len(words)))


def _split_words(mission: str) -> list[str]:
    return re.findall(r"\w+|\S", mission)


def _list_missions(space: MissionSpace) -> set[str]:
    return {space.mission_func(*values) for values in product(*(space.ordered_placeholders or ()))}


def _is_constant_mission(space: gym.Space) -> bool:
    is_declared = isinstance(space, MissionSpace) and not isinstance(space, BabyAIMissionSpace)
    return is_declared and len(_list_missions(space)) == 1


def _check_constant_missions(missions: Mapping[EntryPath, str], observation: Any) -> None:
    for path, expected in missions.items():
        if (mission := reduce(getitem, path, observation)) != expected:
            raise _make_undeclared_mission_error(mission)


def _make_undeclared_mission_error(mission: str) -> SetupError:
    return SetupError(
        f"The mission '{mission}' cannot be encoded, because the environment's MissionSpace does not declare it. List "
        "its variable parts in ordered_placeholders, or remove the mission with ImgObsWrapper."
    )
