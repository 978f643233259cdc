"""Creation of networks that fit an environment's specs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensordict import NestedKey
from torch import nn
from torchrl.data import TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.imports import import_callable
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.cnn import make_network
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.hyperparameters import ActorCriticConfig, CriticConfig, NetworkConfig
from seren_torchrl.modules.network import EnsembleNetwork
from seren_torchrl.modules.value_heads import ValueHead


@dataclass(frozen=True)
class NetworkFactory:
    """Creates networks for one environment. The builders of algorithms, gates and sources all receive one.

    Attributes:
        observation_specs: The unbatched spec of each input, in order.
        action_spec: The unbatched action spec.
        action_key: The key of the action.
        normalize_observations: Whether networks get an input scaler, which the agent fits.
        encoder_owner: The network whose image encoder new critics read. If None, each critic gets its own.

    Examples:
        >>> from torchrl.data import Categorical, Unbounded
        >>> networks = NetworkFactory({"observation": Unbounded((4,))}, Categorical(2))
        >>> networks.make_critic(CriticConfig(members=3)).num_members
        3
    """

    observation_specs: Mapping[NestedKey, TensorSpec]
    action_spec: TensorSpec
    action_key: NestedKey = "action"
    normalize_observations: bool = True
    encoder_owner: EnsembleNetwork | None = None

    @property
    def observation_keys(self) -> list[NestedKey]:
        return list(self.observation_specs)

    def make_network(self, config: NetworkConfig, out_features: int, **options: Any) -> EnsembleNetwork:
        """Create a network on the observations. ``options`` are keyword arguments of :class:`EnsembleCNN`."""
        options = {"hidden": config.hidden, "scale_inputs": self.normalize_observations, **options}
        return make_network(list(self.observation_specs.values()), out_features, **options)

    def make_actor_network(
        self, config: ActorCriticConfig, out_features: int, encoder_of: EnsembleNetwork | None
    ) -> EnsembleNetwork:
        """Create a policy's network. It reads the image encoder of ``encoder_of`` without training it, as in DrQ."""
        make_member, make_encoder = _load_factory(config.actor_network), _load_factory(config.encoder)
        options = {"encoder_of": encoder_of, "make_member": make_member, "make_encoder": make_encoder}
        return self.make_network(config, out_features, **options)

    def make_critic(
        self,
        config: CriticConfig,
        action_spec: TensorSpec | None = None,
        *,
        dueling: bool = False,
        head: ValueHead | None = None,
    ) -> EnsembleValueModule:
        """Create an action-value ensemble over the environment's actions, or over ``action_spec``."""
        action_spec = self.action_spec if action_spec is None else action_spec
        actions = ActionSpace(action_spec)
        if dueling and head is not None and head.size > 1:
            raise SetupError(f"dueling needs a scalar value head, not one of size {head.size}.")
        rescale_actions = not actions.discrete and bool((actions.low != -1).any() or (actions.high != 1).any())
        network = self.make_network(
            config,
            (actions.size if actions.discrete else 1) * (1 if head is None else head.size),
            action_size=0 if actions.discrete else actions.size,
            encoder_of=self.encoder_owner,
            num_members=config.members,
            dueling=dueling,
            scale_inputs=self.normalize_observations or rescale_actions,
            make_member=_load_factory(config.network),
            make_encoder=_load_factory(config.encoder),
        )
        if rescale_actions and network.scaler is not None:
            network.scaler.set_bounds(actions.low, actions.high)
        keys: dict[str, Any] = {"observation_keys": self.observation_keys, "action_key": self.action_key}
        return EnsembleValueModule(network, action_spec, prior_scale=config.prior_scale, head=head, **keys)


def _load_factory(setting: Any) -> Any:
    """Return the module factory that a network setting gives, or None if it is unset."""
    return None if setting is None else partial(_call_factory, import_callable(setting), setting)


def _call_factory(factory: Any, setting: Any, *sizes: int) -> nn.Module:
    try:
        module = factory(*sizes)
    except Exception as error:  # A user's constructor may raise anything.
        raise SetupError(f"The network {setting} failed for the arguments {sizes}: {error!r}") from error
    if not isinstance(module, nn.Module):
        raise SetupError(
            f"The network {setting} must be a function that returns an nn.Module, given the sizes {sizes}."
        )
    return module
