import math

import numpy as np
import pytest

from seren_torchrl import SetupError
from seren_torchrl.analysis.groups import group_runs
from seren_torchrl.analysis.report import write_report
from seren_torchrl.analysis.runs import find_runs
from seren_torchrl.analysis.targets import make_target_tables


@pytest.fixture
def groups(write_run, sweep):
    for seed, returns in enumerate([(9, 9, 9), (0, 5, 2), (0, 1, 3)]):
        write_run(returns, seed=seed)
    write_run([9], seed=3, finished=False)
    for seed, returns in enumerate([(0, 0, 2), (0, 0, 4)]):
        write_run(returns, seed=seed, method="base")
    return group_runs(find_runs([sweep]))


def test_run_that_misses_target_counts_as_slowest(groups):
    frames, seconds = make_target_tables(groups, 5, "base")
    np.testing.assert_equal(
        [row[1:] for row in frames.rows],
        [["seren", 5, "1 of 3", "2 of 3", 200, math.nan], ["base", 5, "0 of 2", "0 of 2", math.nan, math.nan]],
    )
    assert seconds.rows[0][3] == 20


def test_baseline_target_is_mean_final_return(groups):
    assert make_target_tables(groups, "baseline", "base")[0].rows[0][2:] == [3, "2 of 3", "3 of 3", 200, 300]


@pytest.mark.parametrize(("target", "message"), [("ninety", "ninety"), ("nan", "nan"), ("baseline", "base")])
def test_invalid_target_is_rejected(write_run, tmp_path, target, message):
    with pytest.raises(SetupError, match=message):
        write_report(write_run(), out=tmp_path / "report", target=target)
    assert not (tmp_path / "report").exists()


def test_target_tolerates_rounding_in_metrics(write_run):
    run_directory = write_run([0, 0.99], method="base")
    (run_directory / "summary.json").write_text('{"eval_return": 0.990000003}')
    assert make_target_tables(group_runs(find_runs([run_directory])), "baseline", "base")[0].rows[0][4:6] == [
        "1 of 1",
        200,
    ]
