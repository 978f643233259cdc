"""Users' own networks, with layers that depend on the training mode."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.data import Categorical
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import MLP
from torchrl.objectives import SoftUpdate

import seren_torchrl as seren
from seren_torchrl import SetupError, make_agent, make_env
from tests.helpers import FixedLengthEnv, clone_state_dict, find_changed_keys, make_small_agent, run_training


def make_network(in_features, out_features):
    layers = [nn.Linear(in_features, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.LayerNorm(16)]
    return nn.Sequential(*layers, nn.Linear(16, out_features))


def make_encoder(plane_count):
    return nn.Sequential(nn.Conv2d(plane_count, 2, 4, 4), nn.BatchNorm2d(2), nn.Dropout(0.3))


def get_statistics(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items() if "running_" in name}


CRITIC, ACTOR_CRITIC = {"network": make_network}, {"network": make_network, "actor_network": make_network}
IMAGE_ENV = partial(FixedLengthEnv, episode_length=5, observation_space=gym.spaces.Box(0, 255, (16, 16, 3), np.uint8))
CASES = {
    "dqn": ("CartPole-v1", {"gate": "learned", "exploiter": CRITIC, "explorer": CRITIC, "switcher": CRITIC}),
    "sac": (
        "Pendulum-v1",
        {"gate": "stochastic", **dict.fromkeys(("exploiter", "explorer", "switcher"), ACTOR_CRITIC)},
    ),
    "td3": ("Pendulum-v1", {"learner": "td3", "exploiter": ACTOR_CRITIC, "explorer": ACTOR_CRITIC}),
    "images": (IMAGE_ENV, {"exploiter": {"encoder": make_encoder, **CRITIC}}),
}


@pytest.fixture(scope="module", params=CASES)
def trained(request):
    torch.manual_seed(0)
    env_source, settings = CASES[request.param]
    env = make_env(env_source, seed=0)
    agent = make_small_agent(env, **settings)
    initial_state = clone_state_dict(agent)
    return run_training(agent, env, 60), env, initial_state


def test_parameters_statistics_and_their_targets_are_trained(trained):
    agent, _, initial_state = trained
    statistics = get_statistics(agent.losses)
    expected = {
        f"losses.{name}" for name in (*statistics, *dict(agent.losses.named_parameters())) if "prior" not in name
    }
    assert any("target" in name for name in statistics)
    assert expected <= find_changed_keys(agent, initial_state)


def test_acting_and_uncertainty_are_deterministic_and_independent_of_batch(trained):
    agent, _, _ = trained
    batch, state = agent.buffer[:8], clone_state_dict(agent)
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        actions = [agent.actor(rows.copy())["action"] for rows in (batch, batch[:1], batch)]
    uncertainties = [agent.uncertainty(rows, rows["action"]) for rows in (batch, batch[:1], batch)]
    for first, single, second in (actions, uncertainties):
        assert torch.equal(first, second)
        torch.testing.assert_close(first[:1], single, atol=1e-4, rtol=1e-4)
    assert not find_changed_keys(agent, state)


def test_loss_updates_only_its_own_statistics_and_only_from_current_observations(trained):
    agent, _, _ = trained
    state, batch = clone_state_dict(agent), agent.reward_transform(agent.buffer[:16].exclude("member_mask"))
    for role, loss in agent.losses.items():
        results = []
        for next_observation in (batch["next", "observation"], torch.zeros_like(batch["observation"])):
            torch.manual_seed(0)
            loss(batch.clone().set(("next", "observation"), next_observation))
            assert all(
                name.startswith(f"losses.{role}.") and "target" not in name for name in find_changed_keys(agent, state)
            )
            results.append(get_statistics(loss))
            agent.load_state_dict(state)
        torch.testing.assert_close(*results, atol=0, rtol=0)


def test_export_matches_actor(trained, tmp_path):
    agent, env, _ = trained
    seren.export_policy(agent, env, tmp_path / "policy.pt2")
    batch = agent.buffer[:8]
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        expected = agent.actor(batch.copy())["action"]
    torch.testing.assert_close(torch.export.load(tmp_path / "policy.pt2").module()(batch["observation"]), expected)


def test_soft_update_moves_target_statistics():
    ensemble = seren.EnsembleValueModule(partial(make_network, 4, 2), Categorical(2), num_members=2)
    loss = seren.DQNExploiterLoss(ensemble)
    updater = SoftUpdate(loss, tau=0.25)
    loss(make_env("CartPole-v1").rollout(5))
    updater.step()
    (current,), (target,) = (
        [tensor for name, tensor in get_statistics(loss).items() if name.startswith(prefix) and name.endswith("mean")]
        for prefix in ("value", "target")
    )
    assert current.abs().min() > 0
    torch.testing.assert_close(target, 0.25 * current)


def test_module_source_runs_in_eval_mode():
    network = make_network(4, 1)
    source = seren.ModuleUncertainty(TensorDictModule(network, ["observation"], ["uncertainty"]))
    batch, state = TensorDict(observation=torch.randn(8, 4), batch_size=[8]), clone_state_dict(network)
    assert torch.equal(source(batch), source(batch))
    assert network.training and not find_changed_keys(network, state)


def test_layer_norm_network_named_in_settings_learns_best_action():
    env = make_env(lambda: FixedLengthEnv(gym.spaces.Discrete(5), reward_function=lambda action: float(action == 3)))
    options = {"num_cells": [16], "norm_class": nn.LayerNorm, "norm_kwargs": {"normalized_shape": 16}}
    agent = make_agent(env, "base", exploiter={"network": {"torchrl.modules:MLP": options}, "lr": 1e-2})
    assert seren.evaluate(run_training(agent, env, 240).actor, env).tolist() == [1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "missing_module:make"}, "Cannot import missing_module:make"),
        ({"network": MLP(4, 2)}, "failed for the arguments"),
        ({"network": lambda *sizes: sizes}, "returns an nn.Module"),
        ({"network": make_network, "hidden": [8]}, "exploiter.hidden has no effect"),
        ({"encoder": make_encoder}, "no images"),
    ],
)
def test_bad_network_setting_is_rejected(settings, message):
    with pytest.raises(SetupError, match=message):
        make_agent(make_env("CartPole-v1"), exploiter=settings)


LAYER_FACTORIES = {
    "lazy": lambda in_features: nn.LazyLinear(8),
    "spectral norm": lambda in_features: nn.utils.parametrizations.spectral_norm(nn.Linear(in_features, 8)),
}


@pytest.mark.parametrize("name", LAYER_FACTORIES)
def test_special_layer_trains_equally_when_traced(name):
    def make_member(in_features, out_features):
        return nn.Sequential(LAYER_FACTORIES[name](in_features), nn.ReLU(), nn.Linear(8, out_features))

    def train_agent(update_mode):
        torch.manual_seed(0)
        env = make_env("CartPole-v1", seed=0)
        agent = make_small_agent(env, exploiter={"network": make_member}, update_mode=update_mode)
        initial_state = clone_state_dict(agent.losses["exploiter"])
        assert find_changed_keys(run_training(agent, env, 60).losses["exploiter"], initial_state)
        return agent

    assert not find_changed_keys(train_agent("traced"), clone_state_dict(train_agent("eager")))


@pytest.mark.parametrize(
    ("network", "message"), [(nn.LazyLinear(2), "lazy layers"), (nn.BatchNorm1d(2, momentum=None), "momentum=None")]
)
def test_network_that_cannot_be_stacked_is_rejected(network, message):
    with pytest.raises(SetupError, match=message):
        seren.EnsembleValueModule([network], Categorical(2))
