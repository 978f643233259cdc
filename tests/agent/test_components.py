"""Combinations of sources, gates, costs and learners."""

import pytest
import torch

import seren_torchrl as seren
from seren_torchrl import SetupError, make_agent, make_env
from seren_torchrl.config import presets, registry
from tests.agent.helpers import make_deep_sea
from tests.helpers import DEVICES, clone_state_dict, find_changed_keys, make_small_agent, run_training


@pytest.mark.parametrize("source", registry.list_names("uncertainty"))
@pytest.mark.parametrize("gate", registry.list_names("gate"))
@pytest.mark.parametrize("learner", registry.list_names("learner"))
def test_agent_trains_with_every_source_gate_and_learner(learner, gate, source):
    env = make_deep_sea(registry.find_builder("learner", learner).discrete, num_envs=2)
    agent = make_small_agent(env, learner=learner, gate=gate, uncertainty=source)
    initial_state = {name: clone_state_dict(loss) for name, loss in agent.losses.items()}
    run_training(agent, env, 40, 10)
    assert ("source" in initial_state) == (source not in ("value", "counts", "episodic"))
    for name, loss in agent.losses.items():
        trainable_keys = {key for key, weight in loss.named_parameters() if weight.requires_grad}
        assert trainable_keys <= find_changed_keys(loss, initial_state[name])
    assert torch.tensor(list(agent.get_diagnostics().values())).isfinite().all()
    assert agent.uncertainty.scale.value != 1 and agent.cost() > 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings",
    [
        *({"method": method} for method in presets.list_names("method") if method not in ("seren", "base", "paper")),
        *({"uncertainty": name, "learner": "td3"} for name in registry.list_names("uncertainty")),
        {"cost": "target_rate", "min_burst": 3, "repeat_actions": True},
    ],
    ids=str,
)
def test_traced_updates_match_eager_for_every_component(settings, device):
    def train_agent(mode):
        torch.manual_seed(0)
        env = make_deep_sea("learner" not in settings).to(device)
        return run_training(make_small_agent(env, update_mode=mode, device=device, **settings), env, 60).state_dict()

    tolerance = 0 if device == "cpu" else 0.05
    torch.testing.assert_close(train_agent("traced"), train_agent("eager"), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Pendulum-v1", {"method": "bootstrapped"}, "needs discrete actions"),
        ("CartPole-v1", {"learner": "td3"}, "needs continuous actions"),
        ("CartPole-v1", {"uncertainty": "counts"}, "whole-number observations"),
        ("ALE/Pong-v5", {"uncertainty": "dynamics"}, "is an image"),
        ("ALE/Pong-v5", {"uncertainty": "latent"}, "is an image"),
        ("CartPole-v1", {"uncertainty": "dynamics", "source": {"members": 1}}, "ensemble of one"),
        ("CartPole-v1", {"uncertainty": "rnd", "cost": "relative", "exploiter": {"members": 1}}, "target_rate"),
        ("CartPole-v1", {"uncertainty": "rdn"}, "Did you mean 'rnd'"),
        ("CartPole-v1", {"uncertainty": 3}, "a source, a module or a function"),
        ("CartPole-v1", {"switch_schedule": [[5, 0.1], [5, 0.2]]}, "increasing frames"),
    ],
)
def test_agent_rejects_incompatible_components(name, settings, message):
    env = make_env(name)
    with pytest.raises(SetupError, match=message):
        run_training(make_agent(env, **settings), env, 20)


def test_target_rate_cost_tracks_rate_without_value_ensemble():
    env = make_env("CartPole-v1")
    settings = {"uncertainty": "rnd", "target_rate": 0.15, "exploiter": {"members": 1}, "update_mode": "traced"}
    agent = run_training(make_small_agent(env, **settings), env, 1500)
    assert isinstance(agent.cost, seren.TargetRateCost)
    assert agent.buffer[500:]["switch"].float().mean() == pytest.approx(0.15, abs=0.07)


def test_calibrated_uncertainty_delegates_observe_and_loss_to_source():
    env = make_deep_sea()
    specs, transitions = ({"observation": env.observation_spec["observation"]}, env.action_spec), env.rollout(4)
    counts, latent = (
        seren.CalibratedUncertainty(source_class(*specs)) for source_class in (seren.VisitCounts, seren.LatentVariance)
    )
    counts.observe(transitions)
    assert (counts.source(transitions, transitions["action"]) == 0.5).all()
    assert latent.sequence_length == 4 and latent.make_loss().source is latent.source
