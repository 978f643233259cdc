"""Conversion of the agent's state in checkpoints of formats 1 and 2 to the current format."""

import re
from collections.abc import Mapping
from typing import Any

from seren_torchrl.agent.agent import Agent

# Each pattern in a current key, with its replacement in formats 1 and 2.
_KEY_RENAMES = {
    r"(?<=[./])(trunk|encoder)[./](?=(weight|bias|kernel|scaler|pixel_scale))": "",
    r"pixel_scale$": "brightness",
    r"^calibrator\.": "",
    r"^reward_scale\.(normalization|floor)\.": "reward_scale.",
    r"^cost\.log_rate_penalty": "cost.log_surcharge",
    r"^cost\.positive_reward": "cost.gains",
    r"^cost\.absolute_reward": "cost.rewards",
}
# State that starts from its initial value where a checkpoint lacks it. Format 1 had no rate penalty.
_ADDED_KEYS = re.compile(r"normalizer\.|reward_scale\.|cost\.(log_rate_penalty|positive_reward|absolute_reward)")
_ACTOR_STATE_RENAMES = {"length": "switch_length", "repeats": "remaining_repeats", "action": "repeated_action"}


def migrate_agent_state(state: Mapping[str, Any], agent: Agent) -> Mapping[str, Any]:
    """Convert a checkpoint's ``"agent"`` part to the keys of ``agent.state_dict()``."""
    if "_extra_state" not in state:
        return state
    frame_counts, is_fitted = state["_extra_state"][:2], state["_extra_state"][2].bool()
    migrated = {"scheduler._extra_state": frame_counts, "normalizer.is_fitted": is_fitted}
    for key, initial_value in agent.state_dict().items():
        stored_key = key if key in state else _to_legacy_key(key)
        if stored_key in state:
            migrated[key] = state[stored_key]
        elif key == "cost.updates":  # Format 1 did not count them.
            migrated[key] = frame_counts[1] // agent.config.exploiter.update_interval
        elif _ADDED_KEYS.match(key):
            migrated.setdefault(key, initial_value)
    return migrated


def migrate_learning_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Convert a checkpoint's ``"learning"`` part to what ``Agent.load_learning_state_dict`` reads."""
    if "acting" not in state:
        return state
    entries = (entry for module_state in state["acting"] for entry in module_state.items())
    return {**state, "actor": {_ACTOR_STATE_RENAMES.get(key, key): value for key, value in entries}}


def _to_legacy_key(key: str) -> str:
    for pattern, replacement in _KEY_RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key
