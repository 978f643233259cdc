import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.data import Categorical, ReplayBuffer, Unbounded

from seren_torchrl import EpisodicCounts, LinkedStorage, make_env
from tests.helpers import assert_close, make_small_agent


def make_counts():
    return EpisodicCounts({"observation": Unbounded(1)}, Categorical(2))


def make_transitions(*rows):
    """Create transitions from rows of ``(state, action, next_state, done, env_index)``."""
    state, action, next_state, done, env_index = torch.tensor(rows).T
    next_entries = {"observation": next_state[:, None].float(), "done": done[:, None].bool()}
    return TensorDict(
        observation=state[:, None].float(), action=action, next=next_entries, env_index=env_index, batch_size=len(rows)
    )


def evaluate_states(counts, *state_indices):
    return counts(TensorDict(observation=torch.tensor(state_indices)[:, None].float(), batch_size=[len(state_indices)]))


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_episodic_counts_record_discovery_only_on_first_visit_in_episode(batch_size):
    counts = make_counts()
    # The first episode visits states 0, 1, 0, 1. The second visits 0, 0, 1.
    transitions = make_transitions((0, 1, 1, 0, 0), (1, 0, 0, 0, 0), (0, 1, 1, 1, 0), (0, 0, 0, 0, 0), (0, 1, 1, 0, 0))
    for batch in transitions.split(batch_size):
        counts.observe(batch)
    assert_close(evaluate_states(counts, 0, 1), [[0, 2 / 3**2], [0, 1]])


def test_episodic_counts_track_episodes_per_environment():
    counts = make_counts()
    counts.observe(make_transitions((0, 1, 1, 0, 0), (0, 1, 1, 1, 1), (1, 0, 0, 0, 0), (1, 1, 0, 0, 1)))
    assert_close(evaluate_states(counts, 0, 1), [[1, 2 / 2**2], [0, 1]])


def test_episodic_counts_infer_episode_start_from_state_discontinuity():
    counts = make_counts()
    counts.observe(make_transitions((0, 1, 1, 0, 0), (0, 1, 1, 0, 0)).exclude("env_index", ("next", "done")))
    assert_close(evaluate_states(counts, 0), [[1, 2 / 2**2]])


def test_episodic_counts_separate_environments_in_user_linked_buffer():
    env, buffer = make_env("FrozenLake-v1", num_envs=3, seed=0), ReplayBuffer(storage=LinkedStorage(200))
    agent, user_buffer_agent = (
        make_small_agent(env, uncertainty="episodic", **options) for options in ({}, {"buffer": buffer})
    )
    options = {"frames_per_batch": 6, "total_frames": 90, "auto_register_policy_transforms": False}
    for batch in Collector(env, agent.actor, **options):
        agent.extend(batch)
        buffer.extend(batch.reshape(-1))
        user_buffer_agent.update()
    assert 0 < agent.source.discoveries.sum() < 2 * 90
    assert torch.equal(agent.source.discoveries, user_buffer_agent.source.discoveries)


@pytest.mark.parametrize("num_envs", [1, 3])
def test_episodic_discoveries_equal_counts_when_no_state_repeats(num_envs):
    env = make_env("DeepSea-v0", size=3, num_envs=num_envs)
    agent = make_small_agent(env, uncertainty="episodic")
    options = {"frames_per_batch": 12, "total_frames": 48, "auto_register_policy_transforms": False}
    for batch in Collector(env, agent.actor, **options):
        agent.extend(batch)
        agent.update()
    assert agent.source.counts.sum() == 2 * 48
    assert torch.equal(agent.source.discoveries, agent.source.counts)
