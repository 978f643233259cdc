"""The baselines, and the reductions of SEREN to them (the paper's section 3.4)."""

from copy import deepcopy

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Categorical
from torchrl.envs import GymEnv, InitTracker
from torchrl.modules import EGreedyModule

import seren_torchrl as seren
from seren_torchrl import SetupError, make_agent, make_env
from seren_torchrl._accelerated.optimizers import FusedAdam, FusedSoftUpdate
from tests.agent.helpers import make_deep_sea
from tests.helpers import (
    FixedLengthEnv,
    assert_close,
    clone_state_dict,
    find_changed_keys,
    make_collector,
    make_constant_policy,
    make_small_agent,
    make_tabular_ensemble,
    run_training,
)


def test_random_gate_with_uniform_explorer_matches_epsilon_greedy():
    spec, greedy_policy = Categorical(4), seren.GreedyPolicy(make_tabular_ensemble([[0, 0, 1, 0]]))
    actor = seren.ImpulseSwitchActor(greedy_policy, seren.UniformPolicy(spec), seren.RandomGate(0.4), action_spec=spec)
    observations = TensorDict(observation=torch.ones(20_000, 1), batch_size=[20_000])
    for actions in (actor(observations.clone()), EGreedyModule(spec, 0.4, 0.4)(greedy_policy(observations.clone()))):
        assert_close(actions["action"].bincount() / len(observations), [0.1, 0.1, 0.7, 0.1], atol=0.01, rtol=0)


def test_always_active_explorer_with_bonus_matches_intrinsic_method():
    exploiter_settings = {"epsilon": 0.3, "epsilon_frames": 0, "members": 1, "mask_probability": 0, "prior_scale": 0}
    options = {"bonus": 0.3, "uncertainty": "counts", "calibrate": False, "normalize_observations": False}
    agent = make_agent(
        make_deep_sea(), "intrinsic", warmup_frames=0, round_frames=2, exploiter=exploiter_settings, **options
    )
    counts, learner, env = deepcopy(agent.source), agent.learners["exploiter"], make_deep_sea()
    critic = seren.ExplorerCritic(deepcopy(learner.loss.value_network))
    explorer, loss = seren.GreedyPolicy(critic, epsilon=0.3), seren.DQNExplorerLoss(critic, gamma=0.99)
    actor = seren.ImpulseSwitchActor(
        make_constant_policy(0), explorer, seren.RandomGate(1), action_spec=env.action_spec
    )
    optimizer, updater = FusedAdam(loss.parameters(), 1e-3), FusedSoftUpdate(loss, loss.get_target_pairs, 0.05)
    original_step, sampled_indices = learner.step, []
    learner.step = lambda batch: sampled_indices.append(batch["row_index"]) or original_step(batch)
    agent.buffer.append_transform(lambda rows: rows.set("row_index", agent.frames + torch.arange(2)), invert=True)

    history = []
    collectors = [iter(make_collector(make_deep_sea(), agent.actor, 200, 2)), iter(make_collector(env, actor, 200, 2))]
    for seed in range(100):
        batches = []
        for collector in collectors:
            torch.manual_seed(seed)
            batches.append(next(collector))
        agent_batch, reference_batch = batches
        assert torch.equal(reference_batch["action"], agent_batch["action"]) and reference_batch["switch"].all()
        agent.extend(agent_batch)
        agent.update()
        history.append(reference_batch)
        counts.observe(reference_batch)
        batch = seren.UncertaintyRewardTransform(counts)(torch.cat(history)[sampled_indices[-1]])
        batch["next", "explorer_reward"] = batch["next", "reward"] + 0.3 * batch["next", "explorer_reward"]
        optimizer.minimize([loss(batch)["loss_value"]])
        updater.step()
    assert len(torch.cat(history)["observation"].unique(dim=0)) > 4  # The episodes cover more than one trajectory.
    assert not find_changed_keys(critic.network, clone_state_dict(learner.loss.value_network))


@pytest.mark.parametrize(
    ("name", "settings", "gate_settings"),
    [
        ("CartPole-v1", {}, {"gate": "value_gap", "cost": "fixed", "beta": 1e9}),
        ("CartPole-v1", {}, {"gate": "learned", "cost": "fixed", "beta": 1e9, "switcher": {"epsilon": 0}}),
        ("Pendulum-v1", {}, {"gate": "random", "switch_schedule": [[0, 0]], "uncertainty": "rnd"}),
        ("Pendulum-v1", {"learner": "td3"}, {"gate": "random", "switch_schedule": [[0, 0]]}),
    ],
)
def test_inactive_gate_matches_exploiter_only_training(name, settings, gate_settings):
    def train_agent(overrides):
        torch.manual_seed(0)
        env = make_env(name, seed=0)
        return run_training(make_small_agent(env, **settings, **overrides), env, 100)

    gated_agent, base_agent = train_agent(gate_settings), train_agent({"gate": "none"})
    assert gated_agent.learners["explorer"].updates and not gated_agent.buffer[20:]["switch"].any()
    assert not find_changed_keys(gated_agent.losses["exploiter"], clone_state_dict(base_agent.losses["exploiter"]))


@pytest.mark.parametrize("env_factory", [lambda: make_env("CartPole-v1", num_envs=2), lambda: GymEnv("CartPole-v1")])
def test_bootstrapped_policy_keeps_member_for_episode(env_factory):
    env = env_factory()
    if "is_init" not in env.observation_spec:
        with pytest.raises(SetupError, match="InitTracker"):
            make_agent(env, "bootstrapped")
        env = env.append_transform(InitTracker())
    policy, state, change_count = make_agent(env, "bootstrapped").actor.exploiter, env.reset(), 0
    member = policy(state)["member"]
    for _ in range(100):
        _, state = env.step_and_maybe_reset(state)
        previous_member, member = member, policy(state)["member"]
        assert not ((member != previous_member) & ~state["is_init"]).any()
        expected_action = policy.critic.members(state).argmax(-1).gather(0, member.movedim(-1, 0))
        assert torch.equal(policy.actions.to_index(state["action"]), expected_action.movedim(0, -1))
        change_count += (member != previous_member).sum()
    assert change_count >= 2


@pytest.mark.parametrize("optimal_action", [11.0, 28.0])
def test_td3_finds_optimal_action_with_delayed_actor_updates(optimal_action):
    env = make_env(
        lambda: FixedLengthEnv(
            gym.spaces.Box(10.0, 30.0, (1,)), reward_function=lambda action: -abs(action[0] - optimal_action) / 10
        )
    )
    exploiter_settings = {"update_interval": 1, "lr": 1e-3}
    agent = make_agent(
        env, "base", learner="td3", warmup_frames=200, update_mode="traced", exploiter=exploiter_settings
    )
    assert (
        seren.evaluate(run_training(agent, env, 800).actor, env) > -0.15
    )  # The midpoint, 20, has a return of -0.8 or less.
    optimizer, loss = agent.learners["exploiter"].optimizer, agent.losses["exploiter"]
    step_counts = [
        optimizer.state[module.network.weight_0]["step"] for module in (loss.value_network, loss.actor_network)
    ]
    assert step_counts == [600, 300]
