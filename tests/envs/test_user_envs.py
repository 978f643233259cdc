"""Users' environments are learned with the default settings."""

import csv

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torchrl.data import Binary, MultiCategorical, MultiOneHot, OneHot
from torchrl.envs import GymEnv, GymWrapper

from seren_torchrl import SetupError, load_agent, make_agent, make_env, train
from seren_torchrl.modules.action_space import ActionSpace
from tests.helpers import FixedLengthEnv, add_small_settings, make_small_agent, run_training


class CueEnv(gym.Env):
    """A one-step task: ``encode_cue(cue, rng)`` observes a cue in 0..2, and ``optimal_actions[cue]`` has reward 1."""

    def __init__(self, observations=None, encode_cue=None, actions=None, optimal_actions=(0, 1, 0)):
        self.observation_space, self.action_space = observations or spaces.Discrete(3), actions or spaces.Discrete(2)
        self.encode_cue, self.optimal_actions = encode_cue or (lambda cue, rng: cue), optimal_actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        self.observation = self.encode_cue(self.cue, self.np_random)
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        error = np.abs(np.asarray(action, float) - self.optimal_actions[self.cue])
        if isinstance(self.action_space, spaces.Box):
            return (
                self.observation,
                1 - 2 * np.mean(error / (self.action_space.high - self.action_space.low)),
                True,
                False,
                {},
            )
        return self.observation, float(not error.any()), True, False, {}


def draw_cue(cue, rng):
    return np.repeat(np.arange(18) // 6 == cue, 18).reshape(18, 18, 1).astype(np.uint8) * 200


TEXT = spaces.Text(9)
ASYMMETRIC_BOX = spaces.Box(np.array([[0.0, -300], [5, 1]]), np.array([[0.1, -100], [50, 2]]), dtype=np.float64)
CUE_TASKS = {
    "float64, of very different scales": (
        spaces.Box(-np.inf, np.inf, (2,), np.float64),
        lambda cue, rng: np.array([1e-5 * cue, rng.normal(3e6, 1e6)]),
    ),
    "integers": (spaces.Box(0, 10**6, (), np.int64), lambda cue, rng: np.array(5000 + 1000 * cue)),
    "Discrete(start=-1)": (
        spaces.Discrete(3, start=-1),
        lambda cue, rng: cue - 1,
        spaces.Discrete(3, start=-1),
        (1, -1, 0),
    ),
    "Dict with text": (
        spaces.Dict(mission=TEXT, inner=spaces.Dict(cue=spaces.MultiDiscrete([3, 2]), bits=spaces.MultiBinary(2))),
        lambda cue, rng: {"mission": "go", "inner": {"cue": np.array([cue, 1]), "bits": np.ones(2, np.int8)}},
    ),
    "Tuple with an image": (
        spaces.Tuple([spaces.Box(0, 255, (18, 18, 1), np.uint8), spaces.Discrete(2), TEXT]),
        lambda cue, rng: (draw_cue(cue == 1, rng), int(cue == 2), "go"),
        spaces.Discrete(3),
        (0, 1, 2),
    ),
    "MultiDiscrete": (None, None, spaces.MultiDiscrete([3, 2], start=[-1, 5]), ([1, 5], [-1, 6], [0, 6])),
    "MultiBinary": (None, None, spaces.MultiBinary((1, 3)), ([[1, 0, 0]], [[0, 1, 1]], [[1, 1, 0]])),
    "asymmetric Box": (
        None,
        None,
        ASYMMETRIC_BOX,
        [ASYMMETRIC_BOX.low + k * (ASYMMETRIC_BOX.high - ASYMMETRIC_BOX.low) for k in (0.1, 0.9, 0.2)],
    ),
}


@pytest.mark.parametrize("name", CUE_TASKS)
def test_defaults_learn_each_space(name, tmp_path, caplog):
    frames = {"asymmetric Box": 4000, "Tuple with an image": 1400}.get(name, 800)
    summary = train(CueEnv(*CUE_TASKS[name]), frames=frames, eval={"episodes": 20}, out=tmp_path, progress=False)
    assert summary["eval_return"] > (0.7 if name == "asymmetric Box" else 0.99)  # No constant action gives over 0.5.
    assert caplog.text.count("Text is left out") == ("with" in name)


@pytest.mark.parametrize(
    ("name", "one_hot"), [("Dict with text", False), ("MultiDiscrete", False), ("MultiDiscrete", True)]
)
def test_defaults_learn_torchrl_envs(name, one_hot, tmp_path):
    def make_gym_wrapper():
        cases = {
            "Dict with text": (
                spaces.Dict(observation=spaces.Discrete(2), goal=spaces.Discrete(3), mission=TEXT),
                lambda cue, rng: {"observation": 0, "goal": cue, "mission": "go"},
            ),
            "MultiDiscrete": (None, None, spaces.MultiDiscrete([3, 2]), ([2, 0], [0, 1], [1, 1])),
        }
        return GymWrapper(CueEnv(*cases[name]), categorical_action_encoding=not one_hot)

    assert train(make_gym_wrapper, frames=500, eval={"episodes": 6}, out=tmp_path, progress=False)["eval_return"] == 1


def test_torchrl_categories_are_one_hot_or_rejected():
    frozen_lake = GymEnv("FrozenLake-v1", categorical_action_encoding=True)
    with pytest.raises(SetupError, match="categories"):
        make_agent(frozen_lake)
    assert make_env(frozen_lake).reset()["observation"].tolist() == [1] + [0] * 15

    from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper

    grid = make_env(GymWrapper(ImgObsWrapper(FullyObsWrapper(gym.make("MiniGrid-Empty-16x16-v0")))))
    agent = run_training(make_agent(grid), grid, 20)
    assert (agent.config.recipe, agent.env_spec.image_keys) == ("minigrid", [])


@pytest.mark.parametrize(
    "spec", [OneHot(3), MultiOneHot([2, 3]), MultiCategorical([[2, 3], [4, 1]]), Binary(3)], ids=repr
)
def test_action_combinations_have_unique_indices(spec):
    actions = ActionSpace(spec)
    combinations = actions.from_index(torch.arange(actions.size))
    assert all(spec.is_in(action) for action in combinations) and len(combinations.unique(dim=0)) == actions.size
    assert actions.to_index(combinations).flatten().tolist() == list(range(actions.size))
    assert len(spec.rand((2000,)).unique(dim=0)) == actions.size


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (FixedLengthEnv(spaces.MultiBinary(20)), "1,048,576 combinations"),
        (FixedLengthEnv(spaces.Box(-np.inf, 1, (1,))), "unbounded"),
        (FixedLengthEnv(spaces.Dict(a=spaces.Discrete(2))), "not supported"),
        (FixedLengthEnv(observation_space=TEXT), "only text"),
        ("MiniGrid-Emty-8x8-v0", "Did you mean 'MiniGrid-Empty-8x8-v0'"),
        ("Pong-v5", "Did you mean '(ALE/)?Pong-v[45]'"),
        ("cartpole-v1", "Did you mean 'CartPole-v1'"),
    ],
)
def test_unsupported_env_is_rejected(env, message):
    with pytest.raises(SetupError, match=message):
        make_agent(make_env(env))


