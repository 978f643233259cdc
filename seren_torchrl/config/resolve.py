"""Resolution of the user's overrides to a complete, validated configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from types import MappingProxyType
from typing import Any

import torch
from tensordict.nn import TensorDictModuleBase
from torchrl.data import ReplayBuffer

from seren_torchrl._utils.errors import InapplicableSettingError, SetupError, make_unknown_name_error
from seren_torchrl.config import presets, registry
from seren_torchrl.config.applicability import find_unused_settings
from seren_torchrl.config.nested import filter_settings, flatten_settings
from seren_torchrl.config.parsing import merge_settings, parse_dataclass, parse_run_settings
from seren_torchrl.config.schema import COMPONENT_GROUPS, Config
from seren_torchrl.data.linked import LinkedStorage
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.uncertainty.adapters import adapt_source
from seren_torchrl.uncertainty.base import CriticSource, SourceBuilder, SourceConfig

#: The limit of ``members × batch_size × sum(hidden)``: 2 GB of float32 activations per forward pass.
MAX_ACTIVATIONS = 2**29
#: The limit of ``batch_size × n_steps``.
MAX_SAMPLED_STEPS = 2**22


@dataclass(frozen=True)
class UserComponents:
    """The objects that a user supplies in place of built-in components. :func:`make_agent` describes them."""

    source: Any = None
    exploiter_policy: TensorDictModuleBase | None = None
    explorer_policy: TensorDictModuleBase | None = None
    buffer: ReplayBuffer | None = None


NO_COMPONENTS = UserComponents()


def resolve_config(
    overrides: Mapping[str, Any],
    env_spec: EnvSpec,
    *,
    inherited: Mapping[str, Any] = MappingProxyType({}),
    components: UserComponents = NO_COMPONENTS,
) -> Config:
    """Layer the defaults, the recipe, the method, ``inherited`` and ``overrides``, and derive the remaining settings.

    Args:
        overrides: The user's settings, with groups as mappings. One that has no effect in this run raises
            ``InapplicableSettingError``, unless it belongs to the run's schema and has its default value.
        env_spec: The environment, which selects the default recipe and learner.
        inherited: Settings that were given for other runs too. One that has no effect in this run is dropped.
        components: The user's own components.
    """
    overrides = merge_settings(overrides, {} if components.source is None else {"uncertainty": "custom"})
    user_settings = merge_settings(inherited, overrides)
    preset_selection = parse_run_settings(user_settings)
    recipe = preset_selection.recipe or _select_recipe(env_spec)
    preset_layers = presets.get_layers(recipe, preset_selection.method, discrete=env_spec.discrete)
    settings = merge_settings(*preset_layers, user_settings, {"recipe": recipe})
    if components.buffer is not None and not isinstance(components.buffer.storage, LinkedStorage):
        settings["exploiter"] = settings.get("exploiter", {}) | {"n_steps": 1} | user_settings.get("exploiter", {})
    config = parse_run_settings(settings)
    config = replace(config, learner=config.learner or ("dqn" if env_spec.discrete else "sac"))

    source_builder, source_has_critics = _describe_source(config, env_spec, components.source)
    classes = _select_config_classes(config, env_spec, components, source_builder)
    config, absent_reasons = _parse_groups(config, classes, settings, overrides)
    has_critics = source_has_critics or (config.exploiter is not None and config.exploiter.get_member_count() > 1)
    if config.gate != "none" and config.cost is None:
        config = replace(config, cost="relative" if has_critics else "target_rate")
    _validate_combination(config, components, source_builder, has_critics)

    unused_reasons = find_unused_settings(
        config,
        env_spec,
        has_critics=has_critics,
        has_user_buffer=components.buffer is not None,
        supports_augmentation=source_builder is None or source_builder.supports_augmentation,
    )
    for group in (group for group, config_class in classes.items() if config_class is not None):
        unused_reasons |= {
            f"{group}.{key}": reason for key, reason in getattr(config, group).find_unused_settings().items()
        }
    defaults = replace(Config(), **{group: config_class() for group, config_class in classes.items() if config_class})
    changed_reasons = {
        name: reason
        for name, reason in unused_reasons.items()
        if _get_value(config, name) != _get_value(defaults, name)
    }
    _reject_overrides(overrides, absent_reasons | changed_reasons)
    for name in changed_reasons:
        config = _replace_value(config, name, _get_value(defaults, name))
    config = replace(
        config, overrides=filter_settings(user_settings, lambda name: name not in absent_reasons | unused_reasons)
    )
    return _derive_runtime_settings(config)


def _select_recipe(env_spec: EnvSpec) -> str:
    if env_spec.image_keys and env_spec.suite != "atari":
        return "pixels"
    if env_spec.suite in presets.list_names("recipe"):
        return str(env_spec.suite)
    return "discrete" if env_spec.discrete else "continuous"


def _describe_source(config: Config, env_spec: EnvSpec, user_source: Any) -> tuple[SourceBuilder | None, bool]:
    """Return the builder of the run's source, if it has one, and whether the source exposes critics."""
    if config.gate == "none" and not config.bonus:
        return None, False
    if config.uncertainty != "custom":
        return registry.find_builder("uncertainty", config.uncertainty), False
    if user_source is None:
        raise SetupError("uncertainty=custom needs a source of your own. In Python, pass it as uncertainty=.")
    networks = NetworkFactory(env_spec.observation_specs, env_spec.action_spec, env_spec.action_key)
    source = adapt_source(user_source, networks)
    config_class = None if source.make_loss() is None else SourceConfig
    return SourceBuilder(lambda: source, config_class, source.supports_augmentation), isinstance(source, CriticSource)


