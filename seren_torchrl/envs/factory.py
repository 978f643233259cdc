"""Creation of a TorchRL environment from an id, a factory or an instance."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from numbers import Integral
from typing import Any

import gymnasium as gym
from torchrl.envs import EnvBase, SerialEnv

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.memory import iterate_within_memory
from seren_torchrl.envs.action_masks import ActionMaskWrapper, expose_mask_entry, find_mask_source, make_mask_encoder
from seren_torchrl.envs.action_repeat import ActionRepeatWrapper
from seren_torchrl.envs.encoders import Encoder
from seren_torchrl.envs.gymnasium import GymnasiumEnv, make_action_spec, reset_env
from seren_torchrl.envs.lookup import Wrapper, apply_wrapper, make_named_env, wrap_setup_errors
from seren_torchrl.envs.precision import add_precision_check
from seren_torchrl.envs.preprocessing import PreprocessingWrapper, make_features, report_dropped_text
from seren_torchrl.envs.suites import get_env_suite, load_suite
from seren_torchrl.envs.suites.base import PREPROCESSING_VERSION, Suite
from seren_torchrl.envs.torchrl import prepare_torchrl_env, report_text_entries

type EnvSource = str | gym.Env | EnvBase | Callable[..., gym.Env | EnvBase]


def make_env(
    env: EnvSource,
    *,
    num_envs: int | None = None,
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    action_repeat: int = 1,
    preprocessing_version: int = PREPROCESSING_VERSION,
    **kwargs: Any,
) -> EnvBase:
    """Create a TorchRL environment that is ready for :func:`make_agent`.

    A Gymnasium environment's observations become one ``"observation"``: a ``Box`` keeps its shape; categories and
    MiniGrid's cells and missions become one-hot; other text is left out; and the rest is flattened. If images come with
    other entries, the keys are ``"image_0"``, ... and ``"vector"``. An Atari game gets the Atari 100K preprocessing and
    a ``"life_lost"`` entry. A goal-conditioned observation keeps the keys ``"observation"``, ``"achieved_goal"`` and
    ``"desired_goal"``. A TorchRL environment keeps its keys, and its categories become one-hot.

    An action mask becomes the bool entry ``"action_mask"`` ``[*batch, N]``. To find it, the environment is reset once.

    Args:
        env: A Gymnasium id (``"module:Id"`` imports the module first), a function that returns a Gymnasium or TorchRL
            environment (or ``"module:function"``), or an instance, which is copied for any further environments.
        num_envs: The number of environments, stepped together in this process with batch size ``[num_envs]``.
        seed: Seeds the reset of every episode.
        env_kwargs: Arguments of the environment's constructor. Unlike ``kwargs``, they can have the names above.
        wrappers: Applied in order to each environment: functions, names in ``gymnasium.wrappers``, ``"module:Name"``,
            or ``{name: arguments}``.
        action_repeat: The number of steps of the wrapped Gymnasium environment for which each action is applied. Their
            rewards are summed. The repetition stops when the episode ends or the action mask forbids the action.
        preprocessing_version: 1 gives the observations that runs of formats 1 and 2 were trained on, which have no
            action mask unless the environment is a TorchRL one.

    Examples:
        >>> make_env("DeepSea-v0", size=5, num_envs=2).rollout(5)["observation"].shape
        torch.Size([2, 5, 5, 5])
    """
    if num_envs is not None and num_envs < 1:
        raise SetupError(f"num_envs must be at least 1, not {num_envs}.")
    if not isinstance(action_repeat, Integral) or action_repeat < 1:
        raise SetupError(f"action_repeat must be an integer of at least 1, not {action_repeat!r}.")
    kwargs = {**(env_kwargs or {}), **kwargs}
    name = env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)
    with wrap_setup_errors(f"make the environment '{name}'"):
        sources = (copy_env_source(env) if index else env for index in iterate_within_memory(num_envs or 1, "num_envs"))
        envs = [_instantiate_env(source, kwargs, preprocessing_version) for source in sources]
        if len(envs) > 1 and envs[0] is envs[1]:
            raise SetupError("The function returns the same environment each time. Create a new one in it.")
        envs = [_check_env_type(reduce(apply_wrapper, wrappers, instance)) for instance in envs]
        suite = load_suite(get_env_suite(envs[0]), preprocessing_version)
        if action_repeat > 1 and isinstance(envs[0], EnvBase):
            raise SetupError(f"action_repeat={action_repeat} needs a Gymnasium environment, not a TorchRL one.")
        if action_repeat > 1 and suite.repeat_argument:
            raise SetupError(
                f"action_repeat={action_repeat} does not apply to '{name}', which repeats actions itself. "
                f"Set its argument {suite.repeat_argument} instead."
            )
        if not isinstance(envs[0], EnvBase):
            batch_size = () if num_envs is None else (num_envs,)
            envs = _prepare_gymnasium_envs(envs, suite, action_repeat)
            result = GymnasiumEnv(envs, batch_size, suite.info_flags, ignore_masks=suite.version == 1)
        elif num_envs is None:
            result = prepare_torchrl_env(envs[0], suite)
        elif envs[0].batch_size:
            raise SetupError("The environment is already batched. Pass a single one, and set num_envs.")
        else:
            result = SerialEnv(num_envs, [partial(_identity, prepare_torchrl_env(member, suite)) for member in envs])
            seed = secrets.randbits(31) if seed is None else seed  # Otherwise copies would generate equal episodes.
        report_text_entries(result)
        if seed is not None:
            result.set_seed(seed)
    return result


def copy_env_source(env: EnvSource) -> EnvSource:
    """Return a source of environments that is equivalent to ``env`` and shares no simulator with it."""
    if not isinstance(env, gym.Env | EnvBase):
        return env
    with wrap_setup_errors("copy the environment", advice="Pass a function that creates it."):
        return load_suite(get_env_suite(env)).copy(env)


def _instantiate_env(source: EnvSource, kwargs: Mapping[str, Any], version: int) -> Any:
    if isinstance(source, str):
        return _check_env_type(make_named_env(source, kwargs, version))
    if not isinstance(source, gym.Env | EnvBase):
        return _check_env_type(source(**kwargs) if callable(source) else source)
    if kwargs:
        raise SetupError(f"An environment instance cannot take {', '.join(kwargs)}.")
    return source


def _check_env_type(env: Any) -> Any:
    if not isinstance(env, gym.Env | EnvBase):
        raise SetupError(f"Expected one Gymnasium or TorchRL environment, not a {type(env).__name__}.")
    return env


def _prepare_gymnasium_envs(envs: Sequence[gym.Env], suite: Suite, action_repeat: int) -> list[gym.Env]:
    """Wrap each of ``envs`` to return the observations and the mask that :class:`GymnasiumEnv` expects."""
    if not (hasattr(envs[0], "observation_space") and hasattr(envs[0], "action_space")):
        raise SetupError(f"{type(envs[0].unwrapped).__name__} must set observation_space and action_space.")
    envs = [suite.wrap(env) for env in envs]
    if suite.version > 1:
        envs = [expose_mask_entry(add_precision_check(env)) for env in envs]
    first_env, mask_size = envs[0], 0
    action_spec = make_action_spec(first_env.action_space)
    probe = cache(partial(reset_env, first_env, seed=0))
    encoding = suite.make_encoding(first_env, lambda: probe()[0])
    features = make_features(encoding.encoders, keep_goal_keys=suite.version > 1)
    report_dropped_text(encoding.dropped_text)
    is_maskable = suite.version > 1 and not action_spec.dtype.is_floating_point
    if is_maskable and (source := find_mask_source(first_env, probe()[1])):
        mask_encoder = make_mask_encoder(first_env, source, action_spec, *probe())
        envs = [ActionMaskWrapper(env, source, mask_encoder) for env in envs]
        (mask_size,) = mask_encoder.output_shape
    if action_repeat > 1:
        envs = [ActionRepeatWrapper(env, action_repeat, is_masked=mask_size > 0) for env in envs]
    root_encoder = encoding.encoders.get(())
    if not mask_size and type(root_encoder) is Encoder and root_encoder.input_dtype.kind == "f":
        return list(envs)  # A float Box needs no wrapper, which would slow down the fastest simulators.
    return [PreprocessingWrapper(env, features, mask_size, encoding.validate) for env in envs]


def _identity(env: EnvBase) -> EnvBase:
    return env
