"""Metrics for TensorBoard, Weights & Biases or MLflow, through TorchRL's loggers."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from torchrl.record.loggers import MLFlowLogger, TensorboardLogger, WandbLogger

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.config.nested import flatten_settings
from seren_torchrl.config.schema import Config


def check_logger(name: str | None) -> None:
    """Raise ``SetupError`` if the package of the logger ``name`` is not installed."""
    if name and not find_spec(name):
        raise SetupError(f"logger={name} needs a package. In the checkout: pip install -e '.[{name}]'")


@contextmanager
def open_logger(config: Config, run_directory: Path) -> Iterator[Callable[[Mapping[str, float]], None]]:
    """Yield a function that sends a row of ``metrics.csv`` to ``config.logger``, if there is one."""
    run_directory = run_directory.resolve()
    if config.logger is None:
        yield lambda row: None
        return
    try:
        if config.logger == "tensorboard":
            logger = TensorboardLogger("tensorboard", str(run_directory))
            close = logger.experiment.close
        elif config.logger == "wandb":
            # A resumed run gets the same id.
            run_id = sha256(f"{run_directory} {config.env} {config.seed}".encode()).hexdigest()[:16]
            logger = WandbLogger(
                run_directory.name,
                save_dir=str(run_directory),
                id=run_id,
                config=config.to_dict(),
                log_env_packages=False,
            )
            close = logger.experiment.finish
        else:
            os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
            import mlflow

            tracking_uri = os.environ.get("MLFLOW_TRACKING_URI", f"sqlite:///{run_directory / 'mlflow.db'}")
            logger, close = (
                MLFlowLogger("seren", tracking_uri, artifact_location=str(run_directory / "mlflow")),
                mlflow.end_run,
            )
            mlflow.log_params(dict(flatten_settings(config.to_dict())))
    except Exception as error:  # Each service raises its own exception types.
        raise SetupError(f"Cannot start logger={config.logger}: {' '.join(str(error).split())}") from error

    progress_path = run_directory / f".{config.logger}-frames"

    def log_metrics(row: Mapping[str, float]) -> None:
        if progress_path.exists() and row["frames"] <= int(progress_path.read_text() or 0):
            return  # After a kill, the rows since the last checkpoint are logged a second time.
        for name, value in row.items():
            if name != "frames" and not math.isnan(value):
                logger.log_scalar(name, value, step=int(row["frames"]))
        progress_path.write_text(str(row["frames"]))

    try:
        yield log_metrics
    finally:
        close()
