import math

import pytest
import torch

from seren_torchrl import RelativeCost, SetupError, TargetRateCost
from tests.helpers import assert_close


def update_cost(cost, spread=4.0, disagreement=2.0, rewards=(1.0,)):
    cost.update(torch.tensor(spread), torch.tensor(disagreement), torch.tensor(rewards))
    return cost()


def test_relative_cost_is_running_mean_of_beta_times_spread_over_disagreement():
    cost = RelativeCost(0.1, rate=0.5, disagreement_rate=0.25)
    assert cost() == 0
    assert_close(update_cost(cost), 0.2)
    assert_close(update_cost(cost, 18.0, 6.0), 0.1 * (2 + 6) / 2)  # The denominator moves from 2 to 3.


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e6])
def test_relative_cost_scales_with_positive_reward_fraction_at_any_scale(scale):
    assert_close(update_cost(RelativeCost(1.0), 4 * scale, 2 * scale, (3 * scale, -scale)), 0.75 * 2)


@pytest.mark.parametrize("reward", [-5.0, 0.0])
def test_relative_cost_rises_over_time_without_positive_rewards(reward):
    cost = RelativeCost(1.0, patience=3, rate=1.0)
    assert_close(torch.stack([update_cost(cost, rewards=(reward,)) for _ in range(3)]), [2 / 4, 4 / 5, 6 / 6])


@pytest.mark.parametrize("spread", [0.0, 1e6])
def test_relative_cost_is_finite_at_zero_disagreement(spread):
    assert update_cost(RelativeCost(0.1), spread, 0.0).isfinite()


def test_relative_cost_penalizes_only_switch_rates_above_limit():
    cost = RelativeCost(1.0, patience=1)
    update_cost(cost)  # The switch rate limit is now 0.5.
    cost.observe(torch.arange(100) < 80)
    assert_close(cost(), 2 * math.exp(0.003 * 30))
    cost.observe(torch.zeros(100, dtype=torch.bool))
    assert_close(cost(), 2.0)


def test_relative_cost_caps_switch_rate():
    cost, generator, rates = RelativeCost(0.01, patience=50), torch.Generator().manual_seed(0), []
    for _ in range(450):
        switch = torch.rand(100, generator=generator) > update_cost(cost)
        cost.observe(switch)
        rates.append(switch.float().mean())
    assert torch.stack(rates[-50:]).mean() == pytest.approx(50 / 475, abs=0.02)


def test_relative_cost_rejects_zero_patience():
    with pytest.raises(SetupError, match="patience"):
        RelativeCost(0.1, patience=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_relative_cost_accepts_any_reward_dtype(dtype):
    cost = RelativeCost(1.0)
    cost.update(torch.tensor(4.0), torch.tensor(2.0), torch.tensor([3, -1], dtype=dtype))
    assert_close(cost(), 1.5)


def test_target_rate_cost_is_bounded():
    cost = TargetRateCost(0.5, initial=2.0)
    for switch, limit in ((True, 2000), (False, 0.002)):
        for _ in range(40):
            cost.observe(torch.full((1000,), switch))
        assert_close(cost(), limit)
