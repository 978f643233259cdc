import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torchrl.data import Bounded
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import TanhNormal

from seren_torchrl import ExplorerCritic, GreedyPolicy, TanhGaussianPolicy, ValueDisagreement
from tests.helpers import assert_close, make_linear, make_states, make_tabular_ensemble


def test_greedy_policy_follows_mean_and_applies_epsilon_only_while_exploring():
    policy = GreedyPolicy(make_tabular_ensemble([[4, 0], [0, 0]], [[-5, 0], [0, 0]]), epsilon=0.4)
    data = make_states(*[0] * 4000)
    assert (policy(data)["action"] == 0).float().mean() == pytest.approx(0.2, abs=0.02)
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        assert (policy(data)["action"] == 1).all()


def test_greedy_policy_includes_exact_term_of_explorer_critic():
    future_values, ensemble = (
        make_tabular_ensemble([[1, 0], [0, 0]]),
        make_tabular_ensemble([[0, 0], [0, 0]], [[0, 2], [0, 0]]),
    )
    assert GreedyPolicy(ExplorerCritic(future_values)).act(make_states(0)) == 0
    assert GreedyPolicy(ExplorerCritic(future_values, ValueDisagreement(ensemble))).act(make_states(0)) == 1


def test_tanh_gaussian_log_prob_matches_tanh_normal():
    policy = TanhGaussianPolicy(make_linear([[0.3, -0.5, -1, -0.7], [0] * 4]), Bounded(0.0, 10.0, (2,)))
    action, log_prob = policy.sample(make_states(*[0] * 100))
    reference = TanhNormal(torch.tensor([0.3, -0.5]), torch.tensor([-1, -0.7]).exp())
    assert_close(log_prob[:, 0], reference.log_prob(action / 5 - 1), atol=1e-4, rtol=0)


def test_tanh_gaussian_actions_span_asymmetric_bounds():
    low, high = torch.tensor([[0.1, -7.3], [1e3, 2.0]]), torch.tensor([[0.3, -0.9], [1e3 + 1, 2.0]])
    policy = TanhGaussianPolicy(nn.Linear(3, 8), Bounded(low, high))
    action, log_prob = policy.sample(TensorDict(observation=100 * torch.randn(500, 3), batch_size=[500]))
    assert torch.equal(action.amin(0), low)
    assert torch.equal(action.amax(0), high)
    assert log_prob.isfinite().all()
