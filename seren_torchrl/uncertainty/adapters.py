"""Conversion of what users pass as ``uncertainty`` to an :class:`UncertaintySource`."""

from dataclasses import dataclass
from typing import Any

from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase
from torchrl.data import TensorSpec
from torchrl.objectives import LossModule

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.uncertainty.base import UncertaintySource
from seren_torchrl.uncertainty.calibrated import CalibratedUncertainty
from seren_torchrl.uncertainty.critic_disagreement import CriticDisagreement
from seren_torchrl.uncertainty.latent import LatentConfig
from seren_torchrl.uncertainty.module import FunctionUncertainty, ModuleUncertainty
from seren_torchrl.uncertainty.value_disagreement import ValueDisagreement


@dataclass(frozen=True)
class GeneralSourceConfig(LatentConfig):
    """The settings of a registered source without a ``config_class``: the union of the built-in sources' settings."""


def adapt_source(source: Any, networks: NetworkFactory) -> UncertaintySource:
    """Wrap a stock loss, a TensorDict module or a function as a source. A source is returned unchanged."""
    if isinstance(source, CalibratedUncertainty):
        raise SetupError("Pass the source itself, not a CalibratedUncertainty. The setting calibrate wraps it.")
    if isinstance(source, UncertaintySource):
        return source
    if isinstance(source, LossModule):
        return CriticDisagreement(source, networks.action_spec)
    if isinstance(source, TensorDictModuleBase):
        return adapt_module(source, networks.action_spec, networks.action_key)
    if callable(source):
        keys: dict[str, Any] = {"observation_keys": networks.observation_keys, "action_key": networks.action_key}
        return FunctionUncertainty(source, networks.action_spec, **keys)
    raise SetupError(f"uncertainty must be a name, a source, a module or a function, not a {type(source).__name__}.")


def adapt_module(
    module: TensorDictModuleBase, action_spec: TensorSpec | None, action_key: NestedKey
) -> UncertaintySource:
    """Wrap a value ensemble, or a TensorDict module that writes ``"uncertainty"``, as a source."""
    if isinstance(module, EnsembleValueModule):
        return ValueDisagreement(module)
    return ModuleUncertainty(module, action_spec, action_key=action_key)
