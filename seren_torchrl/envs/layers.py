"""The layers of an environment: its transforms, its wrappers and its simulator."""

import math
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym
from torchrl.envs import Compose, GymWrapper, ParallelEnv, SerialEnv, StepCounter, TransformedEnv

from seren_torchrl._accelerated.env_internals import get_gym_env, get_serial_envs
from seren_torchrl.envs.gymnasium import GymnasiumEnv

#: The attributes in which simulators such as MiniGrid's keep the time limit that they enforce.
_LIMIT_ATTRIBUTES = ("max_steps", "max_episode_steps", "_max_episode_steps", "horizon")
#: One instance for each batch whose simulators are in other processes, since creating one can be slow.
_local_instances: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def list_layers(env: Any) -> list[list[Any]]:
    """Return one list per simulator of ``env``, with its layers from the outermost to the simulator.

    A transform of a whole batch appears in every list. For simulators in other processes there is one list, made from
    a local instance.
    """
    layers = [env]
    if isinstance(env, TransformedEnv):
        transforms = [module for module in env.transform.modules() if not isinstance(module, Compose)]
        layers, inner_envs = transforms[::-1], [env.base_env]
    elif isinstance(env, SerialEnv):
        inner_envs = get_serial_envs(env)
    elif isinstance(env, ParallelEnv | gym.vector.AsyncVectorEnv):
        if env not in _local_instances:
            _local_instances[env] = (
                env.create_env_fn[0](**env.create_env_kwargs[0]) if isinstance(env, ParallelEnv) else env.env_fns[0]()
            )
        inner_envs = [_local_instances[env]]
    elif isinstance(env, GymnasiumEnv | gym.vector.SyncVectorEnv):
        inner_envs = list(env.envs)
    elif isinstance(env, GymWrapper):
        inner_envs = [get_gym_env(env)]
    elif isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        inner_envs = [env.env]
    else:
        return [layers]
    return [layers + inner_layers for inner_env in inner_envs for inner_layers in list_layers(inner_env)]


def unwrap_env(env: Any) -> Any:
    """Return the innermost environment of ``env``, or an equivalent instance if that is in another process."""
    return list_layers(env)[0][-1]


def find_layer[T](env: Any, layer_class: type[T]) -> T | None:
    """Return the outermost layer of ``env`` that is a ``layer_class``, or None."""
    return next((layer for layer in list_layers(env)[0] if isinstance(layer, layer_class)), None)


def replace_layer(env: gym.Env, layer: gym.Env, wrapped_layer: gym.Env) -> gym.Env:
    """Replace ``layer`` of ``env`` in place by ``wrapped_layer``, which wraps it, and return the outermost layer."""
    if layer is env:
        return wrapped_layer
    next(parent for parent in list_layers(env)[0] if parent.env is layer).env = wrapped_layer
    return env


def list_gymnasium_envs(env: Any) -> list[gym.Env]:
    """Return the outermost Gymnasium layer of each simulator of ``env`` that has one."""
    stacks = ([layer for layer in layers if isinstance(layer, gym.Env)] for layers in list_layers(env))
    return [layers[0] for layers in stacks if layers]


def get_max_episode_steps(env: Any, default: int) -> int:
    """Return a step count by which every episode of ``env`` is declared to end, or ``default`` if there is none."""
    return max(_get_simulator_limit(layers, default) for layers in list_layers(env))


def _get_simulator_limit(layers: list[Any], default: int) -> int:
    spec = getattr(layers[-1], "spec", None)
    limits = [getattr(spec, "max_episode_steps", None)]
    limits.append(getattr(spec, "kwargs", {}).get("max_num_frames_per_episode"))  # Atari: an upper bound on steps.
    for layer in layers:
        values = [vars(layer).get(name) for name in _LIMIT_ATTRIBUTES]
        is_time_limit = isinstance(layer, gym.wrappers.TimeLimit | StepCounter)
        # Elsewhere such an attribute may count something else, so it can only raise the default.
        limits += [
            value if is_time_limit else max(value, default)
            for value in values
            if isinstance(value, Real) and 0 < float(value) < math.inf
        ]
    # The environment enforces the smallest limit itself, and layers that repeat actions count different steps.
    return int(max(filter(None, limits), default=default))
