"""SEREN on finite MDPs, in NumPy: the paper's operators, their exact solutions and its learning rules."""

from seren_torchrl.theory.joint import JointRun, learn_together
from seren_torchrl.theory.learning import linear_q_learning, literal_q_learning, q_learning
from seren_torchrl.theory.linear import contraction_modulus, project, projected_fixed_points, weighted_norm
from seren_torchrl.theory.mdp import FiniteMDP, optimal_action_values, policy_values, random_mdp
from seren_torchrl.theory.operators import (
    Solution,
    bellman_operator,
    continuation_operator,
    intervention_operator,
    q_operator,
    solve,
)
from seren_torchrl.theory.problem import SwitchingProblem, random_problem
from seren_torchrl.theory.visits import discounted_interventions, stationary_weights

__all__ = [
    "FiniteMDP",
    "JointRun",
    "Solution",
    "SwitchingProblem",
    "bellman_operator",
    "continuation_operator",
    "contraction_modulus",
    "discounted_interventions",
    "intervention_operator",
    "learn_together",
    "linear_q_learning",
    "literal_q_learning",
    "optimal_action_values",
    "policy_values",
    "project",
    "projected_fixed_points",
    "q_learning",
    "q_operator",
    "random_mdp",
    "random_problem",
    "solve",
    "stationary_weights",
    "weighted_norm",
]
