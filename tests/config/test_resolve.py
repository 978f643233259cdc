import pytest
import torch
from torchrl.envs import GymWrapper, ParallelEnv, RewardSum, SerialEnv

from seren_torchrl import SetupError, make_agent, make_env
from seren_torchrl.config import presets
from seren_torchrl.config.resolve import resolve_config
from seren_torchrl.envs.spec import EnvSpec


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("DeepSea-v0", "discrete"),
        ("MountainCarContinuous-v0", "continuous"),
        ("MiniGrid-Empty-8x8-v0", "minigrid"),
        ("Hopper-v5", "mujoco"),
    ],
)
def test_recipe_is_inferred_from_environment(name, recipe):
    assert make_agent(make_env(name)).config.recipe == recipe


def make_wrapped_hopper():
    return GymWrapper(make_env("Hopper-v5").envs[0])


@pytest.mark.parametrize(
    "env_factory",
    [
        make_wrapped_hopper,
        lambda: make_env("Hopper-v5").append_transform(RewardSum()),
        lambda: SerialEnv(2, make_wrapped_hopper).append_transform(RewardSum()),
        lambda: ParallelEnv(2, make_wrapped_hopper),
    ],
)
def test_recipe_is_unchanged_by_transforms_and_batching(env_factory):
    assert make_agent(env_factory()).config.recipe == "mujoco"


def test_overrides_take_precedence_over_method_and_recipe():
    config = make_agent(make_env("Hopper-v5"), "paper", explorer={"gamma": 0.1}, buffer_size=1e3).config
    assert (config.explorer.gamma, config.explorer.lr, config.eval.interval) == (0.1, 1e-4, 5000)
    assert (config.buffer_size, config.beta, config.calibrate, config.rewards) == (1000, 0.01, False, "stored")


def test_recipes_do_not_set_beta():
    layers = (
        layer for name in presets.list_names("recipe") for layer in presets.get_layers(name, "seren", discrete=True)
    )
    assert not any("beta" in layer for layer in layers)


@pytest.mark.parametrize(("capabilities", "precision"), [({}, "float32"), ({"avx512_bf16": True}, "bfloat16")])
def test_precision_defaults_to_bfloat16_only_with_hardware_support(capabilities, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert make_agent(make_env("Hopper-v5")).config.precision == precision


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "sern"}, "Did you mean 'seren'"),
        ({"recipe": "zzz"}, "Choose from: atari, continuous"),
        ({"gate": "value-gap"}, "Did you mean 'value_gap'"),
        ({"explorer": {"gama": 1}}, "Did you mean 'explorer.gamma'"),
        ({"explorer": {"gamma": 1.5}}, "explorer.gamma must be between 0 and 1"),
        ({"exploiter": {"lr": float("nan")}}, "exploiter.lr must be above 0"),
        ({"exploiter": {"members": 1}}, "ensemble of one"),
        ({"exploiter": {"hidden": 64}}, "must be a list"),
        ({"exploiter": 3}, "group of settings"),
        ({"exploiter": {"hidden": [[1]]}}, "hidden"),
        ({"beta": -1}, "beta"),
        ({"patience": 0}, "patience"),
        ({"warmup_frames": 1.5}, "warmup_frames"),
        ({"frames": 1000}, "frames: only train reads"),
        ({"device": "gpu"}, "cpu, cuda"),
        ({"device": "cpu:0"}, "cpu, cuda"),
        ({"device": "cuda:99"}, "GPU"),
    ],
)
def test_make_agent_rejects_invalid_settings(settings, message):
    with pytest.raises(SetupError, match=message):
        make_agent(make_env("CartPole-v1"), **settings)


def test_resolve_config_rejects_fractional_frames():
    with pytest.raises(SetupError, match="Bad value for frames"):
        resolve_config({"frames": 1.5}, EnvSpec.from_env(make_env("CartPole-v1")))


def test_final_evaluation_is_capped_in_short_atari_runs():
    env_spec = EnvSpec.from_env(make_env("ALE/Pong-v5"))
    cases = [{}, {"frames": 800}, {"frames": 800, "eval": {"final_frames": 5000}}]
    assert [resolve_config(overrides, env_spec).eval.final_frames for overrides in cases] == [125_000, 1000, 5000]


@pytest.mark.parametrize(
    ("settings", "weight"),
    [
        ({}, 1),
        ({"uncertainty": "rnd"}, 1),
        ({"uncertainty": "rnd", "exploiter": {"members": 1, "mask_probability": 0}}, 0),
        ({"method": "paper"}, 0),
    ],
)
def test_mujoco_task_weight_requires_two_critics(settings, weight):
    agent = make_agent(make_env("Hopper-v5"), **settings)
    task_value = agent.learners["explorer"].critic.task_value
    assert agent.config.explorer.task_weight == weight == getattr(task_value, "weight", 0)
