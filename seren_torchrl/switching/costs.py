"""The cost c, which is subtracted from the Switcher's reward at each step of the Explorer."""

import math

import torch
from torch import Tensor, nn

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.ensemble import MIN_DISAGREEMENT
from seren_torchrl.modules.normalization import RunningMean

_MAX_COST_FACTOR = 1000
_MAX_LOG_COST_STEP = 0.5


class Cost(nn.Module):
    """The base class of costs. A call returns the scalar c. Only ``update`` and ``observe`` change it."""

    def update(self, spread: Tensor, disagreement: Tensor, rewards: Tensor) -> None:
        """Track one Exploiter update, given its loss's outputs of these names and its batch's rewards."""

    def observe(self, switch: Tensor) -> None:
        """Track the ``"switch"`` entry of a batch that was collected after the warm-up."""


class FixedCost(Cost):
    """Returns the paper's constant cost ``c = β``, in the units of the uncertainty, as a scalar tensor.

    Examples:
        >>> FixedCost(0.25)()
        tensor(0.2500)
    """

    beta: Tensor

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.register_buffer("beta", torch.tensor(float(beta)))

    def forward(self) -> Tensor:
        return self.beta


class RelativeCost(Cost):
    """Returns a running mean of ``β · w · spread / disagreement`` as the cost of a calibrated uncertainty.

    As the spread of the Exploiter's values grows relative to its disagreement, the cost rises and the switch rate
    falls (SEREN, Proposition 2).

    Negative rewards also spread the values, before any positive reward is found. The weight ``w`` is therefore the
    positive share of the rewards, ``mean(r⁺) / mean(|r|)``. For tasks with only negative rewards, it is at least
    ``t / (t + patience)`` after t updates.

    With noisy returns the disagreement never shrinks. So while :meth:`observe` sees a switch rate above
    ``patience / (t + patience)``, a rate penalty multiplies c.

    Args:
        beta: β, which has no unit.
        patience: The number of updates after which the lower bound of ``w`` and the limit on the switch rate are 1/2.
        rate: The step size of the running mean of c.
        disagreement_rate: The step size of the running means of the disagreement and the rewards.

    Examples:
        >>> cost = RelativeCost(0.1)
        >>> cost.update(spread=torch.tensor(2.0), disagreement=torch.tensor(0.5), rewards=torch.tensor([3.0, -1.0]))
        >>> cost()
        tensor(0.3000)
    """

    beta: Tensor
    updates: Tensor
    log_rate_penalty: Tensor

    def __init__(
        self, beta: float, *, patience: int = 12_000, rate: float = 0.05, disagreement_rate: float = 0.01
    ) -> None:
        super().__init__()
        if patience < 1:
            raise SetupError(f"patience must be at least 1, not {patience}.")
        self.patience = patience
        self.register_buffer("beta", torch.tensor(float(beta)))
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))
        self.register_buffer("log_rate_penalty", torch.zeros(()))
        self.disagreement = RunningMean(disagreement_rate, initial=1.0)
        self.positive_reward = RunningMean(disagreement_rate, initial=0.0)
        self.absolute_reward = RunningMean(disagreement_rate, initial=0.0)
        self.ratio = RunningMean(rate, initial=0.0)

    def forward(self) -> Tensor:
        return self.beta * self.ratio.value * self.log_rate_penalty.exp()

    def update(self, spread: Tensor, disagreement: Tensor, rewards: Tensor) -> None:
        self.disagreement.update(disagreement)
        rewards = rewards.to(self.beta.dtype)
        self.positive_reward.update(rewards.relu().mean())
        self.absolute_reward.update(rewards.abs().mean())
        self.updates.add_(1)
        # fmax ignores the NaN of 0 / 0 while every reward has been zero.
        weight = torch.fmax(self.positive_reward.value / self.absolute_reward.value, self._get_annealing_fraction())
        self.ratio.update(weight * spread / self.disagreement.value.clamp_min(MIN_DISAGREEMENT))

    def observe(self, switch: Tensor) -> None:
        step = _compute_log_cost_step(switch, 1 - self._get_annealing_fraction(), gain=0.003)
        self.log_rate_penalty.add_(step).clamp_(0, math.log(_MAX_COST_FACTOR))

    def _get_annealing_fraction(self) -> Tensor:
        return self.updates / (self.updates + self.patience)


class TargetRateCost(Cost):
    """Adjusts the cost until the switch rate equals ``rate``. It needs no value ensemble.

    Each frame adds ``gain·(g - rate)`` to ``log c``. The switch rate falls only if you lower the buffer ``rate``.

    Args:
        rate: The target fraction of steps with ``g = 1``.
        initial: The initial c. The cost stays within a factor of 1,000 of it, so that it recovers from a period in
            which the rate is unreachable.
        gain: The step size of ``log c``.

    Examples:
        >>> cost = TargetRateCost(0.25, initial=1.0, gain=0.1)
        >>> cost.observe(torch.tensor([True, True, False, False]))
        >>> cost().log()
        tensor(0.1000)
    """

    rate: Tensor
    log_cost: Tensor

    def __init__(self, rate: float, *, initial: float = 0.1, gain: float = 0.03) -> None:
        super().__init__()
        if not (0 < rate < 1 and initial > 0):
            raise SetupError(f"rate must be between 0 and 1, and initial (beta) above 0, not {rate} and {initial}.")
        self.gain = gain
        self._log_cost_bounds = math.log(initial / _MAX_COST_FACTOR), math.log(initial * _MAX_COST_FACTOR)
        self.register_buffer("rate", torch.tensor(float(rate)))
        self.register_buffer("log_cost", torch.tensor(math.log(initial)))

    def forward(self) -> Tensor:
        return self.log_cost.exp()

    def observe(self, switch: Tensor) -> None:
        self.log_cost.add_(_compute_log_cost_step(switch, self.rate, self.gain)).clamp_(*self._log_cost_bounds)


def _compute_log_cost_step(switch: Tensor, rate: Tensor, gain: float) -> Tensor:
    """Compute the change in ``log c`` that moves the switch rate towards ``rate``."""
    # Clamped, because a large batch was all collected at one cost and would overshoot.
    return (gain * (switch.sum().to(rate) - rate * switch.numel())).clamp(-_MAX_LOG_COST_STEP, _MAX_LOG_COST_STEP)
