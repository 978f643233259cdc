"""Operations on nested dictionaries of settings, whose leaves are addressed by dotted keys such as ``exploiter.lr``."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

type Settings = dict[str, Any]

#: Settings of a role that name a user's module. Their value is one leaf even if it is ``{"module:name": kwargs}``.
NETWORK_FIELDS = ("network", "actor_network", "encoder")


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf."""
    for name, value in settings.items():
        if _is_group(name, value):
            yield from flatten_settings(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def merge_nested(*layers: Mapping[str, Any]) -> Settings:
    """Merge ``layers`` leaf by leaf, with later ones taking precedence.

    Examples:
        >>> merge_nested({"eval": {"episodes": 5, "epsilon": 0}}, {"eval": {"episodes": 1}})
        {'eval': {'episodes': 1, 'epsilon': 0}}
    """
    merged: Settings = {}
    for layer in layers:
        for name, value in layer.items():
            both_groups = _is_group(name, value) and _is_group(name, merged.get(name))
            merged[name] = merge_nested(merged[name], value) if both_groups else value
    return merged


def filter_settings(settings: Mapping[str, Any], predicate: Callable[[str], bool], prefix: str = "") -> Settings:
    """Return the leaves whose dotted key satisfies ``predicate``, without the groups that become empty."""
    selected = {}
    for name, value in settings.items():
        if _is_group(name, value) and value:
            if group := filter_settings(value, predicate, f"{prefix}{name}."):
                selected[name] = group
        elif predicate(f"{prefix}{name}"):
            selected[name] = value
    return selected


def _is_group(name: str, value: Any) -> bool:
    return isinstance(value, Mapping) and str(name).rpartition(".")[2] not in NETWORK_FIELDS
