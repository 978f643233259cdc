"""The registry of environment suites. A suite's module and its package are imported only when it is used."""

import pkgutil
from collections.abc import Iterable
from typing import Any, NamedTuple

from seren_torchrl.envs.layers import unwrap_env
from seren_torchrl.envs.suites.base import PREPROCESSING_VERSION, Suite


class SuiteRegistration(NamedTuple):
    """One suite.

    Attributes:
        suite_class: The :class:`Suite` subclass, as ``"module:Class"`` relative to this package.
        package: The package that defines the suite's simulators, and whose import registers their ids.
        id_prefixes: The prefixes of those ids. For a missing id with one of them, ``package`` is imported first.
        install_command: Installs ``package``, if it is optional. It is then imported only for ``id_prefixes``.
    """

    suite_class: str
    package: str
    id_prefixes: tuple[str, ...] = ()
    install_command: str = ""


_ROBOTICS_PREFIXES = ("PointMaze", "AntMaze", "AdroitHand", "Fetch", "HandReach", "HandManipulate", "FrankaKitchen")
# dm_control requires labmaze, which builds only with Bazel and which dm_control.suite does not import.
_INSTALL_DM_CONTROL = "pip install '.[dm-control]' && pip install -c constraints.txt --no-deps dm_control"


#: A recipe with the name of a suite is its default recipe. The first suite that matches a simulator applies.
SUITES = {
    "atari": SuiteRegistration("atari:AtariSuite", "ale_py", ("ALE/",)),
    "minigrid": SuiteRegistration("minigrid:MiniGridSuite", "minigrid", ("MiniGrid", "BabyAI")),
    "mujoco": SuiteRegistration("mujoco:MujocoSuite", "gymnasium.envs.mujoco"),
    "robotics": SuiteRegistration(
        "robotics:RoboticsSuite", "gymnasium_robotics", _ROBOTICS_PREFIXES, "pip install '.[robotics]'"
    ),
    "dm_control": SuiteRegistration(
        "dm_control:DMControlSuite", f"{__name__}.dm_control", ("dm_control/",), _INSTALL_DM_CONTROL
    ),
}


def find_suite_name(module_names: Iterable[str]) -> str | None:
    """Return the name of the suite whose package contains one of ``module_names``, or None."""
    prefixes = [f"{module_name}." for module_name in module_names]
    matches = (name for name, suite in SUITES.items() for prefix in prefixes if prefix.startswith(f"{suite.package}."))
    return next(matches, None)


def get_env_suite(env: Any) -> str | None:
    """Return the name of the suite of the simulator inside ``env``, such as ``"atari"``, or None."""
    return find_suite_name(base.__module__ for base in type(unwrap_env(env)).__mro__)


def load_suite(name: str | None, version: int = PREPROCESSING_VERSION) -> Suite:
    """Import the suite called ``name`` and return its hooks, or the default hooks if ``name`` is None."""
    suite_class = Suite if name is None else pkgutil.resolve_name(f"{__name__}.{SUITES[name].suite_class}")
    return suite_class(version)
