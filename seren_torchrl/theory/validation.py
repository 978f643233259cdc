"""Argument validation. Each function raises ``SetupError`` with the argument's name; parsers return float64 copies."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seren_torchrl._utils.errors import SetupError

Array = NDArray[np.float64]


def parse_array(name: str, value: ArrayLike, *shape: int | None) -> Array:
    """Parse a finite array of ``shape``, in which ``None`` matches any positive length."""
    array = _parse_finite_array(name, value)
    matches = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if not matches or not array.size:
        expected_shape = ", ".join("any" if length is None else str(length) for length in shape)
        raise SetupError(f"{name} must have shape [{expected_shape}], not {list(array.shape)}.")
    return array


def parse_probabilities(name: str, value: ArrayLike, *shape: int | None) -> Array:
    """Parse an array of ``shape`` whose last dimension is a probability distribution."""
    array = parse_array(name, value, *shape)
    totals = array.sum(-1, keepdims=True)
    if (array < 0).any() or np.abs(totals - 1).max() > 1e-5:
        raise SetupError(f"{name} must hold probabilities that sum to 1 over the last dimension.")
    return array / totals  # Remove rounding error, as from float32, which would bias every backup.


def parse_policy(name: str, value: ArrayLike, states: int, actions: int) -> Array:
    """Parse probabilities ``[S, A]`` or action indices ``[S]`` to probabilities ``[S, A]``."""
    array = _parse_finite_array(name, value)
    if array.ndim != 1:
        return parse_probabilities(name, array, states, actions)
    if not np.isin(parse_array(name, array, states), np.arange(actions)).all():
        raise SetupError(f"{name}'s actions must be integers from 0 to {actions - 1}.")
    return np.eye(actions)[array.astype(int)]


def parse_gate(gate: ArrayLike, states: int) -> Array:
    """Parse the switch probability, a scalar or ``[S]``, to the probabilities of g = 0 and g = 1, ``[S, 2]``."""
    probability = _parse_finite_array("gate", gate)
    probability = parse_array("gate", np.full(states, probability) if probability.ndim == 0 else probability, states)
    if ((probability < 0) | (probability > 1)).any():
        raise SetupError("gate is the probability of switching, so it must be between 0 and 1.")
    return np.stack([1 - probability, probability], -1)


def check_discount(name: str, gamma: float) -> None:
    if not 0 <= gamma < 1:
        raise SetupError(f"{name} must be at least 0 and below 1, not {gamma}.")


def check_non_negative(name: str, value: float) -> None:
    if not 0 <= value < np.inf:
        raise SetupError(f"{name} must be finite and at least 0, not {value}.")


def check_count(name: str, count: int, minimum: int = 1) -> None:
    if not isinstance(count, int | np.integer) or count < minimum:
        raise SetupError(f"{name} must be an integer of at least {minimum}, not {count}.")


def check_step_schedule(steps: int, decay: float) -> None:
    check_count("steps", steps)
    if not 0.5 < decay <= 1:
        raise SetupError(f"decay must be in (0.5, 1] to meet the Robbins-Monro conditions, not {decay}.")


def _parse_finite_array(name: str, value: ArrayLike) -> Array:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise SetupError(f"{name} must be a rectangular array of numbers.") from error
    if not np.isfinite(array).all():
        raise SetupError(f"{name} must be finite.")
    return array
