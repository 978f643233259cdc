"""Environments created in Python are distinguished, and the same program always gives the same fingerprint."""

import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict, TensorDictParams
from torchrl.envs import GymEnv, RewardScaling, StepCounter

from seren_torchrl import SetupError, UncertaintySource, train
from seren_torchrl.analysis.groups import group_runs
from seren_torchrl.analysis.runs import find_runs
from seren_torchrl.training.fingerprint import find_fingerprint_conflicts, get_env_fingerprint, get_source_fingerprint
from tests.training.helpers import train_small_run


@dataclass
class Physics:
    friction: float = 0.1


class CorridorEnv(gym.Env):
    """Stores its arguments under other names, beside attributes that differ between two executions."""

    observation_space, action_space = gym.spaces.Box(0.0, 1.0, (1,)), gym.spaces.Discrete(2)

    def __init__(self, length=3, walls=(0, 1), physics=None, level=0, token=""):
        self.last_index = length - 1
        self.layout = np.array(walls)
        self.simulation = physics or Physics()
        self.level, self.token = level, token
        self.position, self.history = 0, []
        self.created_at = time.time()
        self.process_id = os.getpid()
        self.scratch_path = os.path.join(tempfile.gettempdir(), f"{length}-{time.time_ns()}")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.move_to(0)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.history.append(action)
        self.move_to(self.position + 1)
        return np.zeros(1, np.float32), 1.0, self.position > self.last_index, False, {}

    def move_to(self, position):
        self.position = position


class CurriculumEnv(CorridorEnv):
    """Initializes its state from an argument, and has attributes that are optional or differ between executions."""

    def __init__(self, difficulty=1, path="/data/a.csv", seed=None, model=None, target=None):
        super().__init__()
        self.stage, self.data_file, self.network = difficulty, path, model
        self.rng = np.random.default_rng(seed)
        self.noise, self.shuffler = np.random.rand(), random.Random()
        directory = os.path.join(tempfile.gettempdir(), str(os.getpid()))
        self.log_file = os.path.join(directory, "log.txt")
        if target is not None:
            self.goal = target

    def reset(self, **kwargs):
        self.stage += 1
        self.rng.random()
        return super().reset(**kwargs)


class ScaledSource(UncertaintySource):
    def __init__(self, factor):
        super().__init__()
        self.register_buffer("scale", torch.tensor(factor))
        self.projection, self.row_counts = torch.nn.Linear(1, 1), []
        self.prior = TensorDictParams(TensorDict(weight=torch.randn(2)))

    def forward(self, tensordict, action=None):
        return (action * self.scale).square()

    def observe(self, transitions):
        self.row_counts.append(len(transitions))


class OtherSource(ScaledSource):
    pass


def make_scaled_env(scale):
    return gym.wrappers.TransformReward(CorridorEnv(), lambda reward: scale * reward)


