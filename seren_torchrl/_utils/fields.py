"""Dataclass fields that carry a setting's description and allowed values."""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Constraint:
    """A predicate on a setting's value, with the phrase that completes "NAME must be ..."."""

    is_satisfied: Callable[[Any], bool]
    description: str


def make_range(low: float, high: float = math.inf, *, open_low: bool = False, open_high: bool = False) -> Constraint:
    """Create the constraint that a number is finite and between ``low`` and ``high``."""

    def is_satisfied(value: float) -> bool:
        excluded = (open_low and value == low) or (open_high and value == high)
        return math.isfinite(value) and low <= value <= high and not excluded

    if high < math.inf and not (open_low or open_high):
        return Constraint(is_satisfied, f"between {low:,} and {high:,}")
    upper_bound = f" and {'below' if open_high else 'at most'} {high:,}" if high < math.inf else ""
    return Constraint(is_satisfied, f"{'above' if open_low else 'at least'} {low:,}{upper_bound}")


POSITIVE = make_range(0, open_low=True)
NON_NEGATIVE = make_range(0)
AT_LEAST_ONE = make_range(1)
FRACTION = make_range(0, 1)
FRACTION_BELOW_ONE = make_range(0, 1, open_high=True)


def define_setting(
    default: Any,
    description: str,
    constraint: Constraint | None = None,
    *,
    choices: Callable[[], Iterable[str]] | None = None,
    is_code: bool = False,
) -> Any:
    """Create the dataclass field of a setting.

    Args:
        default: The value that applies when neither a preset nor the user sets one.
        description: The text for the configuration reference.
        constraint: What a value other than None must satisfy.
        choices: Returns the allowed names. It is called at validation, so it sees names that were registered later.
        is_code: Whether the value is a callable or names one to import.
    """
    metadata = {"description": description, "constraint": constraint, "choices": choices, "is_code": is_code}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def define_choice(default: str | None, description: str, *choices: str) -> Any:
    """Create the dataclass field of a setting that takes one of the names in ``choices``."""
    return define_setting(default, description, choices=lambda: choices)
