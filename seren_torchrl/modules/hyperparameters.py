"""The base classes of the settings of all algorithms and learned sources."""

from dataclasses import dataclass
from typing import Any

from seren_torchrl._utils.fields import (
    FRACTION,
    FRACTION_BELOW_ONE,
    NON_NEGATIVE,
    POSITIVE,
    Constraint,
    define_setting,
    make_range,
)

MAX_WIDTH, MAX_DEPTH = 16_384, 64
MEMBER_COUNT = make_range(1, 1024)
UPDATE_INTERVAL = make_range(0.001)
_WIDTHS = Constraint(
    lambda widths: len(widths) <= MAX_DEPTH and all(type(width) is int and 0 < width <= MAX_WIDTH for width in widths),
    f"at most {MAX_DEPTH} widths between 1 and {MAX_WIDTH:,}",
)


@dataclass(frozen=True)
class NetworkConfig:
    """The network sizes and optimizer settings of anything that is trained."""

    hidden: list[int] = define_setting([64, 64], "The widths of the hidden layers.", _WIDTHS)
    lr: float = define_setting(1e-3, "Adam's learning rate.", POSITIVE)
    adam_eps: float = define_setting(
        1e-8, "Adam's ε. Losses average over members, so a larger ensemble needs a smaller ε.", POSITIVE
    )
    max_grad_norm: float = define_setting(0.0, "The norm at which gradients are clipped, or 0 for none.", NON_NEGATIVE)
    batch_size: int = define_setting(64, "Transitions per update.", make_range(1, 262_144))

    def get_member_count(self) -> int:
        """Return the size of the ensemble that is trained."""
        return 1

    def get_window_length(self) -> int:
        """Return the number of consecutive steps that each sampled row reads."""
        return 1

    def find_unused_settings(self) -> dict[str, str]:
        """Return each field that has no effect given the other fields, with the reason."""
        return {}


@dataclass(frozen=True)
class OffPolicyConfig(NetworkConfig):
    """The settings of anything that is trained on samples from the replay buffer."""

    update_interval: float = define_setting(2.0, "Frames per update. 0.5 is two updates per frame.", UPDATE_INTERVAL)


@dataclass(frozen=True)
class CriticConfig(OffPolicyConfig):
    """The settings of an action-value ensemble that is trained on TD targets."""

    members: int = define_setting(1, "The size of the critic ensemble.", MEMBER_COUNT)
    mask_probability: float = define_setting(
        0.0, "The probability that a bootstrap mask excludes a transition for a member.", FRACTION_BELOW_ONE
    )
    prior_scale: float = define_setting(0.0, "The weight of the frozen random priors.", NON_NEGATIVE)
    gamma: float = define_setting(0.99, "The discount factor.", FRACTION)
    n_steps: int = define_setting(
        1,
        "The length of n-step returns. For the Explorer and the Switcher it costs n evaluations of the uncertainty "
        "per row, unless rewards are stored.",
        make_range(1, 1000),
    )
    tau: float = define_setting(
        0.05,
        "The Polyak step of the target network. At 1, a Q-network has no target network.",
        make_range(0, 1, open_low=True),
    )
    network: Any = define_setting(
        None, "Creates a member of the critic from `(in_features, out_features)`.", is_code=True
    )
    encoder: Any = define_setting(None, "Creates an image encoder from the number of planes.", is_code=True)

    def get_member_count(self) -> int:
        return self.members

    def get_window_length(self) -> int:
        return self.n_steps

    def find_unused_settings(self) -> dict[str, str]:
        unused = {} if self.network is None else {"hidden": "the network setting replaces the default network"}
        if self.members == 1:
            unused["prior_scale"] = "priors are centered across members, and members is 1"
        return unused


@dataclass(frozen=True)
class ActorCriticConfig(CriticConfig):
    """The settings of a critic ensemble with a separate policy network."""

    actor_network: Any = define_setting(
        None, "Creates the policy's network from `(in_features, out_features)`.", is_code=True
    )

    def find_unused_settings(self) -> dict[str, str]:
        unused = super().find_unused_settings()
        if self.actor_network is None:
            unused.pop("hidden", None)
        return unused
