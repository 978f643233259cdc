"""TensorDict keys that several layers share."""

from collections.abc import Sequence

from tensordict import NestedKey

#: True where a step cost a life in an Atari game.
LIFE_LOST = "life_lost"


def to_key_list(keys: Sequence[NestedKey]) -> list[NestedKey]:
    """Convert ``keys`` to a list. A single string is one key, not a sequence of characters."""
    return [keys] if isinstance(keys, str) else list(keys)
