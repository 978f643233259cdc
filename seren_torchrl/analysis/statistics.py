"""Statistics over seeds (Agarwal et al., 2021, "Deep RL at the Edge of the Statistical Precipice") and 95% intervals.

A statistic takes one array of scores per task, with seeds on the last axis, so that resamples run as a batch.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

#: A report gives the mean and the IQM an interval only from this many seeds per task, or from this many tasks.
MIN_SEED_COUNT, MIN_TASK_COUNT = 30, 20
_RESAMPLE_COUNT = 2000
_TAIL_PROBABILITY = 0.025

Statistic = Callable[..., np.ndarray]


class Estimate(NamedTuple):
    """A point estimate and the bounds of its 95% confidence interval, which are NaN if there is no interval."""

    value: float
    low: float = math.nan
    high: float = math.nan


def estimate(statistic: Statistic, samples: Sequence[np.ndarray]) -> Estimate:
    """Estimate ``statistic(*samples)`` with a deterministic interval, assuming that it is approximately normal.

    The interval is Student's t interval, with the standard error of a stratified bootstrap and the degrees of freedom
    of the smallest sample. It is extended to the bootstrap's percentiles where those are further out. There is no
    interval if a sample has one seed or if its width would be zero.

    Args:
        statistic: :func:`mean` or :func:`iqm`.
        samples: The scores of each task, ``[seeds]``.

    Examples:
        >>> [round(bound) for bound in estimate(mean, [np.array([9.0, 10.0, 11.0, 12.0, 13.0])])]
        [11, 9, 13]
    """
    value = float(statistic(*samples))
    degrees_of_freedom = min(map(len, samples)) - 1
    if not degrees_of_freedom:
        return Estimate(value)
    rng = np.random.default_rng(0)
    # Resamples of size n would underestimate the variance by a factor of (n - 1) / n.
    replicates = statistic(*(rng.choice(sample, (_RESAMPLE_COUNT, len(sample) - 1)) for sample in samples))
    margin = stats.t.isf(_TAIL_PROBABILITY, degrees_of_freedom) * replicates.std()
    low, high = np.quantile(replicates, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
    return _make_estimate(value, min(low, value - margin), max(high, value + margin))


def estimate_for_report(statistic: Statistic, samples: Sequence[np.ndarray]) -> Estimate:
    """Return :func:`estimate`, but without an interval unless there are enough seeds or tasks for it to be valid.

    No method covers the mean of a few skewed or bimodal scores: if 70% of all runs solve a task, three seeds all solve
    it a third of the time, and nothing in their scores indicates the other mode.
    """
    if min(map(len, samples)) >= MIN_SEED_COUNT or len(samples) >= MIN_TASK_COUNT:
        return estimate(statistic, samples)
    return Estimate(float(statistic(*samples)))


def estimate_median(scores: np.ndarray) -> Estimate:
    """Estimate the median of ``scores``, ``[seeds]``, with the distribution-free interval from order statistics.

    A 95% interval exists from 6 seeds.

    Examples:
        >>> estimate_median(np.arange(10.0))
        Estimate(value=4.5, low=1.0, high=8.0)
    """
    interval = stats.quantile_test(scores).confidence_interval(1 - 2 * _TAIL_PROBABILITY)
    return _make_estimate(float(np.median(scores)), interval.low, interval.high)


def estimate_improvement(score_pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """Estimate the probability that a run scores above a baseline run, with ties as 0.5, averaged over tasks.

    The interval is Clopper and Pearson's, with one trial for each disjoint pair of runs. The estimate averages over
    all pairs, so for any distribution of scores its variance is at most that binomial's (Hoeffding, 1963).

    Args:
        score_pairs: The method's scores and the baseline's scores on each task, each ``[seeds]``.

    Examples:
        >>> [round(bound, 2) for bound in estimate_improvement([(np.array([4, 5, 6]), np.array([1, 2, 3]))])]
        [1.0, 0.29, 1.0]
    """
    value = float(np.mean([(1 + np.sign(np.subtract.outer(*pair)).mean()) / 2 for pair in score_pairs]))
    trial_count = len(score_pairs) * min(len(scores) for pair in score_pairs for scores in pair)
    wins, losses = trial_count * value, trial_count * (1 - value)
    low = stats.beta.ppf(_TAIL_PROBABILITY, wins, losses + 1) if wins else 0
    high = stats.beta.isf(_TAIL_PROBABILITY, wins + 1, losses) if losses else 1
    return _make_estimate(value, low, high)


def mean(*samples: np.ndarray) -> np.ndarray:
    """Compute the mean over tasks of each task's mean score."""
    return np.mean([sample.mean(-1) for sample in samples], 0)


def median(*samples: np.ndarray) -> np.ndarray:
    """Compute the median over tasks of each task's mean score."""
    return np.median([sample.mean(-1) for sample in samples], 0)


def iqm(*samples: np.ndarray) -> np.ndarray:
    """Compute the interquartile mean of all runs, which drops the lowest and the highest quarter, rounded down.

    Examples:
        >>> float(iqm(np.array([0, 1, 2, 6, 100])))
        3.0
    """
    return stats.trim_mean(np.concatenate(samples, -1), 0.25, axis=-1)


def _make_estimate(value: float, low: float, high: float) -> Estimate:
    # Equal scores, up to float32 rounding, do not show that every other seed would score the same.
    return Estimate(value) if math.isclose(low, high, rel_tol=1e-6) else Estimate(value, float(low), float(high))
