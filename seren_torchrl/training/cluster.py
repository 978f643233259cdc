"""Optional packages for running on a cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version

from seren_torchrl._utils.errors import SetupError


def require_package(package: str, extra: str) -> None:
    """Raise ``SetupError`` if ``package``, which the optional dependency group ``extra`` installs, is missing."""
    try:
        version(package)
    except PackageNotFoundError as error:
        raise SetupError(f"This needs {package}. In the checkout, run: pip install '.[{extra}]'") from error


@contextmanager
def connect_to_ray() -> Iterator[None]:
    """Connect to a running Ray cluster. Never start one, since Ray would open ports and query cloud services."""
    require_package("ray", "ray")
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address="auto", logging_level=logging.ERROR)
    except ConnectionError as error:
        advice = "Start one with 'ray start --head', or set RAY_ADDRESS."
        raise SetupError(f"Cannot join a Ray cluster. {advice} Ray reported: {' '.join(str(error).split())}") from error
    try:
        yield
    finally:
        ray.shutdown()
