import pytest

from seren_torchrl import make_env
from seren_torchrl.analysis.groups import find_missing_results, group_runs
from seren_torchrl.analysis.runs import find_runs
from seren_torchrl.config import presets
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.training.run_settings import RunRequest, resolve_run


@pytest.fixture
def find_groups(sweep):
    return lambda: [(str(group.task), str(group.method), len(group.runs)) for group in group_runs(find_runs([sweep]))]


@pytest.fixture
def write_resolved(write_run):
    """Return a function that writes the ``config.yaml`` that ``train`` would."""
    env_specs = {
        name: EnvSpec.from_env(make_env(name)) for name in ("CartPole-v1", "MiniGrid-Empty-5x5-v0", "Pendulum-v1")
    }

    def write_record(env, **settings):
        record = resolve_run(RunRequest({"env": env, **settings}), env_specs[env]).record
        (write_run() / "config.yaml").write_text(record.to_yaml())

    return write_record


def test_label_omits_derived_rewards_mode(write_resolved, find_groups):
    for method in ("seren", "base"):
        write_resolved("MiniGrid-Empty-5x5-v0", method=method)
    assert [group[1] for group in find_groups()] == ["seren", "base"]


def test_stop_at_splits_groups(write_run, find_groups):
    write_run()
    write_run(eval={"stop_at": None}, seed=1)
    write_run(eval={"stop_at": 1})
    assert find_groups() == [("Toy-v0", "seren", 2), ("Toy-v0", "seren, eval.stop_at=1", 1)]


def test_setting_absent_from_old_run_splits_groups_that_use_it(write_run, find_groups):
    for method, gate in (("seren", "stochastic"), ("base", "none")):
        write_run(recipe="mujoco", method=method, gate=gate)
        write_run(recipe="mujoco", method=method, gate=gate, seed=1, explorer={"task_weight": 1})
    assert [group[1:] for group in find_groups()] == [("seren", 1), ("seren, explorer.task_weight=0", 1), ("base", 2)]


def test_label_omits_derived_task_weight(write_run, find_groups):
    write_run(recipe="mujoco", exploiter={"members": 3}, explorer={"task_weight": 1})
    write_run(recipe="mujoco", exploiter={"members": 1}, explorer={"task_weight": 0})
    assert [group[1] for group in find_groups()] == ["seren", "seren, exploiter.members=1"]


def test_label_omits_preset_values(write_resolved, find_groups):
    runs = [("CartPole-v1", method) for method in presets.list_names("method")]
    runs += [("MiniGrid-Empty-5x5-v0", method) for method in presets.list_names("method")]
    runs += [("Pendulum-v1", method) for method in presets.list_names("method") if method != "bootstrapped"]
    for env, method in runs:
        write_resolved(env, method=method, frames=500 if env == "CartPole-v1" else 700)
    assert sorted(group[:2] for group in find_groups()) == runs


def test_label_has_overrides_but_no_derived_values(write_resolved, find_groups):
    for settings in ({}, {"gate": "learned"}, {"min_burst": 4}, {"beta": 0.5}, {"method": "base"}):
        write_resolved("CartPole-v1", **settings)
    write_resolved("Pendulum-v1")
    write_resolved("Pendulum-v1", uncertainty="rnd", exploiter={"members": 1})
    write_resolved("Pendulum-v1", method="base", exploiter={"hidden": [8, 8]})
    assert [method for _, method, _ in find_groups()] == [
        *("seren", "seren, beta=0.5", "seren, gate=learned", "seren, min_burst=4", "base"),
        *("seren", "seren, exploiter.members=1, uncertainty=rnd", "base, exploiter.hidden=[8,8]"),
    ]


def test_swept_values_are_labelled_in_numeric_order(write_run, find_groups):
    for size in (16, 4, 8):
        write_run(min_burst=size)
    assert [method for _, method, _ in find_groups()] == [f"seren, min_burst={size}" for size in (4, 8, 16)]


def test_unknown_method_is_labelled_by_name(write_run, find_groups):
    write_run(method="mine", bonus=1)
    write_run(bonus=0)
    assert [method for _, method, _ in find_groups()] == ["seren", "mine"]


def test_execution_settings_do_not_split_groups(write_run, find_groups):
    write_run(seed=0, device="cpu", threads=1, precision="float32", logger={"name": "csv"}, bonus=0, cost=None)
    write_run(
        seed=1, device="cuda", threads=4, precision="bfloat16", logger=None, bonus=0.0, added_later=1, cost="relative"
    )
    assert find_groups() == [("Toy-v0", "seren", 2)]


def test_precision_splits_when_one_seed_has_both(write_run, find_groups):
    write_run(precision="float32")
    write_run(precision="bfloat16")
    assert [method for _, method, _ in find_groups()] == ["seren, precision=bfloat16", "seren, precision=float32"]


def test_env_kwargs_split_tasks_except_for_seeds(write_run, find_groups):
    for size in (14, 8):
        for seed in (0, 1):
            write_run(seed=seed, env_kwargs={"size": size, "mapping_seed": seed, "noise": 0})
    assert find_groups() == [("Toy-v0, size=8", "seren", 2), ("Toy-v0, size=14", "seren", 2)]


def test_wrappers_split_tasks(write_run, find_groups):
    write_run(env_wrappers=[])
    write_run(seed=1)
    write_run(env_wrappers=["mine:Sparse"])
    assert [task for task, _, _ in find_groups()] == ["Toy-v0", "Toy-v0, env_wrappers=[mine:Sparse]"]


def test_missing_results_are_listed(write_run, sweep):
    for seed in (0, 1, 3):
        write_run(seed=seed)
    repeat = write_run([9], finished=False, seed=3, directory="again")
    write_run([5], finished=False, method="base", seed=0)
    write_run([0, float("nan")], method="base", seed=1)
    for seed in (42, 123):
        write_run(env="Other-v0", seed=seed)
    groups = group_runs(find_runs([sweep]))
    assert [group.scores.tolist() for group in groups] == [[1, 1], [1, 1, 1], []]
    assert list(find_missing_results(groups)) == [
        ("Toy-v0", "seren", "Missing seed 2."),
        ("Toy-v0", "seren", f"Seed 3 was run more than once. {repeat} is excluded."),
        ("Toy-v0", "base", "Missing seeds 2, 3."),
        ("Toy-v0", "base", "Seed 0 is unfinished, at 100 of 200 frames."),
        ("Toy-v0", "base", "Seed 1 has no finite final return, and is excluded from the scores."),
        ("Other-v0", "base", "No runs."),
    ]


def test_label_omits_default_even_if_it_is_rare(write_resolved, find_groups):
    for settings in ({"gate": "learned"}, {"beta": 0.1}, {"beta": 0.1, "gate": "learned"}):
        write_resolved("CartPole-v1", **settings)
    assert {method for _, method, _ in find_groups()} == {
        *("seren, gate=learned", "seren, beta=0.1", "seren, beta=0.1, gate=learned")
    }


def test_label_omits_override_that_equals_its_preset(write_resolved, find_groups):
    write_resolved("CartPole-v1", seed=1)
    for gate in ("value_gap", "learned"):
        write_resolved("CartPole-v1", gate=gate)
    assert [group[1:] for group in find_groups()] == [("seren", 2), ("seren, gate=learned", 1)]
