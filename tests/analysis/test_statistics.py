"""Confidence intervals: known values, and coverage in seeded simulations."""

import math

import numpy as np
import pytest
from scipy import stats

from seren_torchrl.analysis.statistics import (
    MIN_SEED_COUNT,
    MIN_TASK_COUNT,
    estimate,
    estimate_for_report,
    estimate_improvement,
    estimate_median,
    iqm,
    mean,
)

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "two_point": lambda rng, shape: 1.0 * (rng.random(shape) < 0.7),
    "bimodal": lambda rng, shape: (rng.random(shape) < 0.7) + 0.01 * rng.normal(size=shape),
}
POPULATION_SIZE, TRIAL_COUNT = 100_000, 300
# The nominal 5%, plus 2.4 standard errors of a rate over TRIAL_COUNT trials.
MAX_MISS_RATE = 0.08

parametrize_seed_count = pytest.mark.parametrize("seed_count", [3, 5, 10])
parametrize_distribution = pytest.mark.parametrize("distribution", DISTRIBUTIONS)


@pytest.fixture
def draw_scores(distribution):
    rng = np.random.default_rng(0)
    return lambda *shape: DISTRIBUTIONS[distribution](rng, shape)


def compute_miss_rate(estimates, true_value):
    """Return the fraction of `estimates` that have an interval and exclude `true_value` from it."""
    return np.mean([low > true_value or high < true_value for _, low, high in estimates])


def assert_intervals_cover(estimates, true_value):
    assert np.mean([low < high for _, low, high in estimates]) > 0.9
    assert compute_miss_rate(estimates, true_value) < MAX_MISS_RATE


@parametrize_seed_count
def test_estimate_of_mean_matches_t_interval(seed_count):
    scores = np.random.default_rng(0).normal(size=seed_count)
    expected = stats.t.interval(0.95, seed_count - 1, scores.mean(), stats.sem(scores))
    assert estimate(mean, [scores]) == pytest.approx((scores.mean(), *expected), abs=0.03 * np.ptp(expected))


@parametrize_seed_count
@pytest.mark.parametrize("distribution", ["normal"])
@pytest.mark.parametrize("statistic", [mean, iqm])
def test_estimate_covers_normal_scores(draw_scores, statistic, seed_count):
    assert_intervals_cover([estimate(statistic, [scores]) for scores in draw_scores(TRIAL_COUNT, seed_count)], 0)


def test_estimate_resamples_within_tasks():
    _, low, high = estimate(mean, [np.array([0.0, 1, 2]), np.array([1000.0, 1001, 1002])])
    assert 498 < low < 501 < high < 504


@pytest.mark.parametrize("scores", [[7.0], [0.0] * 3, [0.99] * 30, [0.99, float(np.float32(0.99))] * 15])
def test_equal_scores_have_no_interval(scores):
    samples = [np.array(scores)]
    for result in (estimate(mean, samples), estimate(iqm, samples), estimate_median(*samples)):
        assert result == pytest.approx((scores[0], math.nan, math.nan), nan_ok=True)


@parametrize_distribution
@pytest.mark.parametrize("seed_count", [3, 5, 10, MIN_SEED_COUNT])
@pytest.mark.parametrize("statistic", [mean, iqm])
def test_reported_interval_on_one_task_covers_or_is_omitted(draw_scores, statistic, seed_count):
    estimates = [estimate_for_report(statistic, [scores]) for scores in draw_scores(TRIAL_COUNT, seed_count)]
    assert compute_miss_rate(estimates, statistic(draw_scores(POPULATION_SIZE))) < MAX_MISS_RATE
    assert any(low < high for _, low, high in estimates) == (seed_count == MIN_SEED_COUNT)


@parametrize_distribution
@parametrize_seed_count
@pytest.mark.parametrize("statistic", [mean, iqm])
def test_reported_interval_over_tasks_covers(draw_scores, statistic, seed_count, monkeypatch):
    monkeypatch.setattr("seren_torchrl.analysis.statistics._RESAMPLE_COUNT", 200)
    scales = np.geomspace(1, 10, MIN_TASK_COUNT)[:, None]
    trials = scales * (1 + draw_scores(TRIAL_COUNT, MIN_TASK_COUNT, seed_count))
    true_value = statistic(*scales * (1 + draw_scores(MIN_TASK_COUNT, POPULATION_SIZE)))
    assert_intervals_cover([estimate_for_report(statistic, samples) for samples in trials], true_value)


@parametrize_distribution
@pytest.mark.parametrize("seed_count", [3, 5, 6, 10])
def test_median_interval_covers_or_is_omitted(draw_scores, seed_count):
    estimates = [estimate_median(scores) for scores in draw_scores(TRIAL_COUNT, seed_count)]
    assert compute_miss_rate(estimates, np.median(draw_scores(POPULATION_SIZE))) < MAX_MISS_RATE
    assert any(low < high for _, low, high in estimates) == (seed_count >= 6)


@parametrize_distribution
@parametrize_seed_count
@pytest.mark.parametrize("task_count", [1, 4])
@pytest.mark.parametrize(("offset", "baseline_scale"), [(0, 1), (1, 1), (-0.5, 0)])
def test_improvement_interval_covers(draw_scores, seed_count, task_count, offset, baseline_scale):
    """`baseline_scale=0` is a baseline with constant scores, for which the estimate has the largest variance."""
    differences = offset + draw_scores(POPULATION_SIZE) - baseline_scale * draw_scores(POPULATION_SIZE)
    trials = draw_scores(TRIAL_COUNT, task_count, 2, seed_count) * [[1], [baseline_scale]] + [[offset], [0]]
    true_value = np.mean(differences > 0) + np.mean(differences == 0) / 2
    assert_intervals_cover([estimate_improvement(score_pairs) for score_pairs in trials], true_value)


def test_improvement_interval_counts_disjoint_pairs():
    scores, baseline_scores = np.arange(10, 13), np.arange(5)
    assert estimate_improvement([(scores, baseline_scores)]) == pytest.approx((1, 0.025 ** (1 / 3), 1))
    assert estimate_improvement([(baseline_scores, scores)] * 2) == pytest.approx((0, 0, 1 - 0.025 ** (1 / 6)))


def test_improvement_interval_is_wide_if_all_scores_tie():
    expected = stats.binomtest(2, 4).proportion_ci()
    assert estimate_improvement([(np.ones(4), np.ones(4))]) == pytest.approx((0.5, *expected))
