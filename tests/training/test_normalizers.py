"""Running normalizers inside an environment: raw returns, shared statistics, resuming and export."""

import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from gymnasium.wrappers.utils import RunningMeanStd
from torchrl.envs import (
    ExplorationType,
    GymEnv,
    GymWrapper,
    ObservationNorm,
    RewardClipping,
    SerialEnv,
    VecNorm,
    VecNormV2,
    set_exploration_type,
)

from seren_torchrl import SetupError, evaluate, export_policy, load_agent, load_env, make_env, train
from seren_torchrl._utils.seeding import derive_seed
from seren_torchrl.cli.main import main
from seren_torchrl.envs.normalizers import EnvNormalizers
from tests.helpers import make_constant_policy
from tests.training.helpers import assert_same_run, read_metrics, train_small_run

pytestmark = pytest.mark.filterwarnings("ignore:.*VecNorm")


class OffsetEnv(gym.Env):
    """Observes numbers near 100. Its five rewards are 20, 40, 60, 80 and 100, so every return is 300."""

    observation_space, action_space = gym.spaces.Box(0, 200, (2,)), gym.spaces.Box(-1, 1, (1,))

    def sample_observation(self):
        return self.np_random.normal(100, 5, 2).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def step(self, action):
        self.step_count += 1
        return self.sample_observation(), 20.0 * self.step_count, self.step_count == 5, False, {}


def make_gymnasium_env():
    return gym.wrappers.ClipReward(NormalizeReward(NormalizeObservation(OffsetEnv())), -3, 3)


def make_torchrl_env(normalizer_class):
    env = GymWrapper(OffsetEnv()).append_transform(normalizer_class(in_keys=["observation", "reward"]))
    return env.append_transform(RewardClipping(-3, 3))


FACTORIES = {
    "gymnasium": make_gymnasium_env,
    "GymWrapper": lambda: GymWrapper(make_gymnasium_env()),
    "VecNorm": partial(make_torchrl_env, VecNorm),
    "VecNormV2": partial(make_torchrl_env, VecNormV2),
}
parametrize_factories = pytest.mark.parametrize("factory", FACTORIES.values(), ids=FACTORIES)


def get_statistics(env):
    return EnvNormalizers(env).state_dict()["statistics"]


@parametrize_factories
def test_train_reports_raw_returns_and_learns_from_normalized_data(factory, tmp_path):
    summary = train_small_run(tmp_path, factory, frames=80, num_envs=2, eval={"interval": 40, "episodes": 2})
    assert summary["eval_return"] == 300
    assert [row["train_return"] for row in read_metrics(tmp_path)] == ["300", "300"]
    stored = load_agent(tmp_path, factory, replay=True).buffer[:]
    assert stored["next", "reward"].abs().max() <= 3
    assert stored["observation"].abs().median() < 3


@parametrize_factories
def test_loaded_env_and_export_use_the_training_statistics(factory, tmp_path):
    train_small_run(tmp_path, factory, frames=60)
    agent, env = load_agent(tmp_path, factory), load_env(tmp_path, factory, seed=1)
    statistics, normalized = get_statistics(env), env.rollout(5)
    torch.testing.assert_close(get_statistics(env), statistics, atol=0, rtol=0)
    raw_env = OffsetEnv() if factory is make_gymnasium_env else GymWrapper(OffsetEnv())
    raw_observations = make_env(raw_env, seed=1).rollout(5)["observation"]
    loc, scale = EnvNormalizers(env).get_observation_scaling()["observation"]
    assert ((loc - 100).abs() < 5).all()
    torch.testing.assert_close(normalized["observation"], (raw_observations - loc) / scale, atol=1e-4, rtol=1e-4)

    export_policy(agent, env, tmp_path / "policy.pt2")
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        expected = agent.actor(normalized.select("observation", "is_init", strict=False))["action"]
    torch.testing.assert_close(torch.export.load(tmp_path / "policy.pt2").module()(raw_observations), expected)


def test_statistics_count_every_training_env_and_no_evaluation(tmp_path):
    train_small_run(tmp_path, make_gymnasium_env, frames=80, num_envs=2)
    reward_statistics, observation_statistics = get_statistics(load_env(tmp_path, make_gymnasium_env))
    assert reward_statistics["count"].item() == pytest.approx(80, abs=0.01)
    assert observation_statistics["count"].item() == pytest.approx(80 + 16 + 2, abs=0.01)  # Steps and resets.


def test_eval_return_is_reproduced_from_the_checkpoint(tmp_path, capsys):
    wrappers = ["NormalizeObservation", "NormalizeReward"]
    summary = train_small_run(tmp_path, "Pendulum-v1", env_wrappers=wrappers, frames=60)
    env = load_env(tmp_path, env_wrappers=wrappers, seed=derive_seed(0, "evaluation episodes"))
    returns = evaluate(load_agent(tmp_path, env_wrappers=wrappers).actor, env, max_steps=10)
    assert returns.item() == pytest.approx(summary["eval_return"], rel=1e-5)
    assert main(["eval", str(tmp_path), "env_wrappers=[]"]) == 2
    assert "has statistics for ['NormalizeReward', 'NormalizeObservation']" in capsys.readouterr().err


