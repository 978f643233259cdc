"""Theorem 1: the Exploiter, the Explorer and the Switcher learning together, with tabular values."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.theory.mdp import FiniteMDP
from seren_torchrl.theory.sampling import compute_cdf_thresholds
from seren_torchrl.theory.validation import Array, check_discount, check_non_negative, check_step_schedule, parse_array

_DEFAULT_MEMBER_COUNT = 3


class JointRun(NamedTuple):
    """The final values and the statistics of :func:`learn_together`.

    Attributes:
        exploiter: The members' mean, ``[S, A]``.
        explorer: ``Q_re``, ``[S, A]``.
        switcher: ``Q_g``, ``[S, 2]``.
        uncertainty: L, ``[S, A]``.
        visits: How often each action was executed, ``[S, A]``.
        interventions: The Switcher's greedy choice at each step, before ε, ``[steps]``.
    """

    exploiter: Array
    explorer: Array
    switcher: Array
    uncertainty: Array
    visits: NDArray[np.int64]
    interventions: NDArray[np.bool_]


class _ValueTable:
    """Tabular values in which an entry's nth update has the step size ``n^-decay``."""

    def __init__(self, values: Array, decay: float) -> None:
        self.values, self.decay = values, decay
        self.update_counts = np.zeros(values.shape, dtype=np.int64)

    def update(self, index: tuple[int, ...], target: float) -> None:
        self.update_counts[index] += 1
        self.values[index] += self.update_counts.item(index) ** -self.decay * (target - self.values.item(index))


def learn_together(
    mdp: FiniteMDP,
    steps: int,
    *,
    cost: float = 0.05,
    epsilon: float = 0.3,
    explorer_gamma: float = 0.9,
    switcher_gamma: float = 0.9,
    members: ArrayLike | None = None,
    mask_probability: float = 0.2,
    decay: float = 0.7,
    seed: int = 0,
) -> JointRun:
    """Run the SEREN paper's Algorithm 1 from state 0, with one update of each agent per step.

    The Exploiter is greedy for the mean of an ensemble, whose members share a target. L is their variance
    (equation 4). As in :class:`ExplorerCritic` and :class:`SwitcherCritic`, the other two learn only the discounted
    future term, and add the exact immediate term.

    Args:
        mdp: The task.
        steps: The number of steps.
        cost: The switching cost β.
        epsilon: The probability that the Switcher, and likewise the Explorer, chooses uniformly. The Exploiter's
            convergence needs ``epsilon > 0``, so that every action is still taken after switching has stopped.
        explorer_gamma: The Explorer's discount.
        switcher_gamma: The Switcher's discount.
        members: The initial ensemble, ``[M, S, A]``. By default, three standard normal tables.
        mask_probability: The probability that a member skips a step's update.
        decay: An entry's nth update has the step size ``n^-decay``.
        seed: Seeds the default ensemble and the trajectory.

    Examples:
        >>> run = learn_together(FiniteMDP([[[1.0], [1.0]]], [[0.0, 1.0]], 0.5), 3000)
        >>> run.exploiter.round(1), bool(run.interventions[-100:].any())
        (array([[1., 2.]]), False)
    """
    check_step_schedule(steps, decay)
    check_non_negative("cost", cost)
    check_discount("explorer_gamma", explorer_gamma)
    check_discount("switcher_gamma", switcher_gamma)
    if not 0 <= epsilon <= 1:
        raise SetupError(f"epsilon must be between 0 and 1, not {epsilon}.")
    if not 0 <= mask_probability < 1:
        raise SetupError(f"mask_probability must be at least 0 and below 1, not {mask_probability}.")
    rng, shape = np.random.default_rng(seed), mdp.rewards.shape
    initial_members = parse_array(
        "members", rng.normal(size=(_DEFAULT_MEMBER_COUNT, *shape)) if members is None else members, None, *shape
    )
    if len(initial_members) < 2:
        raise SetupError(f"members must have at least 2 members to have a variance, not {len(initial_members)}.")

    ensemble = _ValueTable(initial_members, decay)
    explorer, switcher = _ValueTable(np.zeros(shape), decay), _ValueTable(np.zeros((mdp.num_states, 2)), decay)
    mean, uncertainty = initial_members.mean(0), initial_members.var(0, ddof=1)

    def propose_actions(state: int) -> tuple[list[int], list[float]]:
        """Return the Exploiter's and the Explorer's greedy actions, and the Switcher's value of each."""
        state_uncertainty, future_values = uncertainty[state], switcher.values[state]
        exploiter_action = int(mean[state].argmax())
        explorer_action = int((state_uncertainty + explorer.values[state]).argmax())
        return [exploiter_action, explorer_action], [
            state_uncertainty[exploiter_action] + future_values[0],
            state_uncertainty[explorer_action] - cost + future_values[1],
        ]

    transitions, interventions, state = compute_cdf_thresholds(mdp.transitions), np.zeros(steps, dtype=bool), 0
    for step in range(steps):
        gate_draw, explorer_draw, state_draw, *mask_draws = rng.random(3 + len(initial_members)).tolist()
        proposals, (continuation_value, intervention_value) = propose_actions(state)
        interventions[step] = intervention_value > continuation_value
        g = int(gate_draw < epsilon / 2 if gate_draw < epsilon else interventions[step])
        action = int(rng.integers(mdp.num_actions)) if g and explorer_draw < epsilon else proposals[g]
        next_state = bisect_right(transitions[state][action], state_draw)

        (next_exploiter_action, next_explorer_action), next_values = propose_actions(next_state)
        explorer.update(
            (state, action),
            explorer_gamma
            * (uncertainty[next_state, next_explorer_action] + explorer.values[next_state, next_explorer_action]),
        )
        switcher.update((state, g), switcher_gamma * max(next_values))
        target = mdp.rewards[state, action] + mdp.gamma * mean[next_state, next_exploiter_action]
        for member, draw in enumerate(mask_draws):
            if draw >= mask_probability:
                ensemble.update((member, state, action), target)
        member_values = ensemble.values[:, state, action].tolist()
        mean[state, action] = member_mean = sum(member_values) / len(member_values)
        uncertainty[state, action] = sum((value - member_mean) ** 2 for value in member_values) / (
            len(member_values) - 1
        )
        state = next_state

    switcher_values = np.array([propose_actions(state)[1] for state in range(mdp.num_states)])
    return JointRun(
        mean, uncertainty + explorer.values, switcher_values, uncertainty, explorer.update_counts, interventions
    )
