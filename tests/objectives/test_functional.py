import math

import torch

from seren_torchrl.functional.distributions import compute_temperature_loss
from seren_torchrl.functional.ensemble import compute_pair_minimum, reduce_member_errors
from seren_torchrl.functional.td import compute_greedy_value, compute_soft_value, compute_td_target
from tests.helpers import assert_close


def test_td_target_bootstraps_unless_terminated():
    assert_close(
        compute_td_target(
            torch.tensor([[1.0], [2.0]]), torch.tensor([[10.0], [math.nan]]), torch.tensor([[False], [True]]), 0.5
        ),
        [[6], [2]],
    )
    assert_close(
        compute_td_target(None, torch.tensor([[10.0], [10.0]]), torch.tensor([[False], [True]]), 0.5), [[5], [0]]
    )


def test_greedy_value_uses_selector_if_given():
    assert_close(compute_greedy_value(torch.tensor([[1.0, 5.0]])), [[5]])
    assert_close(compute_greedy_value(torch.tensor([[1.0, 5.0]]), selector=torch.tensor([[9.0, 0.0]])), [[1]])


def test_soft_value_adds_entropy_bonus():
    assert_close(
        compute_soft_value(torch.tensor([[2.0, 4.0]]), torch.tensor([[0.5, 0.5]]).log(), torch.tensor(0.1)),
        [[3 + 0.1 * math.log(2)]],
    )


def test_pair_minimum_uses_two_random_members():
    assert_close(compute_pair_minimum(torch.tensor([[1.0, 4.0], [2.0, 3.0]])), [1, 3])
    assert {compute_pair_minimum(torch.tensor([1.0, 2.0, 3.0])).item() for _ in range(50)} == {1, 2}


def test_member_errors_exclude_masked_rows():
    errors = torch.tensor([[[1.0], [2.0]], [[3.0], [4.0]]]).square()
    assert_close(reduce_member_errors(errors), [5, 10])
    assert_close(reduce_member_errors(errors, torch.tensor([[True, False], [False, False]])), [0.5, 0])


def test_temperature_loss_raises_temperature_below_target_entropy():
    log_alpha = torch.tensor(0.0, requires_grad=True)
    compute_temperature_loss(log_alpha, torch.tensor(-3.0), target_entropy=-1).backward()
    assert log_alpha.grad == -2