@pytest.mark.parametrize(
    ("violate_api", "message"),
    [
        (lambda env: setattr(env, "reset", lambda **_: np.ones(1)), r"\(observation, info\)"),
        (
            lambda env: setattr(env, "observation_space", spaces.Box(0, 1, (3,))),
            r"shape \(1,\); its space declares \(3,\)",
        ),
        (lambda env: delattr(env, "action_space"), "must set"),
    ],
)
def test_gymnasium_api_violation_is_rejected(violate_api, message, tmp_path):
    with pytest.raises(SetupError, match=message):
        train(
            FixedLengthEnv, env_wrappers=[lambda env: violate_api(env) or env], frames=20, out=tmp_path, progress=False
        )


def test_array_reward_and_large_discrete_observation_train(tmp_path):
    env = FixedLengthEnv(reward_function=lambda action: np.array([3.0]), observation_space=spaces.Discrete(100_000))
    assert train(env, frames=5, out=tmp_path, progress=False, **add_small_settings(env, {}))["eval_return"] == 3


def test_wrappers_apply_in_order_to_training_and_evaluation(tmp_path):
    wrappers = [{"TimeLimit": {"max_episode_steps": 3}}, lambda env: gym.wrappers.TransformReward(env, lambda r: 5 * r)]
    wrappers.append({"gymnasium.wrappers:ClipReward": {"max_reward": 2}})
    assert train("CartPole-v1", env_wrappers=wrappers, frames=20, out=tmp_path, progress=False)["eval_return"] == 6
    assert next(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))["train_return"] == "6"
    with pytest.raises(SetupError, match="Did you mean 'TimeLimit'"):
        make_env("CartPole-v1", wrappers=["Timelimit"])


def test_feature_that_grows_after_warmup_is_rescaled():
    class GrowingFeatureEnv(FixedLengthEnv):
        def step(self, action):
            size = 1e-6 if len(self.received_actions) < 40 else 100
            return self.np_random.normal([0, 0], [1, size]), *super().step(action)[1:]

    env = make_env(GrowingFeatureEnv(episode_length=None, observation_space=spaces.Box(0, 1e-6, (2,))))
    agent = run_training(make_small_agent(env), env, 40)
    initial_gain = agent.losses["exploiter"].value_network.network.scaler.gain[0].clone()
    observations = run_training(agent, env, 100).buffer[:]["observation"]
    for loss in agent.losses.values():
        scaler = loss.value_network.network.scaler
        assert 1 < scaler(observations)[:, 1].abs().max() < 10 and scaler.gain[0] == initial_gain


class StepCountEnv(FixedLengthEnv):
    """Observes a random episode id and the step count. Episodes have random lengths."""

    def __init__(self):
        super().__init__(observation_space=spaces.Box(0, 1e4, (2,)))

    def reset(self, **options):
        super().reset(**options)
        self.episode_length, self.observation = (
            self.np_random.integers(1, 6),
            np.array([self.np_random.integers(9999), 0]),
        )
        return self.observation, {}

    def step(self, action):
        self.observation = self.observation + np.array([0, 1])
        return super().step(action)


def test_num_envs_does_not_change_update_and_evaluation_frames(tmp_path):
    results = []
    for count in (1, 8):
        out = tmp_path / str(count)
        settings = add_small_settings(StepCountEnv, {"num_envs": count, "frames": 330, "eval": {"interval": 100}})
        summary = train(StepCountEnv, out=out, progress=False, **settings)
        results.append(
            [summary["updates"], *(line.partition(",")[0] for line in (out / "metrics.csv").read_text().split())]
        )
        stored = load_agent(out, StepCountEnv, replay=True).buffer[:]
        assert len(stored) == 330
        assert (stored["next", "observation"] - stored["observation"] == torch.tensor([0, 1])).all()
    assert results == [[115, "frames", "100", "200", "300", "330"]] * 2
