"""Converts the settings of formats 1 and 2 to the current format when they are read.

Those formats store only resolved values. Their overrides are recovered as the differences from
``legacy_presets.yaml``, so the result does not depend on the current presets.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from seren_torchrl.config.nested import Settings, filter_settings, flatten_settings, merge_nested

UNUSED_WITHOUT_GATE = ("beta", "patience", "cost", "target_rate", "rewards", "explorer", "switcher")
#: The values that reproduce the behavior from before these settings existed.
_ADDED_SETTINGS = {
    "action_repeat": 1,
    "reward_ceiling": 0.0,
    "exploiter": {"gap_gain": 0.0},
    "explorer": {"task_weight": 0.0},
}


def migrate_settings(stored_values: Mapping[str, Any], version: int) -> tuple[Settings, Settings]:
    """Return the resolved values and the overrides of a run of format 1 or 2."""
    values = merge_nested(_ADDED_SETTINGS, stored_values)
    gate_betas = values.pop("gate_betas", {})  # Format 1 took the default of beta from this table.
    if version == 1:
        values |= {"normalize_rewards": False, "reward_floor": 0}
    if values.get("normalize_rewards"):
        del values["reward_ceiling"]  # It has no effect then, so it must not distinguish these runs from new ones.
    if values.get("gate") == "none":
        values = filter_settings(values, lambda key: key.partition(".")[0] not in UNUSED_WITHOUT_GATE)
    defaults = _resolve_legacy_defaults(values, version, str(values.get("recipe")), str(values.get("method")))
    if values.get("gate") != "none":
        values.setdefault("patience", defaults["patience"])
    defaults["beta"] = gate_betas.get(values.get("gate"), defaults["beta"])
    # A method that has no preset has no known defaults.
    keys = (
        _find_overridden_keys(values, defaults) if values.get("method") in _read_presets(version)["method"] else set()
    )
    return values, filter_settings(values, lambda key: key in keys or key.startswith(("env", "method", "seed")))


def find_matching_presets(values: Mapping[str, Any], version: int) -> str | None:
    """Return a recipe and a method that match ``values`` better than those that ``values`` names, if there are any.

    That happens when ``method`` or ``recipe`` was edited in a file that had been resolved for another one.
    """
    presets = _read_presets(version)
    overridden_keys = {
        (recipe, method): _find_overridden_keys(values, _resolve_legacy_defaults(values, version, recipe, method))
        for recipe in presets["recipe"]
        for method in presets["method"]
    }
    stated_preset_keys = overridden_keys.get((values.get("recipe"), values.get("method")), set())
    recipe, method = min(overridden_keys, key=lambda choice: len(overridden_keys[choice]))
    is_better = (
        overridden_keys[recipe, method] < stated_preset_keys
        or len(overridden_keys[recipe, method]) < len(stated_preset_keys) / 2
    )
    return f"recipe={recipe} method={method}" if is_better else None


def _find_overridden_keys(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> set[str]:
    return {
        key
        for key, value in flatten_settings(values)
        if defaults.get(key, "auto") not in (value, "auto") and value is not None
    }


def _resolve_legacy_defaults(values: Mapping[str, Any], version: int, recipe: str, method: str) -> dict[str, Any]:
    """Return, by dotted key, what each setting would have been without an override, given the other ``values``."""
    presets, stored = _read_presets(version), dict(flatten_settings(values))
    default_learner = "sac" if recipe in ("continuous", "mujoco") else "dqn"
    discrete = stored.get("learner", default_learner) not in ("sac", "td3")
    method_preset = presets["method"].get(method, {})
    layers = [
        preset.get(section, {})
        for preset in (presets["method"].get(method_preset.get("extends"), {}), method_preset)
        for section in ("all", "discrete" if discrete else "continuous", recipe)
    ]
    defaults = dict(flatten_settings(merge_nested(presets["defaults"], presets["recipe"].get(recipe, {}), *layers)))

    uncertainty, has_one_critic = stored.get("uncertainty"), stored.get("exploiter.members") == 1
    defaults.setdefault("learner", "dqn" if discrete else "sac")
    defaults.setdefault("cost", "target_rate" if has_one_critic else "relative")
    if has_one_critic:
        defaults["explorer.task_weight"] = 0
    if isinstance(stored.get("frames"), int):
        defaults["eval.final_frames"] = min(defaults["eval.final_frames"], stored["frames"] * 5 // 4)
    if uncertainty == "counts":
        defaults |= {"augment.intensity": 0, "augment.shift": 0}
    is_exact = uncertainty in (None, "value", "dynamics", "latent", "rnd") or (uncertainty == "counts" and discrete)
    if not is_exact and defaults["rewards"] == "exact" and stored.get("rewards") == "fresh":
        defaults["rewards"] = "fresh"
    return defaults


@cache
def _read_presets(version: int) -> Settings:
    presets = yaml.safe_load((files(__package__) / "legacy_presets.yaml").read_bytes())
    return merge_nested(presets, presets.get(f"format{version}", {}))
