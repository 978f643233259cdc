import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.data import OneHot

from seren_torchrl import CalibratedUncertainty, ExplorerCritic, ModuleUncertainty, SetupError, ValueDisagreement
from tests.helpers import (
    UNIT_ACTION_SPEC,
    LinearCritic,
    assert_close,
    make_linear_ensemble,
    make_states,
    make_tabular_ensemble,
)


def test_calibrated_uncertainty_divides_root_by_running_mean():
    uncertainty = CalibratedUncertainty(
        ValueDisagreement(make_tabular_ensemble([[-3], [0]], [[0], [0]], [[3], [0]])), rate=0.25
    )
    assert_close(uncertainty(make_states(0)), [[3]])
    uncertainty.update(torch.tensor(2.0))
    assert_close(uncertainty(make_states(0)), [[3 / 2]])
    uncertainty.update(torch.tensor(10.0))
    for _ in range(2):
        assert_close(uncertainty(make_states(0)), [[3 / 4]])


def test_calibrated_uncertainty_and_gradient_are_finite_at_zero_variance():
    uncertainty = CalibratedUncertainty(ValueDisagreement(make_linear_ensemble([1, 0, 2], [1, 0, 6])))
    uncertainty.update(torch.tensor(0.0))
    action = torch.zeros(1, 1, requires_grad=True)
    value = uncertainty(make_states(0), action)
    value.sum().backward()
    assert_close(value, [[1]])
    assert_close(action.grad, [[0]])


def test_module_uncertainty_evaluates_every_discrete_action():
    module = TensorDictModule(LinearCritic([10, 20, 1, 2, 3]), ["observation", "control"], ["variance"])
    source = ModuleUncertainty(module, OneHot(3), action_key="control", uncertainty_key="variance")
    assert_close(source(make_states(0, 1)), [[11, 12, 13], [21, 22, 23]])


def test_module_uncertainty_passes_gradients_only_to_proposals():
    module = TensorDictModule(LinearCritic([10, 20, 3]), ["observation", "action"], ["uncertainty"])
    proposals, data = torch.tensor([[[0.0]], [[1.0]]], requires_grad=True), make_states(0)
    value = ModuleUncertainty(module, UNIT_ACTION_SPEC)(data, proposals)
    value.sum().backward()
    assert_close(value, [[[10]], [[13]]])
    assert_close(proposals.grad, [[[3]], [[3]]])
    assert all(weight.grad is None for weight in module.parameters())
    assert list(data.keys()) == ["observation"]


def test_single_member_ensemble_is_rejected_as_source():
    ensemble = make_tabular_ensemble([[0], [0]])
    with pytest.raises(SetupError, match="ensemble of one"):
        ValueDisagreement(ensemble)
    with pytest.raises(SetupError, match="ValueDisagreement"):
        ExplorerCritic(ensemble, ensemble)
