"""Piecewise-linear schedules of a probability."""

from collections.abc import Sequence

import numpy as np

type Schedule = Sequence[Sequence[float]]


def interpolate_schedule(schedule: Schedule, frames: int) -> float:
    """Interpolate linearly between ``(frames, probability)`` points. The value is constant beyond both ends."""
    return float(np.interp(frames, [point[0] for point in schedule], [point[1] for point in schedule]))


def is_valid_schedule(schedule: Schedule) -> bool:
    """Check that ``schedule`` holds ``(frames, probability)`` points with strictly increasing frames."""
    try:
        frames, rates = np.array(schedule, float).reshape(len(schedule), 2).T
    except TypeError, ValueError:
        return False
    return bool(len(rates) and (np.diff(frames) > 0).all() and ((rates >= 0) & (rates <= 1)).all())
