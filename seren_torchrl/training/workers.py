"""Collection in worker processes, on this machine or on a Ray cluster."""

import logging
import math
import pickle
import signal
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import cloudpickle
import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.collectors import Collector
from torchrl.envs import EnvBase
from torchrl.weight_update import NoWeightSyncScheme

from seren_torchrl._utils.errors import SerenError, SetupError
from seren_torchrl._utils.seeding import derive_seed
from seren_torchrl.agent.agent import Agent
from seren_torchrl.training import validation
from seren_torchrl.training.collectors import TransitionCollector, add_init_tracker
from seren_torchrl.training.runtime import seed_global_generators

logger = logging.getLogger(__name__)


class WorkerCollector(TransitionCollector):
    """Runs ``config.collectors`` synchronous workers, each with ``config.num_envs`` environments from ``env_factory``.

    A round is one remote call per worker, which sends the weights and returns the batch or an error message. TorchRL's
    iterator loses a worker's exception, and its ``SharedMemWeightSyncScheme`` blocks if a worker has died.
    """

    def __init__(self, agent: Agent, env: EnvBase, env_factory: Callable[[], EnvBase]) -> None:
        config = agent.config
        super().__init__(agent, env, config.num_envs * config.collectors)
        self._is_seeded = False
        try:
            pickled_actor = cloudpickle.dumps(deepcopy(agent.actor).cpu())
            pickled_factory = cloudpickle.dumps(env_factory)
        except (TypeError, pickle.PicklingError) as error:
            raise SetupError(f"Cannot send the environment and the policy to the collectors: {error}") from error
        options: dict[str, Any] = {
            "collector_class": _Worker,
            "frames_per_batch": self._frames_per_batch,
            "num_collectors": config.collectors,
            "sync": True,
            "trust_policy": True,
        }
        if config.collector_backend == "ray":
            options |= {"policy": pickle.loads(pickled_actor), **_make_ray_options(config.collectors)}
        else:
            options |= {"policy_factory": partial(pickle.loads, pickled_actor), "num_threads": config.threads}
            options |= {"weight_sync_schemes": {"policy": NoWeightSyncScheme()}}
            options |= {"init_fn": _ignore_signals, "auto_register_policy_transforms": False}
        with validation.wrap_exceptions("starting its collectors", agent.frames):
            make_worker_env = partial(_make_worker_env, pickled_factory, agent.actor.in_keys)
            self._workers = Collector(make_worker_env, backend=config.collector_backend, **options)

    def _collect_batch(self) -> TensorDictBase:
        config, frames = self._agent.config, self._agent.frames
        # Pickling here serializes the arrays once for all workers, and they arrive writable.
        weights = pickle.dumps([tensor.numpy(force=True) for tensor in _get_tensors(self._agent.actor)])
        # A worker counts only its own frames, so it gets its share of the remaining warm-up.
        warmup_frames = frames + math.ceil((config.warmup_frames - frames) / config.collectors)
        stream_names = [f"collector {index} after {frames}" for index in range(config.collectors)]
        seeds = [None if self._is_seeded else derive_seed(config.seed, name) for name in stream_names]
        try:
            results = self._workers.map_fn("collect_batch", [(weights, frames, warmup_frames, seed) for seed in seeds])
        except Exception as error:  # Each backend raises its own exception types for a dead worker.
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            for index, process in enumerate(getattr(self._workers, "procs", ())):
                process.join(0.2)  # The pipe breaks just before the process exits.
                cause = f"collector {index} has exit code {process.exitcode}" if process.exitcode else cause
            raise SerenError(f"A collector's process died after frame {frames}: {cause}") from error
        self._is_seeded = True
        for result in results:
            if isinstance(result, str):
                raise SerenError(result)
        batch = TensorDict.cat([TensorDict(arrays, batch_size) for arrays, batch_size in map(pickle.loads, results)])
        return batch if config.device == "cpu" else batch.to(config.device)

    def state_dict(self) -> dict[str, Any]:
        """Return an empty state: the workers' episodes are not checkpointed."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> list[int]:
        if self._agent.frames:
            logger.warning("The collectors start new episodes. The run will differ from an uninterrupted run.")
        return list(range(self.num_envs))

    def close(self) -> None:
        self._workers.shutdown()


class _Worker(Collector):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        torch.set_num_threads(1)
        super().__init__(*args, **kwargs | {"track_traj_ids": False, "auto_register_policy_transforms": False})

    def __repr__(self) -> str:
        return "collector"  # Ray prefixes log lines with this, and TorchRL's repr includes the whole policy.

    @torch.no_grad()
    def collect_batch(self, weights: bytes, frames: int, warmup_frames: int, seed: int | None) -> bytes | str:
        """Load ``weights``, and return one pickled ``[envs, time]`` batch, or the message of an exception."""
        try:
            with validation.wrap_exceptions(f"collector {self.worker_idx} was collecting", frames):
                for tensor, value in zip(_get_tensors(self.policy), pickle.loads(weights), strict=True):
                    tensor.copy_(torch.from_numpy(value))
                self.policy.warmup_frames = warmup_frames
                if seed is not None:
                    torch.manual_seed(derive_seed(seed, "acting"))
                    seed_global_generators(seed)
                    self.env.set_seed(seed)
                    self.reset()
                batch = self.next()
        except SerenError as error:
            return str(error)
        return pickle.dumps((batch.filter_non_tensor_data().numpy(), batch.shape))


def _get_tensors(actor: nn.Module) -> list[Tensor]:
    return [*actor.parameters(), *actor.buffers()]


def _make_worker_env(pickled_factory: bytes, actor_keys: list[NestedKey]) -> EnvBase:
    logging.getLogger("seren_torchrl").setLevel(logging.ERROR)  # The main process has logged the same warnings.
    return add_init_tracker(pickle.loads(pickled_factory)(), actor_keys)


def _ignore_signals() -> None:
    """Ignore Ctrl-C, which reaches the whole process group: the trainer stops the workers after the round."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)


def _make_ray_options(worker_count: int) -> dict[str, Any]:
    import ray

    if (free_cpus := ray.available_resources().get("CPU", 0)) < worker_count:
        logger.warning(f"Waiting for Ray: collectors={worker_count} needs as many CPUs, and {free_cpus:g} are free.")
    return {"weight_sync_schemes": {}, "backend_options": {"remote_configs": {"num_cpus": 1}}}
