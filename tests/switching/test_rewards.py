from functools import partial

import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.data import Categorical, LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer
from torchrl.envs import GymEnv, ParallelEnv, check_env_specs
from torchrl.modules import MLP

from seren_torchrl import EnsembleMLP, EnsembleValueModule, FixedCost, UncertaintyRewardTransform, make_agent, make_env
from tests.helpers import (
    assert_close,
    clone_state_dict,
    find_changed_keys,
    make_collector,
    make_tabular_ensemble,
    make_transition_pair,
)


def make_ensemble():
    return make_tabular_ensemble([[0, 0], [0, 0]], [[2, 4], [6, 6]])  # L = [[2, 8], [18, 18]]


def double_weights(module):
    for weight in module.parameters():
        weight.data *= 2


def test_reward_transform_applies_equations_3_and_5_to_executed_action():
    next_tensordict = UncertaintyRewardTransform(make_ensemble(), 0.5)(make_transition_pair([0, 1]))["next"]
    assert_close(next_tensordict["explorer_reward"], [[2], [8]])
    assert_close(next_tensordict["switcher_reward"], [[2], [7.5]])
    assert not next_tensordict["switcher_reward"].requires_grad


def test_reward_transform_supports_custom_keys_batch_shapes_and_next_state_sources():
    module = TensorDictModule(lambda x, a: x[..., 1] + a, [("next", "observation"), "control"], ["uncertainty"])
    keys = {"action_key": "control", "switch_key": "g", "explorer_reward_key": ("r", "re"), "switcher_reward_key": "rg"}
    data = make_transition_pair([0, 1]).rename_key_("action", "control").rename_key_("switch", "g").expand(3, 2)
    next_tensordict = UncertaintyRewardTransform(module, 0.5, **keys)(data)["next"]
    assert_close(next_tensordict["r", "re"], [[[1], [2]]] * 3)
    assert_close(next_tensordict["rg"], [[[1], [1.5]]] * 3)


@pytest.mark.parametrize("buffer_class", [ReplayBuffer, TensorDictReplayBuffer])
def test_sampled_rewards_use_current_weights_and_cost(buffer_class):
    source, cost = make_ensemble(), FixedCost(0.5)
    buffer = buffer_class(storage=LazyTensorStorage(10), transform=UncertaintyRewardTransform(source, cost))
    buffer.extend(make_transition_pair([0, 1])[1:])
    assert_close(buffer.sample(1)["next", "switcher_reward"], [[7.5]])
    double_weights(source)
    cost.beta.fill_(2)
    assert_close(buffer.sample(1)["next", "switcher_reward"], [[30]])
    assert source.training


@pytest.mark.parametrize("kind", ["module", "ensemble"])
def test_prefetching_preserves_source_gradients(kind):
    network = MLP(2, 1 if kind == "module" else 2, num_cells=[64] * 4)
    if kind == "module":
        source = TensorDictModule(network, ["observation"], ["uncertainty"])
    else:
        source = EnsembleValueModule(network, Categorical(2), num_members=2)
    transform, weights = UncertaintyRewardTransform(source), list(source.parameters())
    buffer = ReplayBuffer(storage=LazyTensorStorage(10), transform=transform, prefetch=2, batch_size=256)
    buffer.extend(make_transition_pair([0, 1]))
    for _ in range(50):
        grads = torch.autograd.grad(source(buffer.sample())["uncertainty"].sum(), weights)
        assert all(grad.isfinite().all() for grad in grads)


def test_buffer_loads_does_not_overwrite_source_weights(tmp_path):
    source = make_ensemble()
    buffer = ReplayBuffer(storage=LazyTensorStorage(10), transform=UncertaintyRewardTransform(source))
    buffer.extend(make_transition_pair([0, 1]))
    buffer.dumps(tmp_path)
    double_weights(source)
    initial_state = clone_state_dict(source)
    buffer.loads(tmp_path)
    assert not find_changed_keys(source, initial_state)


@pytest.mark.parametrize("num_envs", [None, 3])
@pytest.mark.parametrize("attach_to", ["env", "postproc"])
def test_rewards_at_collection_match_rewards_at_sampling(attach_to, num_envs):
    env = make_env("CartPole-v1", num_envs=num_envs)
    agent = make_agent(env, warmup_frames=0, gate="stochastic")
    transform = UncertaintyRewardTransform(agent.uncertainty, 0.5)
    options = {"postproc": transform} if attach_to == "postproc" else {}
    if attach_to == "env":
        env = env.append_transform(transform)
        check_env_specs(env)
        assert env.reward_key == "reward"
    for batch in make_collector(env, agent.actor, 180, 90, **options):
        expected = agent.uncertainty(batch, batch["action"])
        assert batch["next", "done"].any()
        assert 0 < batch["switch"].sum() < 90
        assert_close(batch["next", "explorer_reward"], expected)
        assert_close(batch["next", "switcher_reward"], expected - 0.5 * batch["switch"])
        double_weights(agent.uncertainty)


def test_reward_transform_on_parallel_env_uses_current_weights():
    env = ParallelEnv(2, partial(GymEnv, "CartPole-v1"))
    source = EnsembleValueModule(EnsembleMLP(4, 2, num_members=3), env.action_spec_unbatched)
    env = env.append_transform(UncertaintyRewardTransform(source))
    try:
        env.rollout(2)
        double_weights(source)
        data = env.rollout(3)
    finally:
        env.close()
    assert torch.allclose(data["next", "explorer_reward"], source.uncertainty(data, data["action"]))
