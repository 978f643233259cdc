import gymnasium as gym
import pytest
import torch
from torchrl.data import Binary
from torchrl.envs import Transform

from seren_torchrl import DQNExploiterLoss, evaluate, make_agent, make_env
from tests.helpers import (
    FixedLengthEnv,
    assert_close,
    attach_updater,
    make_tabular_ensemble,
    make_transition_pair,
    run_training,
)


class RandomMaskTransform(Transform):
    """Allows two of four actions at each step, and asserts that the executed action is one of them."""

    def _call(self, next_tensordict):
        return next_tensordict.set("action_mask", torch.rand(*next_tensordict.shape, 4).argsort(-1) < 2)

    def _reset(self, tensordict, next_tensordict):
        return self._call(next_tensordict)

    def _step(self, tensordict, next_tensordict):
        assert tensordict["action_mask"].gather(-1, tensordict["action"].unsqueeze(-1)).all()
        return self._call(next_tensordict)

    def transform_observation_spec(self, spec):
        return spec.set("action_mask", Binary(4, (*spec.shape, 4), dtype=torch.bool))


@pytest.mark.parametrize(
    ("method", "settings"), [("seren", {"explorer": {"epsilon": 0.5}}), ("base", {}), ("bootstrapped", {})], ids=str
)
def test_agent_never_selects_masked_actions(method, settings):
    env = make_env(lambda: FixedLengthEnv(gym.spaces.Discrete(4), episode_length=5), num_envs=3).append_transform(
        RandomMaskTransform()
    )
    agent = make_agent(env, method, warmup_frames=30, repeat_actions=True, **settings)
    assert ("next", "action_mask") in run_training(agent, env, 150, 30).buffer[:]
    assert evaluate(agent.actor, env, epsilon=0.5).tolist() == [5, 5, 5]


@pytest.mark.parametrize("double", [False, True])
def test_dqn_target_uses_best_allowed_action(double):
    loss = attach_updater(
        DQNExploiterLoss(make_tabular_ensemble([[0, 0], [2, 10]]), gamma=0.5, double=double, reduction="none")
    )
    data = make_transition_pair([0, 0], reward=[0.0, 3.0]).set(
        ("next", "action_mask"), torch.tensor([[True, False], [False] * 2])
    )
    assert_close(loss(data)["loss_value"], [1, 9])
