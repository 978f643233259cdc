"""The components that a setting can name. A module is imported only when its component is used."""

from pkgutil import resolve_name
from typing import Any

from seren_torchrl._utils.errors import SetupError, make_unknown_name_error

_BUILT_IN = {
    "uncertainty": {
        "value": "uncertainty.value_disagreement:BUILDER",
        "dynamics": "uncertainty.dynamics:BUILDER",
        "latent": "uncertainty.latent:BUILDER",
        "rnd": "uncertainty.distillation:BUILDER",
        "counts": "uncertainty.counts:BUILDER",
        "episodic": "uncertainty.episodic:BUILDER",
    },
    "gate": {
        "learned": "algorithms.switcher:LEARNED_GATE_BUILDER",
        "value_gap": "algorithms.switcher:VALUE_GAP_GATE_BUILDER",
        "stochastic": "algorithms.switcher:STOCHASTIC_GATE_BUILDER",
        "random": "algorithms.switcher:RANDOM_GATE_BUILDER",
    },
    "learner": {
        "dqn": "algorithms.dqn:DQN",
        "sac": "algorithms.sac:SAC",
        "td3": "algorithms.td3:TD3",
        "bootstrapped": "algorithms.dqn:BootstrappedDQN",
    },
}
_registered: dict[str, dict[str, Any]] = {kind: {} for kind in _BUILT_IN}


def register(kind: str, name: str, part: Any, *, config_class: type | None = None) -> None:
    """Make the setting ``kind=name`` select your own component, in this process. ``docs/extending.md`` has examples.

    Args:
        kind: ``"uncertainty"``, ``"gate"`` or ``"learner"``.
        name: Any name that is not built in.
        part: For a source, a function ``(networks, ensemble, config) -> source``. For a gate, a function ``(context,
            config) -> (gate, loss or None)``. For a learner, a :class:`BaseLearner`, or a subclass of
            :class:`TDAlgorithm` or :class:`OnPolicyAlgorithm`.
        config_class: The frozen dataclass of a source's ``source`` settings or a gate's ``switcher`` settings. By
            default, the union of the built-in components' settings. A learner declares its own.
    """
    # Imported here, so that the command line's help does not wait for PyTorch.
    from seren_torchrl.algorithms.switcher import GateBuilder, GeneralGateConfig
    from seren_torchrl.uncertainty.adapters import GeneralSourceConfig
    from seren_torchrl.uncertainty.base import SourceBuilder

    if kind not in _BUILT_IN:
        raise make_unknown_name_error("component kind", kind, _BUILT_IN)
    if is_built_in(kind, name):
        raise SetupError(f"{kind}={name} is built in. Choose another name.")
    if kind == "uncertainty":
        part = SourceBuilder(part, config_class or GeneralSourceConfig)
    elif kind == "gate":
        part = GateBuilder(part, config_class or GeneralGateConfig, reads_schedule=True, reads_explorer_critic=True)
    elif config_class is not None:
        raise SetupError("config_class is for sources and gates. A learner has exploiter_config and explorer_config.")
    _registered[kind][name] = part


def is_built_in(kind: str, name: str) -> bool:
    return name in _BUILT_IN[kind] or name == "none"


def list_names(kind: str) -> list[str]:
    return [*_BUILT_IN[kind], *_registered[kind]]


def find_builder(kind: str, name: str) -> Any:
    """Return the ``SourceBuilder``, ``GateBuilder`` or ``AlgorithmBuilder`` that ``kind=name`` selects."""
    if name not in list_names(kind):
        raise make_unknown_name_error(kind, name, list_names(kind))
    return _registered[kind].get(name) or resolve_name(f"seren_torchrl.{_BUILT_IN[kind][name]}")
