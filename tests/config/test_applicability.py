"""Every setting is in effect or rejected, and every size has a limit."""

from dataclasses import FrozenInstanceError, fields
from functools import cache

import pytest

from seren_torchrl import SetupError, make_agent, make_env
from seren_torchrl._utils.errors import InapplicableSettingError
from seren_torchrl.config import presets, registry
from seren_torchrl.config.resolve import resolve_config
from seren_torchrl.config.schema import COMPONENT_GROUPS
from seren_torchrl.envs.spec import EnvSpec

DISCRETE, CONTINUOUS, IMAGES = "CartPole-v1", "Pendulum-v1", "ALE/Pong-v5"


@cache
def get_env_spec(env_id):
    return EnvSpec.from_env(make_env(env_id))


def nest_setting(name, value):
    group, _, key = name.rpartition(".")
    return {group: {key: value}} if group else {key: value}


@pytest.mark.parametrize(
    ("env_id", "selection", "name", "value"),
    [
        (CONTINUOUS, {"learner": "td3"}, "exploiter.pessimistic_actor", True),
        (CONTINUOUS, {"learner": "td3"}, "explorer.temperature", 0.5),
        (CONTINUOUS, {}, "exploiter.epsilon", 0.5),
        (CONTINUOUS, {}, "exploiter.policy_delay", 3),
        (CONTINUOUS, {}, "switcher.cross_entropy", False),
        (CONTINUOUS, {}, "reward_floor", 0.5),
        (DISCRETE, {}, "explorer.task_weight", 1),
        (DISCRETE, {}, "switcher.lr", 0.5),
        (DISCRETE, {}, "source.lr", 0.5),
        (DISCRETE, {}, "target_rate", 0.5),
        (DISCRETE, {}, "switch_schedule", [[0, 0.5]]),
        (DISCRETE, {}, "augment.shift", 4),
        (DISCRETE, {}, "share_encoder", False),
        (DISCRETE, {}, "terminal_on_life_loss", True),
        (DISCRETE, {"cost": "fixed"}, "patience", 5),
        (DISCRETE, {"method": "random_switch"}, "beta", 5),
        (DISCRETE, {"method": "base"}, "explorer.lr", 0.5),
        (DISCRETE, {"method": "base"}, "uncertainty", "rnd"),
        (DISCRETE, {"method": "base"}, "min_burst", 5),
        (DISCRETE, {"method": "base"}, "exploiter.prior_scale", 5),
        (DISCRETE, {"method": "rnd"}, "source.members", 5),
        (DISCRETE, {"method": "rnd"}, "reward_floor", 0.5),
        (IMAGES, {"uncertainty": "counts"}, "augment.intensity", 0.1),
    ],
    ids=str,
)
def test_setting_without_effect_is_rejected_as_override_and_dropped_as_inherited(env_id, selection, name, value):
    env_spec, setting = get_env_spec(env_id), nest_setting(name, value)
    with pytest.raises(InapplicableSettingError, match=f"{name} has no effect, because") as error:
        resolve_config(selection | setting, env_spec)
    assert error.value.keys == [name]
    config = resolve_config(selection, env_spec, inherited=setting)
    assert config == resolve_config(selection, env_spec) and config.overrides == selection


def test_resolved_config_is_frozen_and_resolves_to_itself():
    for env_id in (DISCRETE, CONTINUOUS, IMAGES):
        for method in set(presets.list_names("method")) - ({"bootstrapped"} if env_id == CONTINUOUS else set()):
            config = resolve_config({"method": method}, get_env_spec(env_id))
            assert resolve_config(config.to_dict(), get_env_spec(env_id)) == config
    with pytest.raises(FrozenInstanceError):
        config.exploiter.lr = 1


def test_presets_name_only_existing_settings():
    def get_field_names(kind, attribute):
        classes = [getattr(registry.find_builder(kind, name), attribute) for name in registry.list_names(kind)]
        return {entry.name for config_class in classes if config_class for entry in fields(config_class)}

    known = {role: get_field_names("learner", f"{role}_config") for role in ("exploiter", "explorer")}
    known |= {
        "switcher": get_field_names("gate", "config_class"),
        "source": get_field_names("uncertainty", "config_class"),
    }
    for recipe in presets.list_names("recipe"):
        for method in presets.list_names("method"):
            for layer in (
                *presets.get_layers(recipe, method, discrete=True),
                *presets.get_layers(recipe, method, discrete=False),
            ):
                assert all(layer.get(group, {}).keys() <= known[group] for group in COMPONENT_GROUPS), (recipe, method)


def test_make_agent_rejects_settings_that_only_train_reads():
    with pytest.raises(SetupError, match="env_wrappers, num_envs: only train"):
        make_agent(make_env(DISCRETE), num_envs=4, env_wrappers=["ClipReward"])


def test_exact_rewards_are_rejected_for_inexact_source():
    with pytest.raises(SetupError, match="rewards=exact"):
        make_agent(make_env("FrozenLake-v1"), uncertainty="episodic", rewards="exact")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exploiter": {"members": 10**6}}, "members must be between 1 and 1,024"),
        ({"exploiter": {"hidden": [10**6]}}, "widths between 1 and 16,384"),
        ({"explorer": {"batch_size": 10**9}}, "batch_size must be between 1 and 262,144"),
        ({"exploiter": {"n_steps": 10**6}}, "n_steps must be between 1 and 1,000"),
        ({"exploiter": {"update_interval": 1e-9}}, "update_interval must be at least 0.001"),
        ({"num_envs": 10**6}, "num_envs must be between 1 and 4,096"),
        ({"eval": {"episodes": 10**9}}, "episodes must be between 1 and 100,000"),
        ({"exploiter": {"members": 1000, "batch_size": 100_000}}, r"members × batch_size × sum\(hidden\)"),
        ({"exploiter": {"n_steps": 1000, "batch_size": 100_000}}, "batch_size × n_steps"),
    ],
)
def test_size_beyond_limit_is_rejected(settings, message):
    with pytest.raises(SetupError, match=message):
        resolve_config(settings, get_env_spec(DISCRETE))


def test_parameter_count_beyond_limit_is_rejected_before_allocation():
    with pytest.raises(SetupError, match="The limit is 250,000,000"):
        make_agent(make_env(DISCRETE), exploiter={"members": 100, "hidden": [16_384] * 3})