def _select_config_classes(
    config: Config, env_spec: EnvSpec, components: UserComponents, source_builder: SourceBuilder | None
) -> dict[str, type | None]:
    """Return the dataclass of each component group, or None for a group that the run does not use."""
    algorithm = registry.find_builder("learner", str(config.learner))
    if algorithm.discrete not in (None, env_spec.discrete):
        expected = "discrete" if algorithm.discrete else "continuous"
        raise SetupError(f"learner={config.learner} needs {expected} actions, and this environment's are not.")
    gate = None if config.gate == "none" else registry.find_builder("gate", config.gate)
    trains_explorer = gate is not None and (components.explorer_policy is None or gate.reads_explorer_critic)
    if trains_explorer and algorithm.explorer_config is None:
        raise SetupError(f"learner={config.learner} defines no Explorer. Use method=base, or pass explorer_policy.")
    return {
        "exploiter": algorithm.exploiter_config if components.exploiter_policy is None else None,
        "explorer": algorithm.explorer_config if trains_explorer else None,
        "switcher": None if gate is None else gate.config_class,
        "source": None if source_builder is None else source_builder.config_class,
    }


def _parse_groups(
    config: Config, classes: Mapping[str, type | None], settings: Mapping[str, Any], overrides: Mapping[str, Any]
) -> tuple[Config, dict[str, str]]:
    """Return ``config`` with its component groups, and the reason for each given key that its group does not have."""
    selectors = {"switcher": f"gate={config.gate}", "source": f"uncertainty={config.uncertainty}"}
    groups: dict[str, Any] = {}
    absent_reasons: dict[str, str] = {}
    for group, config_class in classes.items():
        names = _get_field_names(config_class)
        values = settings.get(group, {})
        for key in overrides.get(group, {}).keys() - names:
            _reject_misspelling(group, key, names)
        if config_class is None:
            reason = f"the run trains no {group} (gate={config.gate}, uncertainty={config.uncertainty})"
        else:
            reason = f"{selectors.get(group, f'learner={config.learner}')} has no such setting"
            groups[group] = parse_dataclass(
                config_class, {key: values[key] for key in values if key in names}, f"{group}."
            )
        absent_reasons |= {f"{group}.{key}": reason for key in values if key not in names}
    return replace(config, **groups), absent_reasons


def _get_field_names(config_class: type | None) -> set[str]:
    return set() if config_class is None else {entry.name for entry in fields(config_class)}


def _reject_misspelling(group: str, key: str, names: set[str]) -> None:
    """Raise ``SetupError`` unless some registered component has the setting ``group.key``."""
    kind = {"switcher": "gate", "source": "uncertainty"}.get(group, "learner")
    attribute = f"{group}_config" if kind == "learner" else "config_class"
    classes = [getattr(registry.find_builder(kind, name), attribute) for name in registry.list_names(kind)]
    if key not in (known_names := names.union(*map(_get_field_names, classes))):
        raise make_unknown_name_error("setting", f"{group}.{key}", (f"{group}.{name}" for name in known_names))


