"""Combines a user's settings with those of a stored run: the file passed as ``config``, or the run in ``out``."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.config import presets
from seren_torchrl.config.migrations import find_matching_presets
from seren_torchrl.config.nested import Settings, filter_settings, flatten_settings, merge_nested
from seren_torchrl.config.parsing import parse_run_settings
from seren_torchrl.config.record import (
    ENV_SETTINGS,
    RunRecord,
    affects_learning,
    check_code_is_named,
    find_differences,
    format_differences,
    is_network_key,
    read_record,
    read_run_record,
)
from seren_torchrl.config.resolve import NO_COMPONENTS, UserComponents, resolve_config
from seren_torchrl.config.schema import Config
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.envs.suites.base import PREPROCESSING_VERSION
from seren_torchrl.training.fingerprint import find_fingerprint_conflicts
from seren_torchrl.training.serialization import serialize_networks

#: The value of ``env`` for an environment that is made in Python, until it can be described.
PYTHON_ENV = "<Python environment>"

_COMPONENT_SETTINGS = ("gate", "learner", "uncertainty", "bonus")
#: Settings that can open network connections, and are therefore never taken from a file passed as ``config``.
_NON_INHERITED_SETTINGS = ("logger", "collector_backend")
#: Maps a setting that may change when a run is repeated to the setting that is derived from it.
_DERIVED_KEYS = {"frames": "eval.final_frames", "device": "precision"}


@dataclass(frozen=True)
class RunRequest:
    """The settings of one call of ``train``, before they are resolved for an environment.

    Attributes:
        overrides: The settings passed to the call, and the values edited in the file passed as ``config``.
        inherited: The overrides stored in that file. Those that do not apply to this run are dropped.
        base: The contents of that file.
    """

    overrides: Settings
    inherited: Settings = field(default_factory=dict)
    base: RunRecord | None = None

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> RunRequest:
        """Parse ``settings``, whose ``"config"`` entry, if there is one, is the path of a run's ``config.yaml``."""
        overrides = {name: value for name, value in settings.items() if name != "config"}
        if settings.get("config") is None:
            return cls(overrides)
        base = _read_base_record(Path(settings["config"]).expanduser())
        base = replace(base, values=filter_settings(base.values, lambda key: key not in _NON_INHERITED_SETTINGS))
        values, stored_overrides = dict(flatten_settings(base.values)), dict(flatten_settings(base.overrides))
        named_keys = {*overrides, *dict(flatten_settings(overrides))}
        for stored in (base.values, base.overrides):  # Networks are checked once it is known which ones are used.
            check_code_is_named(filter_settings(stored, lambda key: not is_network_key(key)), named_keys)
        edited_keys = set(base.edited_keys or ())
        for key in edited_keys:
            if f"overrides.{key}" in edited_keys and stored_overrides[key] != values[key]:
                raise SetupError(f"{settings['config']} has conflicting edits of {key} and overrides.{key}.")
        edits = merge_nested(
            filter_settings(base.overrides, lambda key: f"overrides.{key}" in edited_keys),
            filter_settings(base.values, edited_keys.__contains__),
        )
        check_code_is_named(edits, named_keys)
        inherited = filter_settings(base.overrides, values.__contains__)  # A deleted setting returns to its preset.
        if overrides.get("env_kwargs") == {}:
            inherited.pop("env_kwargs", None)
        overrides = merge_nested(edits, overrides)
        if "env_kwargs" in overrides:  # Merged here, because resolve_config would replace a nested argument as a whole.
            overrides = merge_nested({"env_kwargs": inherited.get("env_kwargs", {})}, overrides)
        return cls(overrides, inherited, base)

    def find_changed_keys(self) -> set[str]:
        """Return the dotted keys of the settings that this request changes in ``base``."""
        if self.base is None:
            return set()
        requested = serialize_networks(self.overrides)
        differences = find_differences(self.base.values, merge_nested(self.base.values, requested))
        if requested.get("env_kwargs") == {} and self.base.values.get("env_kwargs"):
            differences["env_kwargs"] = self.base.values["env_kwargs"], {}
        edited_keys = {key.removeprefix("overrides.") for key in self.base.edited_keys or ()}
        return edited_keys | {key for key, (_, value) in differences.items() if value != PYTHON_ENV}

    def repeats_base(self) -> bool:
        """Return whether this request keeps all of ``base`` that affects learning, except perhaps the seed."""
        changes_learning = any(map(affects_learning, self.find_changed_keys() - {"seed"}))
        return self.base is not None and not self.base.has_deleted_keys and not changes_learning

    def get_preprocessing_version(self) -> int:
        return self.base.preprocessing_version if self.base and self.repeats_base() else PREPROCESSING_VERSION

    def parse_run_settings(self) -> Config:
        """Validate and return the settings that are needed before the environment exists."""
        # These are needed to create the environment, and may be defaults rather than overrides.
        stored: Settings = {
            name: self.base.values[name] for name in ("env", "seed") if self.base and name in self.base.values
        }
        return parse_run_settings(merge_nested(stored, self.inherited, self.overrides))


