"""Errors that the command line prints as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class SerenError(Exception):
    """Reports a failure that the user can correct. The message names the cause."""


class SetupError(SerenError, ValueError):
    """Reports a setting, component or environment that cannot be used."""


class InapplicableSettingError(SetupError):
    """Reports settings that would have no effect in this run. ``keys`` holds their dotted names."""

    def __init__(self, message: str, keys: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.keys = list(keys)


class Interrupted(KeyboardInterrupt):
    """Reports that a run saved a checkpoint and stopped on the signal ``signal_name``."""

    def __init__(self, message: str, signal_name: str = "SIGINT") -> None:
        super().__init__(message)
        self.signal_name = signal_name


def make_unknown_name_error(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> SetupError:
    """Create the error for a ``name`` that is not in ``known``.

    The message suggests the closest match. Without one it ends with ``otherwise``, or else lists the choices.
    """
    choices = sorted(known)
    matches = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean '{matches[0]}'?" if matches else otherwise or f"Choose from: {', '.join(choices)}."
    return SetupError(f"Unknown {kind} '{name}'. {hint}")
