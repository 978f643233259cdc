"""Which settings have no effect in a run, and why."""

from typing import Any

from seren_torchrl._utils.keys import LIFE_LOST
from seren_torchrl.config import registry
from seren_torchrl.config.schema import Config
from seren_torchrl.envs.spec import EnvSpec

_REWARD_SETTINGS = ("normalize_rewards", "reward_floor", "reward_ceiling", "clip_rewards", "terminal_on_life_loss")
_SWITCHING_SETTINGS = (
    "cost",
    "beta",
    "patience",
    "target_rate",
    "switch_schedule",
    "rewards",
    "min_burst",
    "share_encoder",
)
_AUGMENT_SETTINGS = ("augment.intensity", "augment.shift")


def find_unused_settings(
    config: Config, env_spec: EnvSpec, *, has_critics: bool, has_user_buffer: bool, supports_augmentation: bool
) -> dict[str, str]:
    """Return the dotted name of each setting in ``config`` that has no effect, with the reason.

    Args:
        config: The run's settings, with its component groups.
        env_spec: The environment.
        has_critics: Whether the agent can read two or more of the Exploiter's critics.
        has_user_buffer: Whether the user supplies the replay buffer.
        supports_augmentation: Whether the source accepts augmented images.
    """
    gate: Any = None if config.gate == "none" else registry.find_builder("gate", config.gate)
    shares_encoder = config.share_encoder and config.exploiter is not None
    rules = [
        (gate is None, _SWITCHING_SETTINGS, "gate is none"),
        (gate is None and not config.bonus, ("uncertainty", "calibrate"), "gate is none and bonus is 0"),
        (gate and not gate.reads_cost, ("beta", "patience", "target_rate"), f"gate={config.gate} has no cost"),
        (gate and not gate.reads_schedule, ("switch_schedule",), f"gate={config.gate} has no schedule"),
        (config.cost != "relative", ("patience",), f"cost is {config.cost}"),
        (config.cost != "target_rate", ("target_rate",), f"cost is {config.cost}"),
        (not has_critics, ("explorer.task_weight",), "the Exploiter has fewer than two critics"),
        (config.exploiter is None, (*_REWARD_SETTINGS, "share_encoder"), "you train the Exploiter yourself"),
        (config.normalize_rewards, ("reward_floor", "reward_ceiling"), "normalize_rewards is true"),
        (config.bonus, ("reward_floor",), "it would treat the bonus as a positive task reward"),
        (LIFE_LOST not in env_spec.auxiliary_keys, ("terminal_on_life_loss",), "the environment has no lives"),
        (has_user_buffer, ("buffer_size",), "you supply the buffer"),
        (not supports_augmentation, _AUGMENT_SETTINGS, f"uncertainty={config.uncertainty} counts exact observations"),
        (shares_encoder, ("explorer.encoder", "switcher.encoder"), "share_encoder is true"),
        (
            not env_spec.image_keys,
            (*_AUGMENT_SETTINGS, "share_encoder", "exploiter.encoder", "explorer.encoder", "switcher.encoder"),
            "the observations have no images",
        ),
        (config.uncertainty == "custom", ("source.hidden",), "your source has its own networks"),
    ]
    # Reversed, so that the first rule that applies gives the reason.
    return {name: reason for applies, names, reason in reversed(rules) if applies for name in names}