def _validate_combination(
    config: Config, components: UserComponents, source_builder: SourceBuilder | None, has_critics: bool
) -> None:
    has_user_policy = components.exploiter_policy is not None or components.explorer_policy is not None
    if config.gate == "none" and has_user_policy:
        raise SetupError(
            f"exploiter_policy or explorer_policy needs a gate, and method '{config.method}' has gate=none."
        )
    if config.bonus and config.exploiter is None:
        raise SetupError("bonus does not apply to an Exploiter that you train yourself. Use UncertaintyBonusTransform.")
    if source_builder is not None and source_builder.reads_exploiter_critics and not has_critics:
        advice = "An ensemble of one has no disagreement: set exploiter.members"
        advice = "Pass the stock loss of exploiter_policy as uncertainty" if config.exploiter is None else advice
        raise SetupError(
            f"uncertainty={config.uncertainty} needs two or more of the Exploiter's critics. "
            f"{advice}, or name a source such as 'rnd'."
        )
    if config.gate != "none" and config.cost == "relative" and not has_critics:
        raise SetupError("cost=relative needs two or more of the Exploiter's critics. Use cost=target_rate or fixed.")
    for group in COMPONENT_GROUPS:
        if (group_config := getattr(config, group)) is None:
            continue
        if (
            count := group_config.get_member_count() * group_config.batch_size * sum(group_config.hidden)
        ) > MAX_ACTIVATIONS:
            raise SetupError(
                f"{group}: members × batch_size × sum(hidden) is {count:,}. The limit is {MAX_ACTIVATIONS:,}."
            )
        if (count := group_config.batch_size * group_config.get_window_length()) > MAX_SAMPLED_STEPS:
            raise SetupError(f"{group}: batch_size × n_steps is {count:,}. The limit is {MAX_SAMPLED_STEPS:,}.")


def _reject_overrides(overrides: Mapping[str, Any], reasons: Mapping[str, str]) -> None:
    if names := [name for name in reasons if name in dict(flatten_settings(overrides))]:
        details = "; ".join(f"{name} has no effect, because {reasons[name]}" for name in names)
        raise InapplicableSettingError(f"{details}. Remove {'them' if len(names) > 1 else 'it'}.", names)


def _get_value(config: Config, name: str) -> Any:
    """Return the setting with the dotted ``name``, or None if its group is unused or lacks it."""
    group, _, key = name.rpartition(".")
    return getattr(getattr(config, group) if group else config, key, None)


def _replace_value(config: Config, name: str, value: Any) -> Config:
    group, _, key = name.rpartition(".")
    changes: dict[str, Any] = {group: replace(getattr(config, group), **{key: value})} if group else {key: value}
    return replace(config, **changes)


def _derive_runtime_settings(config: Config) -> Config:
    """Resolve ``eval.final_frames``, ``update_mode`` and ``precision``, and validate ``device``."""
    if "final_frames" not in config.overrides.get("eval", {}):  # Caps the recipe's value in a short run.
        config = _replace_value(config, "eval.final_frames", min(config.eval.final_frames, config.frames * 5 // 4))
    groups = [getattr(config, group) for group in COMPONENT_GROUPS if getattr(config, group) is not None]
    has_user_code = any(
        getattr(group, entry.name) is not None
        for group in groups
        for entry in fields(group)
        if entry.metadata.get("is_code")
    ) or not all(registry.is_built_in(kind, getattr(config, kind)) for kind in ("learner", "uncertainty", "gate"))
    if has_user_code and "update_mode" not in config.overrides:  # A trace would freeze the user's Python branches.
        config = replace(config, update_mode="eager")
    device_type, _, index = config.device.partition(":")
    if config.device not in ("cpu", "cuda") and not (device_type == "cuda" and index.isdecimal()):
        raise SetupError(f"device must be cpu, cuda or cuda:N, not '{config.device}'.")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise SetupError(
            f"device={config.device}, but PyTorch sees {torch.cuda.device_count()} GPU(s). Use device=cpu."
        )
    if config.precision != "auto":
        return config
    has_bfloat16 = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    return replace(config, precision="bfloat16" if has_bfloat16 and device_type == "cpu" else "float32")
