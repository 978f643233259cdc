import json
from functools import partial, reduce

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TransformObservation
from minigrid import wrappers
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper, SymbolicObsWrapper
from tensordict.nn import TensorDictModule
from torchrl.envs import ExplorationType, GymWrapper, check_env_specs, set_exploration_type

from seren_torchrl import SetupError, export_policy, make_agent, make_env
from seren_torchrl.envs.wrappers import with_compass
from tests.helpers import make_small_agent

pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable", "ignore::FutureWarning")


class StepParity(gym.ObservationWrapper):
    """Adds an entry to the observation, as users' wrappers do."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Dict({**env.observation_space.spaces, "parity": spaces.Discrete(2)})

    def observation(self, observation):
        return observation | {"parity": self.unwrapped.step_count % 2}


class Recorder(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observations = []

    def observation(self, observation):
        self.observations.append(repr(spaces.flatten(self.get_numeric_space(), observation).tolist()))
        return observation

    def get_numeric_space(self):
        space = self.observation_space
        if not isinstance(space, spaces.Dict):
            return space
        return spaces.Dict({key: value for key, value in space.items() if value.dtype and value.dtype.kind != "U"})


def transpose(env):
    return TransformObservation(env, lambda view: view.transpose(2, 0, 1), spaces.Box(0, 255, (3, 7, 7), np.uint8))


def rescale(env):
    return TransformObservation(env, lambda view: view / 10, spaces.Box(0, 1, (7, 7, 3), np.float64))


TILE, VIEW = 21, 7 * 7 * 21
# The wrappers, the encoded size, and whether the encoding is binary.
ENCODINGS = {
    "ImgObs": ([ImgObsWrapper], VIEW, True),
    "FullyObs": ([FullyObsWrapper], 36 * TILE, True),
    "ViewSize": ([partial(wrappers.ViewSizeWrapper, agent_view_size=5)], 25 * TILE + 4, True),
    "OneHotPartialObs": ([wrappers.OneHotPartialObsWrapper], 49 * 20 + 4, True),
    "DictObservationSpace": ([wrappers.DictObservationSpaceWrapper], VIEW + 4 + 50 * 52, True),
    "FlatObs": ([wrappers.FlatObsWrapper], VIEW + 96 * 28, True),
    "FullyObs, FlatObs": ([FullyObsWrapper, wrappers.FlatObsWrapper], 36 * TILE + 96 * 28, True),
    "extra entry": ([StepParity], VIEW + 4 + 2, True),
    "flattened": ([ImgObsWrapper, FlattenObservation], VIEW, True),
    "stacked": ([ImgObsWrapper, partial(FrameStackObservation, stack_size=2)], 2 * VIEW, True),
    "transposed": ([ImgObsWrapper, transpose], VIEW, True),
    "Direction": ([wrappers.DirectionObsWrapper], VIEW + 4 + 1, False),
    "Symbolic": ([SymbolicObsWrapper], 36 * (12 + 2) + 4, False),
    "Symbolic, ImgObs": ([SymbolicObsWrapper, ImgObsWrapper], 36 * (12 + 2), False),
    "RGB": ([wrappers.RGBImgObsWrapper], 48 * 48 * 3 + 4, False),
    "RGB of one pixel per cell": ([partial(wrappers.RGBImgPartialObsWrapper, tile_size=1), ImgObsWrapper], 147, False),
    "rescaled": ([ImgObsWrapper, rescale], 147, False),
}
WITHOUT_TEXT = [
    name for name, (layers, *_) in ENCODINGS.items() if {ImgObsWrapper, wrappers.FlatObsWrapper} & {*layers}
]


def make_door_key(name):
    return Recorder(reduce(lambda env, wrapper: wrapper(env), ENCODINGS[name][0], gym.make("MiniGrid-DoorKey-6x6-v0")))


@pytest.mark.parametrize(
    ("name", "use_gym_wrapper"), [*((name, False) for name in ENCODINGS), *((name, True) for name in WITHOUT_TEXT)]
)
def test_encoding_preserves_distinct_observations(name, use_gym_wrapper):
    recorder, (_, size, is_binary) = make_door_key(name), ENCODINGS[name]
    env = make_env(GymWrapper(recorder) if use_gym_wrapper else recorder, seed=0)
    check_env_specs(env)
    steps = env.rollout(200)["next"]
    encoded = torch.cat(
        [steps[key].flatten(1) for key in ("observation", "pixels", "image_0", "vector") if key in steps], 1
    )
    raw = recorder.observations[-len(encoded) :]
    assert len(encoded.unique(dim=0)) == len(set(raw)) > 1
    assert (encoded.shape[1], set(encoded.unique().tolist()) == {0, 1}) == (size, is_binary)
    assert encoded.isfinite().all()


@pytest.mark.parametrize("wrapper", [gym.Wrapper, ImgObsWrapper, FullyObsWrapper])
def test_tiles_are_one_hot(wrapper):
    raw_env = wrapper(gym.make("MiniGrid-DoorKey-6x6-v0"))
    tiles = make_env(raw_env).reset(seed=3)["observation"]
    expected, _ = raw_env.reset(seed=3)
    codes = torch.stack([part.argmax(-1) for part in tiles.split([11, 6, 4], -1)], -1)
    assert (tiles.sum(-1) == 3).all()
    assert (codes.numpy() == (expected["image"] if isinstance(expected, dict) else expected)).all()


@pytest.mark.parametrize("name", ["BabyAI-GoToLocal-v0", "BabyAI-BossLevel-v0", "MiniGrid-Fetch-5x5-N2-v0"])
def test_varying_mission_is_encoded(name, caplog):
    env = make_env(name, seed=0)
    encodings = {}
    for _ in range(20):
        encoding, mission = tuple(env.reset()["observation"][4 + VIEW :].tolist()), env.envs[0].unwrapped.mission
        assert encodings.setdefault(encoding, mission) == mission
    assert len(encodings) == len(set(encodings.values())) > 10
    assert not caplog.text


@pytest.mark.parametrize("name", ["MiniGrid-Empty-5x5-v0", "MiniGrid-Fetch-5x5-N2-v0"])
def test_undeclared_mission_is_rejected(name):
    env = make_env(name)
    state = env.reset()
    env.envs[0].unwrapped.mission = "paint the fence"
    with pytest.raises(SetupError, match="'paint the fence' cannot be encoded"):
        env.step(state.set("action", torch.tensor(0)))


@pytest.mark.parametrize(
    ("name", "is_reported"),
    [("MiniGrid-Empty-5x5-v0", False), ("MiniGrid-Fetch-5x5-N2-v0", True), ("BabyAI-GoToLocal-v0", True)],
)
def test_version_1_keeps_only_view_and_reports_mission(name, is_reported, caplog):
    assert make_env(name, preprocessing_version=1).reset()["observation"].shape == (7, 7, TILE)
    assert ("left out of the observation: mission" in caplog.text) == is_reported


def test_make_agent_rejects_unencoded_tiles():
    with pytest.raises(SetupError, match="categories"):
        make_agent(GymWrapper(ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0"))))


@pytest.mark.parametrize("layers", [[], [SymbolicObsWrapper], [wrappers.FlatObsWrapper]])
def test_exported_policy_takes_raw_entries_and_mission_tokens(layers, tmp_path):
    env = make_env("MiniGrid-Fetch-5x5-N2-v0", wrappers=layers)
    agent, files = make_small_agent(env, warmup_frames=0), {"vocabulary.json": ""}
    names = export_policy(agent, env, tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2", extra_files=files).module()
    for seed in range(10):
        with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
            expected = agent.actor(env.reset(seed=seed))["action"]
        raw, _ = env.envs[0].env.reset(seed=seed)
        if "mission" in names:
            tokens = [json.loads(files["vocabulary.json"])["mission"].index(word) for word in raw["mission"].split()]
            raw["mission"] = tokens + [0] * (len(names["mission"]) - len(tokens))
        inputs = [torch.tensor(np.array([raw if name == "observation" else raw[name]])) for name in names]
        assert program(*inputs) == expected


def test_compass_distinguishes_directions_on_empty_floor():
    env = make_env("MiniGrid-Empty-16x16-v0", env_kwargs={"agent_start_pos": (8, 8)}, wrappers=[with_compass])
    views = env.rollout(4, TensorDictModule(lambda: torch.tensor(1), [], ["action"]))["observation"]
    assert views[:, 3, 6, -4:].argmax(-1).tolist() == [0, 1, 2, 3]
    assert (views != views[0]).flatten(1).sum(1).tolist() == [0, 2, 2, 2]


@pytest.mark.parametrize(("name", "layers"), [("CartPole-v1", []), ("MiniGrid-Empty-8x8-v0", [FullyObsWrapper])])
def test_compass_requires_partial_view(name, layers):
    with pytest.raises(SetupError, match="partial view"):
        make_env(name, wrappers=[*layers, with_compass])
