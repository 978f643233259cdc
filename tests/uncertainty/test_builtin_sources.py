"""The built-in uncertainty sources."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch.distributions import Normal, kl_divergence
from torchrl.data import Categorical, Unbounded

from seren_torchrl import DynamicsDisagreement, LatentVariance, RandomDistillation, VisitCounts, make_agent, make_env
from seren_torchrl.config import registry
from seren_torchrl.functional.distributions import compute_gaussian_kl
from tests.helpers import UNIT_ACTION_SPEC, FixedLengthEnv, add_small_settings, assert_close

STATE_COUNT = 12
OBSERVATION_SPECS = {"observation": Unbounded((2,))}


def make_cyclic_transitions(discrete, step_count=240):
    """Create transitions that cycle through the first half of the states, with action 0 or actions below -0.7."""
    observations = torch.eye(STATE_COUNT)[torch.arange(step_count + 1) % (STATE_COUNT // 2)]
    action = torch.zeros(step_count, dtype=torch.int64) if discrete else -0.7 - 0.3 * torch.rand(step_count, 1)
    all_false = torch.zeros(step_count, 1, dtype=torch.bool)
    next_entries = {
        "observation": observations[1:],
        "reward": observations[1:, :1],
        "terminated": all_false,
        "done": all_false,
    }
    return TensorDict(
        observation=observations[:-1], action=action, switch=all_false, next=next_entries, batch_size=[step_count]
    )


@pytest.mark.parametrize("discrete", [True, False])
@pytest.mark.parametrize("name", registry.list_names("uncertainty"))
def test_source_decreases_with_data_and_stays_higher_on_unseen_states_and_actions(name, discrete):
    action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1.0, 1.0, (1,))
    env = make_env(
        lambda: FixedLengthEnv(action_space, observation_space=gym.spaces.Box(0, 1, (STATE_COUNT,), np.float32))
    )
    learner_settings = {"update_interval": 1, "lr": 3e-3, "batch_size": 32, "hidden": [32, 32]}
    defaults = {
        "exploiter": {**learner_settings, "gamma": 0.5},
        "source": learner_settings,
        "normalize_observations": False,
    }
    settings = {"uncertainty": name, "warmup_frames": 0, "update_mode": "traced", "gate": "random"}
    agent = make_agent(env, **add_small_settings(env, settings, defaults))
    trained_role = "exploiter" if name == "value" else "source"
    agent.learners = {key: learner for key, learner in agent.learners.items() if key == trained_role}
    transitions = make_cyclic_transitions(discrete)
    unseen_states = transitions.clone().set("observation", transitions["observation"].flip(-1))
    unseen_actions = 1 - transitions["action"] if discrete else -transitions["action"]
    initial_uncertainty = agent.source(transitions, transitions["action"]).mean()
    for _ in range(2):
        agent.extend(transitions)
        agent.update()
    final_uncertainty = agent.source(transitions, transitions["action"]).mean()
    assert final_uncertainty < initial_uncertainty / 2
    assert agent.source(unseen_states, transitions["action"]).mean() > 2 * final_uncertainty
    assert agent.source(transitions, unseen_actions).mean() > 2 * final_uncertainty


@pytest.mark.parametrize("source_class", [DynamicsDisagreement, LatentVariance, RandomDistillation, VisitCounts])
@pytest.mark.parametrize("batch", [(), (5,), (3, 4)])
def test_source_shapes_and_gradients_match_interface(source_class, batch):
    data = TensorDict(observation=torch.randint(9, (*batch, 2)).float(), batch_size=batch)
    discrete, proposals = source_class(OBSERVATION_SPECS, Categorical(3)), torch.randint(3, (2, *batch))
    all_values = discrete(data)
    assert all_values.shape == (*batch, 3)
    assert_close(discrete(data, proposals), all_values.expand(2, *batch, 3).gather(-1, proposals.unsqueeze(-1)))

    source, proposals = source_class(OBSERVATION_SPECS, UNIT_ACTION_SPEC), torch.rand(2, *batch, 1, requires_grad=True)
    values = source(data, proposals)
    assert_close(values[1], source(data, proposals[1]))
    assert values.requires_grad == source.exact
    if source.exact:
        values.sum().backward()
        assert proposals.grad.all()
        assert all(weight.grad is None for weight in source.parameters())


def test_dynamics_disagreement_matches_equation_46():
    source = DynamicsDisagreement(OBSERVATION_SPECS, Categorical(1), hidden=[])
    source.models.network.weight_0.data.zero_()
    source.models.network.bias_0.data = torch.tensor([[[0.0, 1.0]], [[1.0, 1.0]], [[5.0, 1.0]]])
    step = TensorDict(observation=torch.ones(2), action=0, next={"observation": torch.tensor([2.0, 1.0])})
    assert_close(source(step), [(7 + 0) / 2])
    assert_close(source.make_loss()(step)["loss_source"], (1 + 0 + 16 + 3 * 1) / 6)


def test_latent_variance_loss_matches_variational_bound():
    source = LatentVariance({"observation": Unbounded((1,))}, Categorical(1), hidden=[], features=1, num_members=2)
    for weight in source.parameters():
        weight.data.zero_()
    # z = x with negligible variance, the decoder outputs 0, and the particles predict z + 0 and z + 2.
    source.encoder.weight_0.data[0, 0], source.encoder.bias_0.data[0, 0, 1] = 1, -8
    source.transition.network.bias_0.data[1] = 2
    x = torch.tensor([[[1.0], [2.0], [9.0]]])
    entries = {"observation": x[:, :2], ("next", "observation"): x[:, 1:], "valid": torch.tensor([[True, False]])}
    sequence = TensorDict({**entries, "action": torch.zeros(1, 2, dtype=torch.int64)}, [1, 2])
    first_step_loss, second_step_loss = 50 * 1 + (7.5 + 0.5), 50 * 4 + (7.5 + 0.5)
    assert_close(
        source.errors(sequence, sequence["action"]), [[first_step_loss + second_step_loss, 0]], atol=1e-2, rtol=0
    )
    assert_close(source(sequence), [[[2], [2]]])


def test_gaussian_kl_matches_torch_distributions():
    mean, log_std, prior_mean, prior_log_std = torch.randn(4, 5, 3)
    expected = kl_divergence(Normal(mean, log_std.exp()), Normal(prior_mean, prior_log_std.exp())).sum(-1)
    assert_close(compute_gaussian_kl(mean, log_std, prior_mean, prior_log_std), expected)


def test_visit_counts_rarely_collide_on_50_000_pairs():
    counts = VisitCounts(OBSERVATION_SPECS, Categorical(2))
    grid = torch.cartesian_prod(torch.arange(250), torch.arange(-100, 100))
    transitions = TensorDict(observation=grid, action=torch.zeros(len(grid), dtype=torch.int64), batch_size=[len(grid)])
    counts.observe(transitions)
    assert ((counts(transitions) == torch.tensor([0.5, 1])).float().mean(0) > 0.99).all()
