import itertools
import json

import pytest
import yaml


@pytest.fixture
def sweep(tmp_path):
    return tmp_path / "sweep"


@pytest.fixture
def write_run(sweep):
    """Return a function that writes a run directory of format 2 under ``sweep``.

    The run has one evaluation every 100 frames and every 10 seconds.
    """
    run_indices = itertools.count()

    def write_files(returns=(0, 1), finished=True, directory=None, **settings):
        path = sweep / (directory or f"run{next(run_indices)}")
        path.mkdir(parents=True)
        config = {"format_version": 2, "env": "Toy-v0", "method": "seren", "seed": 0, "frames": 200, "out": str(path)}
        (path / "config.yaml").write_text(yaml.safe_dump(config | settings))
        rows = [f"{100 * i},{value},{1 / i},{10 * i},0.25,0.125\n" for i, value in enumerate(returns, 1)]
        (path / "metrics.csv").write_text("frames,eval_return,switch_rate,seconds,uncertainty,cost\n" + "".join(rows))
        if finished:
            (path / "summary.json").write_text(json.dumps({"format_version": 2, "eval_return": returns[-1]}))
        return path

    return write_files
