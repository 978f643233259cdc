"""Creation of environments and wrappers from their names."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym

from seren_torchrl._utils.errors import SerenError, SetupError, make_unknown_name_error
from seren_torchrl._utils.imports import import_user_module
from seren_torchrl.envs import deep_sea  # noqa: F401  Registers DeepSea-v0.
from seren_torchrl.envs.suites import SUITES, find_suite_name, load_suite

#: A function of the environment; a name in ``gymnasium.wrappers`` or ``"module:Name"``; or ``{name: arguments}``.
Wrapper = Callable[[Any], Any] | str | Mapping[str, Mapping[str, Any]]


@contextmanager
def wrap_setup_errors(operation: str, advice: str = "") -> Iterator[None]:
    """Convert an exception to a SetupError that names ``operation``, the exception's type and its file and line."""
    try:
        yield
    except SerenError:
        raise
    except Exception as error:
        original: BaseException = error
        # gym.make raises a constructor's TypeError again, without the traceback.
        while type(original.__context__) is type(error) and original.__context__ is not None:
            original = original.__context__
        frames = [frame for frame in traceback.extract_tb(original.__traceback__) if frame.filename[0] != "<"]
        locations = [frames[-1], *[frame for frame in frames[1:] if not _is_library_file(frame.filename)][-1:]]
        location = ", called from ".join(dict.fromkeys(f"{frame.filename}:{frame.lineno}" for frame in locations))
        cause = " ".join([f"{type(error).__name__} at {location}{':' if str(error) else ''}", *str(error).split()])
        raise SetupError(f"Cannot {operation}: {cause.removesuffix('.')}. {advice}".strip()) from error


def _is_library_file(filename: str) -> bool:
    return filename.startswith((sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(__file__))))


def make_named_env(name: str, kwargs: Mapping[str, Any], version: int) -> Any:
    """Create the environment ``"Id"``, ``"module:Id"`` or ``"module:function"``, for preprocessing ``version``."""
    module_name, _, env_id = name.rpartition(":")
    factory = getattr(import_user_module(module_name), env_id, None) if module_name else None
    if callable(factory):
        return factory(**kwargs)
    entry_point: Any = _find_registration(env_id).entry_point
    entry_module = entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__
    return load_suite(find_suite_name([entry_module]), version).make(env_id, {"disable_env_checker": True, **kwargs})


def apply_wrapper(env: Any, wrapper: Wrapper) -> Any:
    """Return ``env`` wrapped by ``wrapper``."""
    with wrap_setup_errors(f"apply the wrapper {getattr(wrapper, '__name__', wrapper)}"):
        if isinstance(wrapper, str | Mapping):
            ((name, arguments),) = [(wrapper, {})] if isinstance(wrapper, str) else wrapper.items()
            if ":" not in name and name not in gym.wrappers.__all__:
                raise make_unknown_name_error("wrapper", name, gym.wrappers.__all__)
            module_name, _, attribute = name.rpartition(":")
            module = import_user_module(module_name) if module_name else gym.wrappers
            wrapper = partial(getattr(module, attribute), **arguments)
        return wrapper(env)


def _find_registration(env_id: str) -> gym.envs.registration.EnvSpec:
    """Return the registration of ``env_id``. While it is missing, import the suites' packages, the likeliest first."""
    for suite in sorted(SUITES.values(), key=lambda suite: not env_id.startswith(suite.id_prefixes)):
        is_candidate = env_id.startswith(suite.id_prefixes) if suite.install_command else bool(suite.id_prefixes)
        if is_candidate and env_id not in gym.registry:
            try:
                importlib.import_module(suite.package)
            except ModuleNotFoundError as error:
                if not suite.install_command:
                    raise
                raise SetupError(
                    f"'{env_id}' needs the module {error.name}. In the checkout, run: {suite.install_command}"
                ) from error
    if env_id not in gym.registry:
        advice = "For one of your own, write env=module:Id."
        raise make_unknown_name_error("environment", env_id, gym.registry, otherwise=advice)
    return gym.registry[env_id]
