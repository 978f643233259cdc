import math

import numpy as np
import pytest

from seren_torchrl import SetupError
from seren_torchrl.analysis.runs import find_runs

RESAVED_FORMS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "no last newline": lambda text: text.replace("\n", "\r\n").strip().encode(),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.split()).encode(),
    "empty cells": lambda text: (text.replace("\n", ",,\n") + ",,,,\n\n").encode(),
    "exponents": lambda text: text.replace("200", "2.00E+02").encode(),
    "sorted": lambda text: "".join(f"{text.split()[i]}\n" for i in (0, 2, 1)).encode(),
}


@pytest.mark.parametrize("form", RESAVED_FORMS)
def test_spreadsheet_copy_equals_original(write_run, form):
    path = write_run([0.5, -1.25], finished=False)
    [original] = find_runs([path])
    (path / "metrics.csv").write_bytes(RESAVED_FORMS[form]((path / "metrics.csv").read_text()))
    (path / "config.yaml").write_bytes(RESAVED_FORMS["bom and crlf"]((path / "config.yaml").read_text()))
    [saved] = find_runs([path])
    np.testing.assert_equal(saved.metrics, original.metrics)
    assert (saved.settings, saved.metrics["eval_return"].tolist()) == (original.settings, [0.5, -1.25])


def test_truncated_metrics_give_no_wrong_number(write_run):
    path = write_run([5, 1234], finished=False)
    text, [complete] = (path / "metrics.csv").read_text(), find_runs([path])
    for length in range(len(text)):
        (path / "metrics.csv").write_text(text[:length])
        [run] = find_runs([path])
        assert len(run.metrics["frames"]) >= text[:length].count("\n") - 1
        for name, column in run.metrics.items():
            assert all(math.isnan(x) or x == y for x, y in zip(column, complete.metrics[name], strict=False))


def test_run_without_metrics_is_unfinished(write_run):
    path = write_run()
    (path / "metrics.csv").unlink()
    (path / "summary.json").write_text('{"frames": 2')
    [run] = find_runs([path])
    assert (run.finished, run.evaluated_frames, math.isnan(run.get_final_value("eval_return"))) == (False, 0, True)


def test_find_runs_returns_no_duplicates(write_run, sweep):
    paths = [write_run(directory="a/b"), write_run(directory="c")]
    (sweep / "config.yaml").write_text("frames: 200")
    (sweep / "c" / "loop").symlink_to(sweep)
    assert [run.path for run in find_runs([sweep, paths[0]])] == paths


def test_settings_are_not_interpolated(write_run):
    [run] = find_runs([write_run(env="no_such_module:${oc.env:HOME}")])
    assert run.settings["env"] == "no_such_module:${oc.env:HOME}"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("config.yaml", "format_version: 99", "format_version is 99"),
        ("config.yaml", "env: !!python/name:math.pi", "constructor"),
        ("config.yaml", "&a {a: *a}", "recursion"),
        ("config.yaml", "{env: A, method: base, frames: 1}", "no valid seed"),
        ("summary.json", '{"format_version": 99}', "format_version is 99"),
        ("summary.json", "[]", "not a JSON object"),
        ("metrics.csv", "step,score\n1,2\n", "frames and eval_return"),
        ("metrics.csv", 'frames,eval_return\n"1,000",0.5\n', "'1,000' is not a number"),
    ],
)
def test_error_names_invalid_file(write_run, name, text, message):
    path = write_run()
    (path / name).write_text(text)
    with pytest.raises(SetupError, match=f"{name}: .*{message}"):
        find_runs([path])
