"""The settings of a run, with their types, limits and defaults. Each algorithm and source adds its own dataclass."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from seren_torchrl._utils.fields import (
    AT_LEAST_ONE,
    FRACTION,
    NON_NEGATIVE,
    Constraint,
    define_choice,
    define_setting,
    make_range,
)
from seren_torchrl.config import registry
from seren_torchrl.functional.schedules import is_valid_schedule

#: The groups of settings whose dataclass depends on ``learner``, ``gate`` or ``uncertainty``.
COMPONENT_GROUPS = ("exploiter", "explorer", "switcher", "source")

#: The settings of the environment, the loop and the run directory, which only ``train`` reads.
RUN_SETTINGS = frozenset(
    "env env_kwargs env_wrappers action_repeat num_envs collectors collector_backend frames out progress logger "  # noqa: SIM905
    "checkpoint_seconds eval threads".split()
)


@dataclass(frozen=True)
class EvalConfig:
    """The periodic evaluation of the Exploiter."""

    interval: int = define_setting(
        1000,
        "Frames between evaluations, or 0 for only the last. An evaluation is deferred to the end of its round.",
        NON_NEGATIVE,
    )
    episodes: int = define_setting(5, "Episodes per evaluation.", make_range(1, 100_000))
    max_steps: int | None = define_setting(
        None, "The step at which to truncate an episode. By default, the environment's own time limit.", AT_LEAST_ONE
    )
    epsilon: float = define_setting(0.0, "The probability of a uniform action.", FRACTION)
    final_frames: int = define_setting(
        0, "The minimum total steps of the last evaluation. Its episodes run to their end.", NON_NEGATIVE
    )
    stop_at: float | None = define_setting(
        None,
        "End the run at the first evaluation whose mean return is at least this; that evaluation has no "
        "`final_frames`. Raise it, or set it to `null`, to continue the run.",
        Constraint(math.isfinite, "a finite return"),
    )

    def should_stop(self, score: float) -> bool:
        """Check whether an evaluation with the mean return ``score`` ends the run."""
        return self.stop_at is not None and score >= self.stop_at


@dataclass(frozen=True)
class AugmentConfig:
    """The augmentation of sampled images."""

    intensity: float = define_setting(
        0.0, "The standard deviation of a random brightness factor.", make_range(0, 0.5, open_high=True)
    )
    shift: int = define_setting(
        0, "The largest random shift, in pixels. `method=base augment.shift=4` is DrQ.", make_range(0, 256)
    )


@dataclass(frozen=True)
class Config:
    """The resolved settings of a run.

    Attributes:
        exploiter: The dataclass of its algorithm, or None if the run has no such learner. Likewise ``explorer``,
            ``switcher`` and ``source``.
        overrides: The settings that the user gave and that are in effect, as a nested dictionary.
    """

    env: str = define_setting("MountainCarContinuous-v0", "[The environment](environments.md).")
    env_kwargs: dict[str, Any] = define_setting({}, "The environment's keyword arguments.")
    env_wrappers: list[Any] = define_setting([], "The environment's wrappers, in order.")
    action_repeat: int = define_setting(
        1, "[Simulator steps per agent step](environments.md#action-repeat), whose rewards are summed.", AT_LEAST_ONE
    )
    num_envs: int = define_setting(
        1,
        "Environments stepped together in each process. The frames of updates and evaluations do not depend on it.",
        make_range(1, 4096),
    )
    collectors: int = define_setting(
        0, "[Worker processes](studies.md), or 0 to collect in this one.", make_range(0, 1024)
    )
    collector_backend: str = define_choice("process", "Where the workers run.", "process", "ray")
    recipe: str | None = define_setting(None, "The preset for the task. By default it follows from the environment.")
    method: str = define_setting("seren", "The preset for [the method](algorithm.md#methods).")
    seed: int = define_setting(
        0, "Weights, acting, episodes, masks, each role's updates and evaluation have separate streams.", NON_NEGATIVE
    )
    frames: int = define_setting(30_000, "Agent steps over all environments.", AT_LEAST_ONE)
    out: str | None = define_setting(None, "[The run directory](runs.md). By default, a new one under `runs/`.")
    progress: bool = define_setting(True, "Whether to show the progress bar.")
    logger: str | None = define_choice(None, "A logger besides `metrics.csv`.", "tensorboard", "wandb", "mlflow")
    checkpoint_seconds: float | None = define_setting(
        None,
        "Seconds between checkpoints. By default 30, or more if saving would take over 1% of the time.",
        NON_NEGATIVE,
    )
    eval: EvalConfig = field(default_factory=EvalConfig)

    device: str = define_setting("cpu", "`cpu`, `cuda` or `cuda:N`, for the networks and the replay buffer.")
    threads: int = define_setting(1, "The number of PyTorch threads.", make_range(1, 1024))
    precision: str = define_choice(
        "float32",
        "The dtype of hidden layers in updates. `auto` is bfloat16 on CPUs that support it.",
        "float32",
        "bfloat16",
        "auto",
    )
    update_mode: str = define_choice(
        "traced",
        "[How updates run](performance.md). It defaults to `eager` in `make_agent`, and with components of your own.",
        *("traced", "eager", "compiled"),
    )

    warmup_frames: int = define_setting(1000, "Frames of uniform actions, with `g = 1` and no updates.", NON_NEGATIVE)
    round_frames: int = define_setting(20, "Frames collected between updates.", make_range(1, 1_000_000))
    buffer_size: int = define_setting(
        300_000, "Transitions in the replay buffer. One that would not fit in memory is rejected.", AT_LEAST_ONE
    )
    normalize_observations: bool = define_setting(True, "Whether to center and scale inputs by the warm-up's data.")
    normalize_rewards: bool = define_setting(
        False,
        "Whether to scale the Exploiter's rewards so that the largest of the first batch is 1, and none exceeds 100.",
    )
    reward_floor: float = define_setting(
        0.0,
        "Without `normalize_rewards` or a `bonus`: after a positive reward, scale the Exploiter's rewards up until the "
        "largest is at least this.",
        NON_NEGATIVE,
    )
    reward_ceiling: float = define_setting(
        100.0,
        "Without `normalize_rewards`: scale the Exploiter's rewards down if one exceeds this. 0 disables it.",
        NON_NEGATIVE,
    )
    clip_rewards: bool = define_setting(False, "Whether the Exploiter learns from rewards clipped to ±1.")
    terminal_on_life_loss: bool = define_setting(
        False, "Whether a lost life in Atari is a terminal state for learning."
    )
    share_encoder: bool = define_setting(
        True, "Whether the Explorer and the Switcher read the Exploiter's image features, without training them."
    )
    augment: AugmentConfig = field(default_factory=AugmentConfig)

    learner: str | None = define_setting(
        None,
        "The base algorithm. By default `dqn` for discrete actions and `sac` for continuous ones.",
        choices=lambda: registry.list_names("learner"),
    )
    uncertainty: str = define_setting(
        "value",
        "[The source](extending.md#an-uncertainty-source). `custom` records one that was passed in Python.",
        choices=lambda: [*registry.list_names("uncertainty"), "custom"],
    )
    gate: str = define_setting(
        "learned", "[The gate](algorithm.md#gates).", choices=lambda: [*registry.list_names("gate"), "none"]
    )
    cost: str | None = define_choice(
        None,
        "By default `relative`, or `target_rate` if the Exploiter has fewer than two critics.",
        *("relative", "fixed", "target_rate"),
    )
    beta: float = define_setting(0.3, "β, the weight of the cost. `target_rate` starts from it.", NON_NEGATIVE)
    patience: int = define_setting(
        12_000,
        "The time scale of [the relative cost](algorithm.md#the-relative-cost), in updates.",
        AT_LEAST_ONE,
    )
    target_rate: float = define_setting(
        0.2, "The switch rate that `cost=target_rate` maintains.", make_range(0, 1, open_low=True, open_high=True)
    )
    switch_schedule: list[Any] = define_setting(
        [[0, 1.0], [20_000, 0.05]],
        "The random gate's rate, interpolated linearly. To match another run, use its `frames` and `switch_rate` "
        "columns. `min_burst` and `repeat_actions` add to the rate.",
        Constraint(is_valid_schedule, "[frames,rate] points with increasing frames and rates from 0 to 1"),
    )
    bonus: float = define_setting(
        0.0, "The weight of the uncertainty in the Exploiter's reward, before any scaling.", NON_NEGATIVE
    )
    min_burst: int = define_setting(
        1, "The minimum number of steps of a switch, unless the episode ends.", AT_LEAST_ONE
    )
    repeat_actions: bool = define_setting(
        False, "Whether to repeat each exploring action for at least k steps with probability 1/k, up to 100."
    )
    calibrate: bool = define_setting(True, "Whether to use `√L / σ` in place of L.")
    rewards: str = define_choice(
        "auto",
        "`exact`: critics have the exact term. `fresh`: rewards are computed at sampling. `stored`: at collection. "
        "`auto`: `exact` if the source supports it.",
        *("auto", "exact", "fresh", "stored"),
    )

    exploiter: Any = None
    explorer: Any = None
    switcher: Any = None
    source: Any = None
    overrides: dict[str, Any] = field(default_factory=dict, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the resolved values as a nested dictionary, without ``overrides`` and the unused groups."""
        unused_groups = [name for name in COMPONENT_GROUPS if getattr(self, name) is None]
        return {key: value for key, value in _to_dict(self).items() if key not in ("overrides", *unused_groups)}


def _to_dict(config: Any) -> dict[str, Any]:
    """Convert like ``dataclasses.asdict``, which would deep-copy users' callables."""
    values = {entry.name: getattr(config, entry.name) for entry in fields(config)}
    return {name: _to_dict(value) if is_dataclass(type(value)) else value for name, value in values.items()}
