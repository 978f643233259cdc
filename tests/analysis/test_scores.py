import numpy as np
import pytest

from seren_torchrl.analysis.atari import GAMES, PUBLISHED
from seren_torchrl.analysis.atari_tables import AtariScores
from seren_torchrl.analysis.curves import compute_curve
from seren_torchrl.analysis.groups import group_runs
from seren_torchrl.analysis.runs import find_runs
from seren_torchrl.analysis.scores import make_final_score_table, make_improvement_table


@pytest.fixture
def write_final_scores(write_run, sweep):
    """Writes a run per score, each with a higher earlier evaluation, and returns all groups written so far."""

    def write(scores, **settings):
        for seed, score in enumerate(scores):
            write_run([1e6, score], seed=seed, **settings)
        return group_runs(find_runs([sweep]))

    return write


def test_final_scores_use_last_evaluation_of_finished_runs(write_final_scores, write_run):
    write_run([1e6], finished=False, seed=5)
    [[_, _, seed_count, iqm, mean, median, *other_cells]] = make_final_score_table(
        write_final_scores([0, 6, 2, 1, 91])
    ).rows
    assert (seed_count, iqm.value, mean.value, median.value) == (5, 3, 20, 2)
    assert other_cells == [0, 91, 0.5, "0; 1.00; 2.00; 6.00; 91.0"]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([7], [False, False, False]),
        (range(5), [False, False, False]),
        (range(6), [False, False, True]),
        (range(30), [True, True, True]),
        ([0.99] * 30, [False, False, False]),
    ],
)
def test_final_scores_have_intervals_only_with_enough_distinct_scores(write_final_scores, scores, expected):
    estimates = make_final_score_table(write_final_scores(scores)).rows[0][3:6]
    assert [low < value < high for value, low, high in estimates] == expected
    assert [not np.isnan(low) for _, low, _ in estimates] == expected


@pytest.mark.parametrize(("game_count", "has_interval"), [(19, False), (20, True)])
def test_atari_mean_and_iqm_have_intervals_only_with_enough_games(write_run, sweep, game_count, has_interval):
    for game in GAMES[:game_count]:
        for seed, column in enumerate(("random", "drq", "human")):
            write_run([PUBLISHED[column][game]], env=f"ALE/{game}-v5", seed=seed)
    _, _, *estimates = AtariScores(group_runs(find_runs([sweep]))).make_summary_table().rows[0]
    assert [low < value < high for value, low, high in estimates] == [has_interval, False, has_interval]


def test_improvement_by_task_and_over_tasks(write_final_scores):
    write_final_scores([1, 3], env="A")
    write_final_scores([0, 1], env="A", method="base")
    write_final_scores([0, 5], env="B")
    rows = make_improvement_table(write_final_scores([1, 2, 6], env="B", method="base"), "base").rows
    assert [row[:3] for row in rows] == [[task, "seren", "base"] for task in ("Mean of 2 tasks", "A", "B")]
    assert [row[3].value for row in rows] == pytest.approx([(7 / 8 + 1 / 3) / 2, 7 / 8, 1 / 3])
    assert all(row[3].low < 0.5 < row[3].high for row in rows)


def test_improvement_uses_baseline_with_matching_settings(write_final_scores):
    for frames, score, baseline_score in ((200, 2, 1), (400, 3, 4)):
        write_final_scores([score], frames=frames)
        groups = write_final_scores([baseline_score], frames=frames, method="base")
    rows = make_improvement_table(groups, "base").rows
    assert [(row[2], row[3].value) for row in rows] == [("base, frames=200", 1), ("base, frames=400", 0)]


def test_curve_excludes_unfinished_run_after_its_last_evaluation(write_run):
    runs = find_runs([write_run([0, 2, 8]), write_run([2, 6], finished=False), write_run([], finished=False)])
    curve = compute_curve(runs, "frames", "eval_return")
    np.testing.assert_equal(list(curve), [[100, 200, 300], [1, 4, 8], [0, 2, 8], [2, 6, 8], [2, 2, 1]])


def test_early_stopped_run_keeps_only_its_return_and_is_noted_in_captions(write_run):
    settings = {"env": "ALE/Boxing-v5", "frames": 100_000, "eval": {"stop_at": 4}}
    runs = find_runs([write_run([4], **settings), write_run([0, 6], seed=1, **settings)])
    assert compute_curve(runs, "frames", "eval_return").mean.tolist() == [2, 5]
    assert compute_curve(runs, "frames", "switch_rate").mean.tolist() == [1, 0.5]
    assert "100 or 200 frames" in AtariScores(group_runs(runs)).describe_scale()
    assert "eval.stop_at ended some runs early" in make_final_score_table(group_runs(runs)).caption


def test_curve_interpolates_runs_to_common_times(write_run):
    fast_run, slow_run = write_run([0, 4]), write_run()
    (slow_run / "metrics.csv").write_text("frames,eval_return,seconds\n100,0,15\n200,6,30\n")
    runs = find_runs([fast_run, slow_run])
    x, mean, *_ = compute_curve(runs, "seconds", "eval_return")
    assert (x.tolist(), mean.tolist()) == ([15, 20, 30], [(2 + 0) / 2, (4 + 2) / 2, (4 + 6) / 2])
    assert compute_curve(runs[1:], "frames", "uncertainty") is None


def test_atari_scores_compare_methods_on_same_games(write_final_scores):
    # Normalized: 0 and 0.5, 1 and 10, and for the baseline 1.
    write_final_scores([0.1, 6.1], env="ALE/Boxing-v5")
    write_final_scores([29.6, 296], env="ALE/Freeway-v5")
    write_final_scores([5], env="CartPole-v1")
    atari = AtariScores(write_final_scores([12.1], env="ALE/Boxing-v5", method="base"))
    scores = {
        (games, method): [estimate.value for estimate in estimates]
        for games, method, *estimates in atari.make_summary_table().rows
    }
    assert scores["2 games", "seren"] == pytest.approx([2.875, 2.875, 0.75])
    assert ("2 games", "base") not in scores
    assert [scores["1 game (Boxing)", method][0] for method in ("seren", "base")] == pytest.approx([0.25, 1])
    np.testing.assert_allclose([row[1:3] for row in atari.make_game_table().rows], [[0.25, 1], [5.5, np.nan]])
    assert "The runs here had 200 frames" in atari.describe_scale()
