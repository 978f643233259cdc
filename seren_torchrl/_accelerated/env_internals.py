"""Access to the parts of TorchRL's environments and transforms that have no public accessor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensordict import TensorDict, TensorDictBase
from torchrl.envs import EnvBase, GymWrapper, SerialEnv, Transform, VecNorm, VecNormV2


def get_serial_envs(env: SerialEnv) -> list[EnvBase]:
    """Return the environments that ``env`` steps, starting them if necessary."""
    if env.is_closed:
        env.start()
    return env._envs


def get_gym_env(env: GymWrapper) -> Any:
    """Return the outermost Gymnasium wrapper inside ``env``."""
    return env._env


def wrap_gym_env(env: GymWrapper, wrapper: Callable[[Any], Any]) -> None:
    """Apply a Gymnasium ``wrapper`` in place to the environment that ``env`` steps."""
    env._env = wrapper(env._env)


def get_vecnorm_statistics(transform: VecNorm | VecNormV2) -> dict[str, TensorDictBase]:
    """Return the tensordicts that ``transform`` updates in place, by attribute name, allocating them if necessary."""
    if isinstance(transform, VecNormV2):
        if transform._loc is None:
            transform._maybe_stateful_init(transform.parent.fake_tensordict()["next"])
        return {"_loc": transform._loc, "_var": transform._var, "_count": transform._count}
    if transform._td is None:
        transform._td = TensorDict()
    return {"_td": transform._td}


@contextmanager
def hook_transform_step(transform: Transform, hook: Callable[[TensorDictBase], None]) -> Iterator[None]:
    """Call ``hook`` with each step's ``"next"`` tensordict before ``transform`` changes it."""
    step = transform._step

    def step_with_hook(tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        hook(next_tensordict)
        return step(tensordict, next_tensordict)

    transform._step = step_with_hook
    try:
        yield
    finally:
        transform._step = step
