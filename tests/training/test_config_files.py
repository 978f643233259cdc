"""``config=RUN/config.yaml`` repeats, continues or varies a run, and edits to a run's own file are detected."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

from seren_torchrl import SetupError, load_agent, train
from seren_torchrl.analysis.groups import group_runs
from seren_torchrl.analysis.runs import find_runs
from seren_torchrl.cli.main import main
from seren_torchrl.config.nested import merge_nested
from seren_torchrl.config.record import read_record
from seren_torchrl.training.run_settings import RunRequest

STORED = Path(__file__).parent / "stored"
COMMON_ARGUMENTS = ["frames=1", "progress=false", "eval.episodes=1", "eval.max_steps=2", "exploiter.hidden=[8]"]


def run_train(out, *arguments):
    """Run ``seren train``, and return the values that it recorded."""
    assert main(["train", *arguments, f"out={out}"]) == 0
    return read_record(out / "config.yaml").values


def edit_config(source, destination, changes):
    destination.write_text(yaml.safe_dump(merge_nested(yaml.safe_load(source.read_text()), changes)))
    return destination


@pytest.fixture(scope="module")
def source_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("source")
    run_train(out, "env=CartPole-v1", *COMMON_ARGUMENTS, "explorer.lr=0.5")
    return out


@pytest.fixture
def run_copy(source_run, tmp_path):
    return shutil.copytree(source_run, tmp_path / "copy")


def test_config_stores_overrides_beside_resolved_values(source_run):
    contents = yaml.safe_load((source_run / "config.yaml").read_text())
    assert (contents["gate"], contents["seed"], contents["explorer"]["lr"]) == ("value_gap", 0, 0.5)
    assert contents["overrides"] == {
        "env": "CartPole-v1",
        "frames": 1,
        "progress": False,
        "eval": {"episodes": 1, "max_steps": 2},
        "exploiter": {"hidden": [8]},
        "explorer": {"lr": 0.5},
    }


@pytest.mark.parametrize(
    ("change", "keeps_explorer"),
    [
        ("method=base", False),
        ("method=paper", True),
        ("gate=none", False),
        ("env=Pendulum-v1", True),
        ("recipe=pixels", True),
        ("uncertainty=dynamics", True),
        ("uncertainty=rnd exploiter.members=1", True),
    ],
)
@pytest.mark.parametrize("as_edit", [False, True])
def test_changed_choice_equals_run_from_scratch(change, keeps_explorer, as_edit, source_run, tmp_path):
    path, arguments = source_run / "config.yaml", change.split()
    explorer_arguments = ["explorer.lr=0.5"] if keeps_explorer else []
    expected = run_train(tmp_path / "expected", "env=CartPole-v1", *COMMON_ARGUMENTS, *explorer_arguments, *arguments)
    if as_edit:
        path = edit_config(path, tmp_path / "edited.yaml", OmegaConf.to_container(OmegaConf.from_dotlist(arguments)))
    assert run_train(tmp_path / "actual", f"config={path}", *([] if as_edit else arguments)) == expected
    actual_record, expected_record = (read_record(tmp_path / name / "config.yaml") for name in ("actual", "expected"))
    assert actual_record.overrides == expected_record.overrides


def test_edited_value_becomes_an_override_that_survives_a_method_change(source_run, tmp_path):
    path = edit_config(source_run / "config.yaml", tmp_path / "edited.yaml", {"exploiter": {"lr": 0.25}})
    run_train(tmp_path / "first", f"config={path}")
    values = run_train(tmp_path / "second", f"config={tmp_path / 'first/config.yaml'}", "method=base")
    assert (values["gate"], values["exploiter"]["lr"], values["exploiter"]["members"]) == ("none", 0.25, 1)


def test_overrides_section_can_be_edited_and_deleted_value_returns_to_preset(source_run, tmp_path):
    path = edit_config(source_run / "config.yaml", tmp_path / "edited.yaml", {"overrides": {"gate": "learned"}})
    contents = yaml.safe_load(path.read_text())
    del contents["exploiter"]["hidden"]
    path.write_text(yaml.safe_dump(contents))
    values = run_train(tmp_path / "run", f"config={path}")
    assert (values["gate"], values["exploiter"]["hidden"]) == ("learned", [64, 64])


def test_new_method_replaces_inherited_gate_but_not_inherited_learner(tmp_path):
    run_train(tmp_path / "first", "env=Pendulum-v1", "gate=stochastic", "learner=td3", *COMMON_ARGUMENTS)
    values = run_train(tmp_path / "second", f"config={tmp_path / 'first/config.yaml'}", "method=base")
    assert (values["gate"], values["learner"]) == ("none", "td3")


@pytest.mark.parametrize(
    "arguments",
    [
        "method=base gate=none",
        "method=random_switch gate=random",
        "method=intrinsic bonus=2",
        "method=rnd uncertainty=rnd",
    ],
)
@pytest.mark.parametrize("as_edit", [False, True])
def test_new_method_drops_components_of_stored_method(arguments, as_edit, source_run, tmp_path):
    run_train(tmp_path / "first", "env=CartPole-v1", *COMMON_ARGUMENTS, *arguments.split())
    path = tmp_path / "first/config.yaml"
    if as_edit:
        path = edit_config(path, tmp_path / "edited.yaml", {"method": "seren"})
    values = run_train(tmp_path / "second", f"config={path}", "explorer.lr=0.5", *([] if as_edit else ["method=seren"]))
    assert values == read_record(source_run / "config.yaml").values


def test_explicit_inapplicable_setting_is_rejected(source_run, tmp_path):
    with pytest.raises(SetupError, match=r"explorer\.lr"):
        train(config=source_run / "config.yaml", method="base", explorer={"lr": 0.1}, out=tmp_path)


def test_env_kwargs_are_inherited_until_cleared(tmp_path):
    run_train(tmp_path / "a", "env=DeepSea-v0", "env_kwargs.size=4", "env_kwargs.mapping_seed=7", *COMMON_ARGUMENTS)
    config = f"config={tmp_path / 'a/config.yaml'}"
    values = run_train(tmp_path / "b", config, "env_kwargs.size=5")
    assert values["env_kwargs"] == {"size": 5, "mapping_seed": 7}
    assert run_train(tmp_path / "c", config, "env=CartPole-v1", "env_kwargs={}")["env_kwargs"] == {}


def test_stored_values_survive_changed_presets(run_copy, tmp_path, change_presets):
    config, stored_values = f"config={run_copy / 'config.yaml'}", read_record(run_copy / "config.yaml").values
    change_presets({"exploiter": {"gamma": 0.5}, "eval": {"interval": 7}})
    assert run_train(tmp_path / "repeat", config) == stored_values
    assert run_train(tmp_path / "seed", config, "seed=1") == stored_values | {"seed": 1}
    assert run_train(run_copy, config, "frames=2") == stored_values | {"frames": 2}
    original_command = ["env=CartPole-v1", *COMMON_ARGUMENTS, "explorer.lr=0.5"]
    assert run_train(run_copy, *original_command, "frames=3")["exploiter"] == stored_values["exploiter"]
    assert run_train(tmp_path / "variant", config, "method=base")["exploiter"]["gamma"] == 0.5
    with pytest.raises(SetupError, match=r"exploiter\.gamma: 0\.99 -> 0\.5"):
        train(config=run_copy / "config.yaml", exploiter={"gamma": 0.5}, out=run_copy)


def test_report_separates_runs_of_different_presets(run_copy, tmp_path, change_presets):
    change_presets({"exploiter": {"gamma": 0.5}})
    run_train(tmp_path / "new", "env=CartPole-v1", *COMMON_ARGUMENTS, "explorer.lr=0.5", "seed=1")
    labels = [str(group.method) for group in group_runs(find_runs([tmp_path]))]
    assert labels == ["seren, exploiter.gamma=0.5", "seren, exploiter.gamma=0.99"]


def test_final_frames_follow_changed_frames(tmp_path, change_presets):
    change_presets({"eval": {"final_frames": 1000}})
    assert run_train(tmp_path, "env=CartPole-v1", *COMMON_ARGUMENTS, "frames=4")["eval"]["final_frames"] == 5
    assert run_train(tmp_path, f"config={tmp_path / 'config.yaml'}", "frames=8")["eval"]["final_frames"] == 10


def test_auto_keeps_stored_value_on_resume(tmp_path):
    run_train(tmp_path, "env=CartPole-v1", *COMMON_ARGUMENTS, "rewards=stored", "precision=bfloat16")
    values = run_train(tmp_path, "env=CartPole-v1", *COMMON_ARGUMENTS, "frames=2", "rewards=auto", "precision=auto")
    assert (values["rewards"], values["precision"]) == ("stored", "bfloat16")


@pytest.mark.parametrize("changes", [{"seed": 5}, {"method": "base"}, {"exploiter": {"gamma": 0.5}}])
@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_edit_in_run_directory_is_detected_by_every_reader(changes, has_checkpoints, run_copy, capsys):
    path = edit_config(run_copy / "config.yaml", run_copy / "config.yaml", changes)
    if not has_checkpoints:
        shutil.rmtree(run_copy / "checkpoints")
    for command in (
        ["train", f"config={path}", f"out={run_copy}", "frames=2"],
        ["train", f"config={path}", f"out={run_copy}"],
        *([name, str(run_copy)] for name in ("eval", "export", "report")),
    ):
        assert main(command) == 2
        message = capsys.readouterr().err
        assert "was edited" in message and next(iter(changes)) in message


def test_config_of_another_run_is_detected(run_copy, tmp_path):
    run_train(tmp_path / "other", f"config={run_copy / 'config.yaml'}", "seed=1")
    shutil.copy(tmp_path / "other/config.yaml", run_copy)
    with pytest.raises(SetupError, match="seed: 0 -> 1"):
        load_agent(run_copy)


def test_run_without_format_version_is_rejected(tmp_path):
    path = shutil.copytree(STORED / "format2/pendulum", tmp_path / "run") / "config.yaml"
    path.write_text(path.read_text().replace("format_version: 2\n", ""))
    with pytest.raises(SetupError, match="no format_version"):
        load_agent(path.parent)


def test_edited_frames_extend_run(run_copy):
    path = edit_config(run_copy / "config.yaml", run_copy / "config.yaml", {"frames": 3})
    assert [run.frames for run in find_runs([run_copy])] == [1]
    assert train(config=path, out=run_copy)["frames"] == 3


RESAVED_FORMS = {
    "utf-16 and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "sorted flow style": lambda text: yaml.safe_dump(yaml.safe_load(text), default_flow_style=True).encode(),
    "json": lambda text: json.dumps(yaml.safe_load(text)).encode(),
    "respelled numbers": lambda text: text.replace(": 0.001\n", ": 1e-3\n").replace(".0\n", "\n").encode(),
}


@pytest.mark.parametrize("form", RESAVED_FORMS)
def test_resaved_file_is_not_an_edit(form, run_copy):
    path = run_copy / "config.yaml"
    expected = read_record(path)
    path.write_bytes(RESAVED_FORMS[form](path.read_text()))
    assert read_record(path) == expected
    assert train(config=path, out=run_copy, frames=2)["frames"] == 2


def test_finished_run_reports_that_it_trained_nothing(run_copy, capsys, caplog):
    stored_summary = json.loads((run_copy / "summary.json").read_text())
    summary = train(config=run_copy / "config.yaml", out=run_copy)
    assert summary == stored_summary | {"out": str(run_copy), "already_finished": True}
    assert "Trained nothing" in caplog.text
    run_train(run_copy, f"config={run_copy / 'config.yaml'}")
    assert "Trained nothing" in capsys.readouterr().out
    assert "already_finished" not in train(config=run_copy / "config.yaml", out=run_copy, frames=2)


@pytest.mark.parametrize("run_name", ["format1/cart_pole", "format2/pendulum"])
def test_method_change_on_old_format_drops_derived_values(run_name, tmp_path):
    stored = read_record(STORED / run_name / "config.yaml").values
    values = run_train(tmp_path, f"config={STORED / run_name / 'config.yaml'}", "method=base", "frames=1")
    assert (values["gate"], values["exploiter"]["mask_probability"]) == ("none", 0)
    assert values["exploiter"]["hidden"] == stored["exploiter"]["hidden"]


def test_old_format_rejects_changes_that_it_cannot_resolve(tmp_path):
    source = STORED / "format2/pendulum/config.yaml"
    with pytest.raises(SetupError, match="Pass recipe="):
        train("CartPole-v1", config=source, out=tmp_path / "run")
    with pytest.raises(SetupError, match="resolved for recipe=continuous method=seren"):
        train(config=edit_config(source, tmp_path / "edited.yaml", {"method": "base"}), out=tmp_path / "run")
    run_directory = shutil.copytree(source.parent, tmp_path / "copy")
    edit_config(source, run_directory / "config.yaml", {"seed": 5})
    with pytest.raises(SetupError, match="seed: 0 -> 5"):
        load_agent(run_directory)


@pytest.mark.parametrize(
    "source", sorted(STORED.glob("format[12]/*/config.yaml")), ids=lambda path: "/".join(path.parts[-3:-1])
)
def test_unedited_copy_of_old_format_is_accepted(source, tmp_path):
    assert RunRequest.from_settings({"config": shutil.copy(source, tmp_path / "copy.yaml")}).repeats_base()