def make_local_class_env(bonus):
    class LocalEnv(CorridorEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + bonus, *rest

    return LocalEnv()


def make_pendulum(mass):
    env = gym.make("Pendulum-v1")
    env.unwrapped.m = mass
    return env


def train_instance(out, env, frames):
    """Train briefly. Unlike ``train_small_run``, this does not reset ``env`` before the call."""
    evaluation = {"episodes": 1, "interval": 0}
    return train(env, out=out, frames=frames, method="base", eval=evaluation, progress=False)


ENV_VARIANTS = {
    "argument": (CorridorEnv, 3, 4),
    "array": (lambda walls: CorridorEnv(walls=walls), (0, 1), (1, 0)),
    "dataclass": (lambda friction: CorridorEnv(physics=Physics(friction)), 0.1, 0.2),
    "RandomState": (lambda seed: CorridorEnv(physics=np.random.RandomState(seed)), 1, 2),
    "unseeded RandomState": (lambda seed: CorridorEnv(physics=np.random.RandomState(seed)), None, 2),
    "Random": (lambda seed: CorridorEnv(physics=random.Random(seed)), 1, 2),
    "torch generator": (lambda seed: CorridorEnv(physics=torch.Generator().manual_seed(seed)), 1, 2),
    "MiniGrid": (lambda steps: gym.make("minigrid:MiniGrid-DoorKey-5x5-v0", max_steps=steps), 10, 20),
    "MuJoCo": (lambda weight: gym.make("Reacher-v5", reward_dist_weight=weight), 1, 2),
    "time limit": (lambda steps: gym.make("CartPole-v1", max_episode_steps=steps), 100, 200),
    "wrapper": (lambda wrapper: wrapper(gym.make("Pendulum-v1")), gym.wrappers.ClipAction, gym.wrappers.Autoreset),
    "closure": (make_scaled_env, 1, 2),
    "function": (partial(gym.wrappers.TransformReward, CorridorEnv()), lambda x: x + 1, lambda x: x - 1),
    "local class": (make_local_class_env, 0, 1),
    "assigned attribute": (make_pendulum, 1.0, 2.0),
    "transform argument": (lambda steps: GymEnv("Pendulum-v1").append_transform(StepCounter(steps)), 5, 6),
    "transform buffer": (lambda scale: GymEnv("Pendulum-v1").append_transform(RewardScaling(0, scale)), 1, 2),
}


@pytest.mark.parametrize("variant", ENV_VARIANTS)
def test_fingerprint_depends_on_configuration_only(variant):
    make_variant, value, other_value = ENV_VARIANTS[variant]
    expected = get_env_fingerprint(make_variant(value))
    reset_env = make_variant(value)
    reset_env.reset()
    assert get_env_fingerprint(reset_env) == expected
    assert find_fingerprint_conflicts(expected, get_env_fingerprint(make_variant(other_value)))


def test_unreadable_attribute_is_identified_by_type():
    envs = [CorridorEnv(token=torch.eye(size).to_sparse()) for size in (2, 3)]
    assert get_env_fingerprint(envs[0]) == get_env_fingerprint(envs[1]) != get_env_fingerprint(CorridorEnv())


def test_fingerprint_is_equal_in_another_process():
    code = (
        "from tests.training.test_fingerprint import *; "
        "print([get_env_fingerprint(make(value)) for make, value, _ in ENV_VARIANTS.values()])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    expected = [get_env_fingerprint(make_variant(value)) for make_variant, value, _ in ENV_VARIANTS.values()]
    assert result.stdout.splitlines()[-1] == str(expected)


@pytest.mark.parametrize("as_factory", [False, True])
def test_train_rejects_other_env_in_same_directory(as_factory, tmp_path):
    def train_corridor(length, frames):
        env = (lambda: CorridorEnv(length, token="secret")) if as_factory else CorridorEnv(length, token="secret")
        return train_small_run(tmp_path, env, frames=frames)

    assert train_corridor(3, frames=20)["eval_return"] == 3
    with pytest.raises(SetupError, match=r"CorridorEnv\.last_index: 2 -> 6"):
        train_corridor(7, frames=20)
    assert train_corridor(3, frames=40)["frames"] == 40
    assert "secret" not in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("make_variant", "value", "other_value", "message"),
    [
        (CurriculumEnv, 1, 50, "stage: 1 -> 50"),
        (lambda path: CurriculumEnv(path=path), "/data/a.csv", "/data/b.csv", "data_file"),
        (lambda seed: CurriculumEnv(seed=seed), 1, 2, "rng"),
        (lambda size: CurriculumEnv(model=torch.nn.Linear(size, size)), 2, 3, "network"),
        (lambda target: CurriculumEnv(target=target), None, 5, "goal: None -> 5"),
        (lambda target: CurriculumEnv(target=target), 5, None, "goal: 5 -> None"),
    ],
)
def test_train_names_the_differing_attribute(make_variant, value, other_value, message, tmp_path):
    env = make_variant(value)
    train_instance(tmp_path, env, frames=1)
    with pytest.raises(SetupError, match=rf"\(CurriculumEnv\.{message}[^;]*\)"):
        train_instance(tmp_path, make_variant(other_value), frames=1)
    for equal_env in (env, make_variant(value)):
        assert train_instance(tmp_path, equal_env, frames=1)["already_finished"]


def test_state_set_after_training_is_a_new_configuration(tmp_path):
    env = CurriculumEnv()
    train_instance(tmp_path, env, frames=20)
    assert train_instance(tmp_path, env, frames=40)["frames"] == 40
    env.stage = 500
    with pytest.raises(SetupError, match=r"stage: 1 -> 500"):
        train_instance(tmp_path, env, frames=40)


def test_train_rejects_other_source_instance(tmp_path):
    train_with = partial(train_small_run, tmp_path, "Pendulum-v1", frames=20)
    source = ScaledSource(1.0)
    train_with(uncertainty=source)
    assert source.row_counts
    for other_source in (ScaledSource(9.0), OtherSource(1.0)):
        with pytest.raises(SetupError, match=rf"uncertainty: #\w+ ScaledSource -> #\w+ {type(other_source).__name__}"):
            train_with(uncertainty=other_source)
    for equal_source in (source, ScaledSource(1.0)):
        assert train_with(uncertainty=equal_source)["already_finished"]


def test_bound_method_source_depends_on_its_instance():
    first, equal, other = (get_source_fingerprint(ScaledSource(factor).forward) for factor in (1.0, 1.0, 9.0))
    assert first == equal != other


def test_trained_instance_resumes_until_it_is_reconfigured(tmp_path):
    env = CorridorEnv()
    train_small_run(tmp_path, env, frames=20)
    assert train_small_run(tmp_path, env, frames=40)["frames"] == 40
    env.layout[0] = 5
    with pytest.raises(SetupError, match=r"CorridorEnv\.layout"):
        train_small_run(tmp_path, env, frames=60)


def test_factory_with_random_layouts_and_a_log_resumes(tmp_path):
    rewards = []

    def make_logged_env():
        env = CorridorEnv(walls=np.random.default_rng().random(4))
        return gym.wrappers.TransformReward(env, lambda reward: rewards.append(reward) or reward)

    train_small_run(tmp_path, make_logged_env, frames=20)
    assert train_small_run(tmp_path, make_logged_env, frames=40)["frames"] == 40


def test_report_separates_instances_with_different_arguments(tmp_path):
    for length in (3, 5):
        train_small_run(tmp_path / str(length), CorridorEnv(length), frames=1, seed=length)
    tasks = [str(group.task) for group in group_runs(find_runs([tmp_path]))]
    assert tasks == ["<CorridorEnv>, CorridorEnv.last_index=2", "<CorridorEnv>, CorridorEnv.last_index=4"]