@dataclass(frozen=True)
class ResolvedRun:
    """A run's resolved settings.

    Attributes:
        config: What the agent and the trainer are built from.
        record: What is written to ``config.yaml``.
        changed_values: By dotted key, the values that differ from those of the environment and method alone.
    """

    config: Config
    record: RunRecord
    changed_values: dict[str, Any]
    env_spec: EnvSpec
    components: UserComponents

    def find_conflicts(self, stored: RunRecord) -> dict[str, tuple[Any, Any]]:
        """Return ``(stored, requested)`` by key, for the overrides in which this run differs from ``stored``.

        A difference in a key that neither run overrides comes from other presets or hardware, and is not a conflict.
        """
        overrides = (*flatten_settings(stored.overrides), *flatten_settings(self.record.overrides))
        chosen_keys = {"method", "recipe", "seed", *(key for key, value in overrides if value != "auto")}
        differences = self.find_differences(stored)
        conflicts = {
            key: pair for key, pair in differences.items() if key in chosen_keys or key.startswith(ENV_SETTINGS)
        }
        return conflicts or find_fingerprint_conflicts(stored.fingerprint, self.record.fingerprint)

    def find_differences(self, stored: RunRecord) -> dict[str, tuple[Any, Any]]:
        """Return ``(stored, requested)`` by key, for the settings that affect learning."""
        values = stored.values
        # Resolving drops the stored values that have no effect. It fails for a run that needs another environment.
        with suppress(SetupError):
            components = self.components if values.get("uncertainty") == "custom" else NO_COMPONENTS
            values = resolve_config(
                {}, self.env_spec, inherited=values | {"device": "cpu"}, components=components
            ).to_dict()
        return {
            key: pair for key, pair in find_differences(values, self.record.values).items() if affects_learning(key)
        }

    def resume(self, stored: RunRecord, run_directory: Path) -> ResolvedRun:
        """Return this run with the ``stored`` values of the run in ``run_directory``, which must be the same run."""
        overrides = dict(flatten_settings(self.record.overrides))
        overrides.setdefault("precision", "auto")
        if conflicts := {
            key: pair for key, pair in self.find_conflicts(stored).items() if overrides.get(key) != "auto"
        }:
            raise SetupError(
                f"{run_directory} holds a run with other settings ({format_differences(conflicts)}). "
                f"To continue that run, pass config={run_directory / 'config.yaml'}. "
                "Otherwise set out to another directory."
            )
        run = self.keep_stored_values(stored, affects_learning)
        fingerprint = stored.fingerprint or self.record.fingerprint
        record = replace(run.record, fingerprint=fingerprint, preprocessing_version=stored.preprocessing_version)
        return replace(run, record=record)

    def keep_stored_values(self, stored: RunRecord, predicate: Callable[[str], bool]) -> ResolvedRun:
        """Return this run with the values and the overrides of ``stored`` for the keys that satisfy ``predicate``."""

        def is_kept(key: str) -> bool:
            return predicate(key) and not is_network_key(key)  # The user has passed the same networks again.

        values = merge_nested(self.config.to_dict(), filter_settings(stored.values, is_kept))
        config = resolve_config({}, self.env_spec, inherited=values, components=self.components)
        used_keys = dict(flatten_settings(config.to_dict()))
        kept_overrides = filter_settings(stored.overrides, lambda key: is_kept(key) and key in used_keys)
        overrides = merge_nested(self.config.overrides, kept_overrides)
        # Restating a stored value must not change the run's label.
        stored_changes = dict(flatten_settings(stored.overrides)).keys() - set(stored.overrides_at_default)
        keys_at_default = [
            key
            for key, _ in flatten_settings(overrides)
            if (key not in stored_changes if predicate(key) else key in self.record.overrides_at_default)
        ]
        config = replace(config, overrides=overrides)
        return replace(self, config=config, record=_make_record(config, keys_at_default))