@pytest.mark.parametrize(("env_id", "num_envs"), [("Hopper-v5", 3), ("CartPole-v1", 1)])
def test_resume_is_exact_with_gymnasium_normalizers(env_id, num_envs, tmp_path, caplog):
    wrappers = ["NormalizeObservation", {"FrameStackObservation": {"stack_size": 2}}, "FlattenObservation"]
    settings = {"env": env_id, "num_envs": num_envs, "env_wrappers": [*wrappers, "NormalizeReward"]}
    train_small_run(tmp_path / "direct", frames=120, **settings)
    for frames in (80, 120):
        train_small_run(tmp_path / "resumed", frames=frames, **settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "direct")
    assert "environment" not in caplog.text


@pytest.mark.parametrize(("name", "count_key"), [("VecNorm", "_td/reward_count"), ("VecNormV2", "_count/reward")])
def test_resume_continues_torchrl_statistics(name, count_key, tmp_path):
    for frames in (40, 60):
        train_small_run(tmp_path, FACTORIES[name], frames=frames, num_envs=2)
    (statistics,) = get_statistics(load_env(tmp_path, FACTORIES[name]))
    assert statistics[count_key].item() == pytest.approx(60, abs=0.5)


@parametrize_factories
@pytest.mark.parametrize("warmup_steps", [0, 7])
def test_evaluate_returns_raw_rewards_and_preserves_statistics(factory, warmup_steps):
    env = make_env(factory, num_envs=2, seed=0)
    if warmup_steps:
        env.rollout(warmup_steps, break_when_any_done=False)
    statistics = get_statistics(env)
    assert evaluate(make_constant_policy([0.0]), env).tolist() == [300, 300]
    torch.testing.assert_close(get_statistics(env), statistics, atol=0, rtol=0)
    env.rollout(2)
    with pytest.raises(AssertionError):  # They are not left frozen.
        torch.testing.assert_close(get_statistics(env), statistics)


def test_evaluate_returns_raw_rewards_under_a_batch_level_normalizer():
    limits = iter([2, 5])
    env = make_env(lambda: gym.wrappers.TimeLimit(OffsetEnv(), next(limits)), num_envs=2)
    env = env.append_transform(VecNormV2(in_keys=["observation", "reward"], reduce_batch_dims=True))
    assert evaluate(make_constant_policy([0.0]), env).tolist() == [60, 300]


def test_evaluate_finds_normalizers_in_a_serial_env():
    assert evaluate(make_constant_policy([0.0]), SerialEnv(2, FACTORIES["VecNormV2"])).tolist() == [300, 300]


def make_fitted_env():
    env = GymWrapper(OffsetEnv()).append_transform(ObservationNorm(in_keys=["observation"]))
    env.transform.init_stats(10)
    return env


def test_fitted_observation_norm_is_restored(tmp_path):
    envs = []
    settings = {"frames": 20, "eval": {"episodes": 1}, "progress": False}
    train(lambda: envs.append(make_fitted_env()) or envs[-1], out=tmp_path, **settings)
    assert len(envs) == 2
    for env in (envs[1], load_env(tmp_path, make_fitted_env)):
        assert torch.equal(env.transform.loc, envs[0].transform.loc)


class CustomNormalizer(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = RunningMeanStd()


@pytest.mark.parametrize(
    ("factory", "settings", "message"),
    [
        (make_gymnasium_env, {"collectors": 2}, "collectors=2.*NormalizeReward, NormalizeObservation"),
        (make_fitted_env, {"collectors": 2}, "collectors=2.*ObservationNorm"),
        (partial(make_torchrl_env, partial(VecNormV2, stateful=False)), {}, "stateful=False"),
        (lambda: CustomNormalizer(OffsetEnv()), {}, "CustomNormalizer keeps running statistics"),
    ],
)
def test_unsupported_normalizer_is_rejected_before_training(factory, settings, message, tmp_path):
    with pytest.raises(SetupError, match=message):
        train_small_run(tmp_path, factory, **settings)
    assert not (tmp_path / "config.yaml").exists()


def test_export_rejects_a_wrapper_that_changes_normalized_observations(tmp_path):
    def make_clipped_env():
        return gym.wrappers.TransformObservation(make_gymnasium_env(), lambda value: value.clip(-5, 5), None)

    train_small_run(tmp_path, make_clipped_env, frames=20)
    with pytest.raises(SetupError, match="TransformObservation changes 'observation'"):
        export_policy(load_agent(tmp_path, make_clipped_env), load_env(tmp_path, make_clipped_env), tmp_path / "a.pt2")


def test_format_2_run_without_statistics_loads_and_continues(tmp_path, caplog):
    def make_normalized_env():
        return GymEnv("Pendulum-v1").append_transform(VecNormV2(in_keys=["observation", "reward"]))

    out = shutil.copytree(Path(__file__).parent / "stored/python_envs/format2_vecnorm", tmp_path / "run")
    assert load_agent(out, make_normalized_env).frames == 40
    assert "did not save the statistics of VecNormV2" in caplog.text
    summary = train(make_normalized_env, config=out / "config.yaml", out=out, frames=60)
    assert (summary["frames"], summary["updates"]) == (60, 10)
