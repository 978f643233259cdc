from copy import deepcopy

import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torchrl.data import Bounded, Categorical, OneHot
from torchrl.modules import MLP

from seren_torchrl import EnsembleMLP, EnsembleValueModule, SetupError
from tests.helpers import (
    DEVICES,
    UNIT_ACTION_SPEC,
    assert_close,
    make_linear_ensemble,
    make_states,
    make_tabular_ensemble,
)

NETWORK_FACTORIES = {
    "ensemble_mlp": lambda: EnsembleMLP(4, 2, num_members=3),
    "module": lambda: MLP(4, 2, num_cells=[8]),
    "factory": lambda: lambda: nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 2)),
    "list": lambda: [nn.Linear(4, 2) for _ in range(3)],
}


def sample_observations(*batch):
    return TensorDict(observation=torch.randn(*batch, 4), batch_size=batch)


def test_ensemble_matches_equation_4_for_discrete_actions():
    data = make_tabular_ensemble([[1, 0], [0, 0]], [[2, 0], [0, 0]], [[6, 3], [0, 0]])(make_states(0))
    assert_close(data["member_values"], [[[1, 0], [2, 0], [6, 3]]])
    assert_close(data["action_value"], [[3, 1]])
    assert_close(data["uncertainty"], [[(4 + 1 + 9) / 2, (1 + 1 + 4) / 2]])


def test_uncertainty_gradient_reaches_action_but_not_weights():
    ensemble = make_linear_ensemble([1, 0, 2], [1, 0, 6])  # Q = 1 + 2a and 1 + 6a, so L = 8a².
    action = torch.tensor([[0.5]], requires_grad=True)
    variance = ensemble.uncertainty(make_states(0), action)
    variance.sum().backward()
    assert_close(variance, [[2]])
    assert_close(action.grad, [[8]])
    assert all(weight.grad is None for weight in ensemble.parameters())


@pytest.mark.parametrize("kind", NETWORK_FACTORIES)
def test_ensemble_initializes_members_independently(kind):
    ensemble = EnsembleValueModule(NETWORK_FACTORIES[kind](), Categorical(2), num_members=3)
    assert (ensemble.uncertainty(sample_observations(20)) > 0).all()
    biases = [value for name, value in ensemble.named_parameters() if "bias" in name][-1]
    assert len(biases.flatten().unique()) == biases.numel()


def test_ensemble_members_match_unstacked_networks():
    networks, data = [MLP(4, 2, num_cells=[8]) for _ in range(3)], sample_observations(5)
    members = EnsembleValueModule(networks, Categorical(2)).members(data)
    assert_close(members, torch.stack([network(data["observation"]) for network in networks]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch", [(), (1,), (3,), (2, 3), (2, 1, 2)])
@pytest.mark.parametrize("spec", [Categorical(3), Categorical(3, (1,)), OneHot(3), Bounded(-1.0, 2.0, (2, 3))])
def test_uncertainty_matches_per_row_evaluation_for_any_batch_shape_device_and_keys(spec, batch, device):
    network = EnsembleMLP(10, 1, num_members=2) if isinstance(spec, Bounded) else EnsembleMLP(4, 3, num_members=2)
    keys = {"observation_keys": [("a", "x"), "y"], "action_key": ("a", "action"), "out_keys": ["m", "q", ("a", "l")]}
    ensemble = EnsembleValueModule(network, spec, **keys).to(device)
    inputs = {("a", "x"): torch.randn(*batch, 3), "y": torch.randn(batch).double(), ("a", "action"): spec.rand(batch)}
    data, proposals = TensorDict(inputs, batch, device), spec.rand((2, *batch)).to(device)
    assert ensemble(data)["a", "l"].shape == (*batch, 1 if isinstance(spec, Bounded) else 3)
    for batched_uncertainty, action in zip(ensemble.uncertainty(data, proposals), proposals, strict=True):
        rows = zip(data.reshape(-1), action.reshape(-1, *spec.shape), strict=True)
        assert_close(batched_uncertainty, torch.stack([ensemble.uncertainty(*row) for row in rows]).view(*batch, 1))


@pytest.mark.parametrize("kind", NETWORK_FACTORIES)
def test_priors_increase_variance_preserve_mean_and_are_frozen(kind):
    ensemble = EnsembleValueModule(NETWORK_FACTORIES[kind](), Categorical(2), num_members=3, prior_scale=10)
    without_prior, data = deepcopy(ensemble), sample_observations(50)
    without_prior.prior = None
    assert_close(ensemble.mean(data), without_prior.mean(data))
    assert ensemble.uncertainty(data).mean() > 10 * without_prior.uncertainty(data).mean()
    ensemble.members(data).square().sum().backward()
    assert not list(ensemble.prior.parameters())
    assert not any(weight.requires_grad for weight in ensemble.prior.get_weights())


def test_uncertainty_decreases_on_training_data():
    ensemble = EnsembleValueModule(EnsembleMLP(4, 2, num_members=5), Categorical(2))
    training_data, held_out_data = sample_observations(16), sample_observations(16).apply(lambda x: 3 * x)
    initial_uncertainty = ensemble.uncertainty(training_data).mean()
    optimizer = torch.optim.Adam(ensemble.parameters(), 3e-3)
    for _ in range(200):
        optimizer.zero_grad()
        (ensemble.members(training_data) - training_data["observation"][:, :2]).square().mean().backward()
        optimizer.step()
    assert ensemble.uncertainty(training_data).mean() < 0.01 * min(
        initial_uncertainty, ensemble.uncertainty(held_out_data).mean()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EnsembleValueModule([nn.Linear(4, 2)] * 2, Categorical(2)), "identical"),
        (lambda: EnsembleValueModule(nn.Linear(4, 2), Categorical(2)), "num_members"),
        (lambda: EnsembleValueModule(EnsembleMLP(4, 2), Categorical(2), num_members=3), "num_members"),
        (lambda: EnsembleValueModule([], UNIT_ACTION_SPEC), "at least one"),
        (lambda: EnsembleValueModule(EnsembleMLP(4, 2), Categorical(2, (8,))), "action_spec_unbatched"),
        (lambda: EnsembleValueModule(EnsembleMLP(4, 1), Bounded(0.0, torch.inf, (1,))), "unbounded"),
        (lambda: EnsembleValueModule(EnsembleMLP(4, 5), Categorical(2))(sample_observations(3)), "2 value"),
        (lambda: EnsembleValueModule(EnsembleMLP(4, 2), Categorical(2)).uncertainty(sample_observations(3)), "of one"),
    ],
)
def test_ensemble_rejects_invalid_arguments(call, message):
    with pytest.raises(SetupError, match=message):
        call()
