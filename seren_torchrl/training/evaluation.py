"""Evaluation of a policy on whole episodes."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from seren_torchrl.envs.gymnasium import GymnasiumEnv
from seren_torchrl.envs.layers import get_max_episode_steps, list_layers
from seren_torchrl.envs.normalizers import EnvNormalizers
from seren_torchrl.functional.batching import select_by_condition
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.modes import use_eval_mode

logger = logging.getLogger(__name__)

#: The maximum number of simulators that a run's evaluation builds. Further episodes reuse them.
MAX_EVAL_ENVS = 20
#: A run's cap on the steps of an evaluation episode, where the environment declares no time limit.
DEFAULT_MAX_STEPS = 10_000


def evaluate(
    policy: TensorDictModuleBase,
    env: EnvBase,
    *,
    max_steps: int | None = None,
    frames: int = 0,
    epsilon: float = 0.0,
    device: torch.device | str | None = None,
) -> Tensor:
    """Run the deterministic policy and return its raw episode returns ``[episodes]``, by default one per environment.

    During the call the policy is in eval mode and the environment's running normalizers are frozen. Returns are sums
    of the rewards before any such normalizer.

    Args:
        policy: Any TorchRL policy. An :class:`ImpulseSwitchActor` uses only its Exploiter.
        env: The environment. Batch it to run several episodes.
        max_steps: The step count at which an unfinished episode is truncated. Its environment is not reset. By
            default it is the environment's declared time limit, or else 30,000, with a warning if that truncates one.
        frames: Start new episodes until this many steps are taken in total. Episodes in progress run to their end,
            so that long episodes are not under-represented.
        epsilon: The probability of a uniformly random action, which breaks a deterministic policy's loops.
        device: The policy's device, if it differs from the environment's.

    Examples:
        >>> from seren_torchrl import make_agent, make_env
        >>> env = make_env("CartPole-v1", num_envs=3)
        >>> evaluate(make_agent(env).actor, env).shape
        torch.Size([3])
    """
    step_cap = get_max_episode_steps(env, default=30_000) if max_steps is None else max_steps
    result = run_evaluation(policy, env, max_steps=step_cap, frames=frames, epsilon=epsilon, device=device)
    if result.capped_count and max_steps is None:
        logger.warning(
            f"{result.capped_count} episode(s) were truncated at {step_cap} steps. Set max_steps to change that."
        )
    return result.returns


@dataclass(frozen=True)
class EvaluationResult:
    """The raw ``returns [episodes]``, and how many of those episodes were truncated at ``max_steps`` steps.

    ``success_rate`` is the fraction of the episodes in which any step had a true success flag, or None if no step had
    a flag.
    """

    returns: Tensor
    capped_count: int
    max_steps: int
    success_rate: float | None = None


@torch.no_grad()
def run_evaluation(
    policy: TensorDictModuleBase,
    env: EnvBase,
    *,
    max_steps: int | None,
    frames: int = 0,
    epsilon: float = 0.0,
    device: torch.device | str | None = None,
    episodes: int | None = None,
    get_seed: Callable[[int], int] | None = None,
    on_step: Callable[[], None] = lambda: None,
) -> EvaluationResult:
    """Evaluate as :func:`evaluate` does, on any number of episodes.

    Args:
        episodes: The minimum number of episodes. They run in consecutive batches of ``env``'s size.
        get_seed: Maps the index of a batch's first episode to the batch's seed.
        on_step: Called before each step. It can raise to abort the evaluation.
    """
    env_count, normalizers = env.batch_size.numel(), EnvNormalizers(env)
    episodes = episodes or env_count
    max_steps = get_max_episode_steps(env, DEFAULT_MAX_STEPS) if max_steps is None else max_steps

    def act(state: TensorDictBase) -> TensorDictBase:
        on_step()
        state = policy(state if device is None else state.to(device)).to(env.device or "cpu")
        return _apply_epsilon_greedy(state, env, epsilon) if epsilon else state

    returns: list[float] = []
    successes: list[bool | None] = []
    capped_count = frame_count = 0
    with (
        use_eval_mode(policy) if isinstance(policy, nn.Module) else nullcontext(),
        set_exploration_type(ExplorationType.DETERMINISTIC),
        normalizers.preserve_statistics(),
        normalizers.record_raw_rewards() as (recorded_env, reward_key),
    ):
        for first_episode in range(0, episodes, env_count):
            if get_seed is not None:
                env.set_seed(get_seed(first_episode))
            is_active = torch.arange(env_count) < episodes - first_episode
            min_frames = frames - frame_count if first_episode + env_count >= episodes else 0
            batch_returns, batch_successes, batch_capped_count, batch_frames = _run_batch(
                act, recorded_env, reward_key, is_active, max_steps, min_frames
            )
            returns += batch_returns
            successes += batch_successes
            capped_count, frame_count = capped_count + batch_capped_count, frame_count + batch_frames
    success_rate = successes.count(True) / len(returns) if set(successes) != {None} else None
    return EvaluationResult(torch.tensor(returns, dtype=torch.float64), capped_count, max_steps, success_rate)


def _run_batch(
    act: Callable[[TensorDictBase], TensorDictBase],
    env: EnvBase,
    reward_key: NestedKey,
    is_active: Tensor,
    max_steps: int,
    min_frames: int,
) -> tuple[list[float], list[bool | None], int, int]:
    """Run the environments that ``is_active [envs]`` selects.

    Returns the episodes' returns and success flags, the number of capped episodes, and the frame count.
    """
    env_count, frames_per_step = len(is_active), int(is_active.sum())
    running_returns, lengths = torch.zeros(env_count, dtype=torch.float64), torch.zeros(env_count, dtype=torch.int64)
    returns: list[list[float]] = [[] for _ in range(env_count)]
    flag_sources = dict.fromkeys(
        layer for layers in list_layers(env) for layer in layers if isinstance(layer, GymnasiumEnv)
    )
    running_successes: dict[int, bool] = {}
    successes: list[bool | None] = []
    state, frame_count, capped_count = env.reset(), 0, 0
    while is_active.any():
        state = act(state)
        if not is_active.all():  # Lets the environment skip the finished simulators.
            state.set("_step", is_active.reshape(env.batch_size))
        transition, state = env.step_and_maybe_reset(state)
        running_returns += transition["next"][reward_key].cpu().flatten()
        for index, flag in enumerate(flag for source in flag_sources for flag in source.success_flags):
            if flag is not None:
                running_successes[index] = flag or running_successes.get(index, False)
        lengths, frame_count = lengths + 1, frame_count + frames_per_step
        is_done = transition["next", "done"].cpu().flatten()
        has_ended = is_active & (is_done | (lengths >= max_steps))
        if not has_ended.any():
            continue
        for index in has_ended.nonzero().flatten().tolist():
            returns[index].append(running_returns[index].item())
            successes.append(running_successes.pop(index, None))
        running_returns[has_ended], lengths[has_ended] = 0, 0
        is_capped = has_ended & ~is_done
        capped_count += int(is_capped.sum())
        is_active = is_active & ~(has_ended if frame_count >= min_frames else is_capped)
    return [value for env_returns in returns for value in env_returns], successes, capped_count, frame_count


def _apply_epsilon_greedy(state: TensorDictBase, env: EnvBase, epsilon: float) -> TensorDictBase:
    is_random = torch.rand(env.batch_size) < epsilon
    if not is_random.any():
        return state
    actions, action = ActionSpace(env.full_action_spec_unbatched[env.action_key]), state[env.action_key]
    uniform = actions.sample_uniform(env.batch_size, action.device, state.get("action_mask", None))
    return state.set(env.action_key, select_by_condition(is_random.unsqueeze(-1).to(action.device), uniform, action))