def resolve_run(request: RunRequest, env_spec: EnvSpec, components: UserComponents = NO_COMPONENTS) -> ResolvedRun:
    """Resolve ``request`` for an environment.

    A request that changes nothing that affects learning in its ``config`` file, except the seed, keeps that file's
    values. Any other request is resolved from the overrides and the current presets.
    """
    base, inherited = request.base, request.inherited
    requested_keys = {*request.overrides, *dict(flatten_settings(request.overrides))}
    if base and base.format_version < 3 and "recipe" not in requested_keys:
        inherited = inherited | _recover_recipe_override(request, base, env_spec)
    if base and "method" in request.find_changed_keys():
        # Otherwise method=base could inherit a gate, and method=seren could inherit gate=none.
        method_keys = _find_method_components(request, base, env_spec)
        inherited = filter_settings(inherited, lambda key: key not in method_keys)
    config = resolve_config(request.overrides, env_spec, inherited=inherited, components=components)
    values = config.to_dict()
    if base:
        check_code_is_named(filter_settings(values, is_network_key), requested_keys)

    default_values = {}
    with suppress(SetupError):  # The method alone may be invalid for this environment.
        default_values = resolve_config({"env": config.env, "method": config.method}, env_spec).to_dict()
    differences = find_differences(default_values, serialize_networks(values))
    changed_values = {key: value for key, value in flatten_settings(serialize_networks(values)) if key in differences}
    keys_at_default = [key for key, _ in flatten_settings(config.overrides) if key not in differences]
    record = _make_record(config, keys_at_default)
    run = ResolvedRun(config, record, changed_values, env_spec, components)
    if base is None or not request.repeats_base() or config.recipe != base.values.get("recipe"):
        return run
    changed_keys = request.find_changed_keys()
    changed_keys |= {derived_key for key, derived_key in _DERIVED_KEYS.items() if key in changed_keys}
    return run.keep_stored_values(base, lambda key: key not in changed_keys)


def _find_method_components(request: RunRequest, base: RunRecord, env_spec: EnvSpec) -> set[str]:
    """Return the component settings that the stored method or the requested method chooses."""
    # An edited file has the stored method in one of its two sections.
    methods = {settings.get("method") for settings in (request.overrides, base.values, base.overrides)}
    recipe = resolve_config({}, env_spec).recipe
    keys: set[str] = set()
    for method in methods.intersection(presets.list_names("method")):
        _, *method_layers = presets.get_layers(str(recipe), str(method), discrete=env_spec.discrete)
        keys.update(*method_layers)
    return keys.intersection(_COMPONENT_SETTINGS)


def _read_base_record(path: Path) -> RunRecord:
    record = read_record(path)
    if not record.format_version:
        raise SetupError(f"{path} has no format_version, so it is not a run's config.yaml.")
    if record.format_version >= 3:
        if record.edited_keys is None:
            raise SetupError(
                f"{path} has no checksums, so its edited values cannot be distinguished from the resolved ones."
            )
    elif path.name == "config.yaml" and any(path.with_name(name).exists() for name in ("summary.json", "checkpoints")):
        read_run_record(path.parent)
    elif names := find_matching_presets(record.values, record.format_version):
        raise SetupError(
            f"The values in {path} were resolved for {names}, and format {record.format_version} does not record "
            "edits. Pass the unedited file as config=, and the new method or recipe as an argument."
        )
    return record


def _recover_recipe_override(request: RunRequest, base: RunRecord, env_spec: EnvSpec) -> Settings:
    """Return ``recipe`` as an override if the user chose it, which formats 1 and 2 do not record."""
    stored_recipe, default_recipe = base.values.get("recipe"), resolve_config({}, env_spec).recipe
    if stored_recipe == default_recipe:
        return {}
    requested = merge_nested(base.values, request.overrides)
    if any(key.startswith(ENV_SETTINGS) for key in find_differences(base.values, requested)):
        raise SetupError(
            f"The stored run has recipe={stored_recipe}, and format {base.format_version} does not record whether it "
            f"was chosen. The new environment's default is recipe={default_recipe}. Pass recipe= to choose."
        )
    return {"recipe": stored_recipe}


def _make_record(config: Config, overrides_at_default: list[str]) -> RunRecord:
    values, overrides = (
        serialize_networks(filter_settings(settings, lambda key: key != "out"))  # The run directory may be moved.
        for settings in (config.to_dict(), config.overrides)
    )
    return RunRecord(values, overrides, [key for key in overrides_at_default if key != "out"])
