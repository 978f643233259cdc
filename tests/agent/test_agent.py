from copy import deepcopy

import pytest
import torch
from torchrl.data import LazyTensorStorage, MultiStep, ReplayBuffer
from torchrl.envs import GymEnv, RenameTransform

from seren_torchrl import (
    BootstrapMaskTransform,
    EnsembleMLP,
    SetupError,
    TanhGaussianPolicy,
    UniformPolicy,
    make_agent,
    make_env,
)
from tests.helpers import (
    DEVICES,
    assert_close,
    clone_state_dict,
    find_changed_keys,
    make_collector,
    make_constant_policy,
    make_small_agent,
    run_training,
)

ENV_NAMES = ["CartPole-v1", "Pendulum-v1"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ENV_NAMES)
@pytest.mark.parametrize(
    "settings",
    [
        {"method": "base"},
        {"method": "paper"},
        {"gate": "value_gap"},
        {"gate": "value_gap", "rewards": "stored", "cost": "fixed"},
        {"gate": "learned", "rewards": "fresh"},
        {"gate": "learned", "switcher": {"members": 3, "mask_probability": 0.2, "dueling": True}},
        {"gate": "stochastic", "precision": "bfloat16", "exploiter": {"prior_scale": 1.0}},
    ],
    ids=str,
)
def test_update_changes_every_parameter_and_target(settings, name, device):
    env = make_env(name, num_envs=2).to(device)
    agent = make_small_agent(env, device=device, **settings)
    initial_state = {key: clone_state_dict(loss) for key, loss in agent.losses.items()}
    run_training(agent, env, 60)
    for key, loss in agent.losses.items():
        tensor_names = {name for name, _ in loss.named_parameters()}
        tensor_names |= {name for name in initial_state[key] if name.startswith("target")}
        assert tensor_names <= find_changed_keys(loss, initial_state[key])
    assert torch.tensor(list(agent.get_diagnostics().values())).isfinite().all()


@pytest.mark.parametrize("name", ["CartPole-v1", "InvertedPendulum-v5"])
@pytest.mark.parametrize("method", ["seren", "paper"])
def test_agent_trains_on_torchrl_env_with_custom_keys(name, method):
    env = GymEnv(name).append_transform(
        RenameTransform(["observation", "reward"], [("agent", "state"), "task_reward"], ["action"], ["control"])
    )
    agent = run_training(make_small_agent(env, method=method, gate="learned"), env, 60)
    assert {"control", ("agent", "state"), ("next", "task_reward")} <= set(agent.buffer[:].keys(True, True))
    assert all(learner.updates for learner in agent.learners.values())


@pytest.mark.parametrize("name", ENV_NAMES)
def test_actor_transform_and_loss_share_weights(name):
    env = make_env(name)
    agent = run_training(make_small_agent(env, gate="value_gap"), env, 60)
    batch, ensemble = agent.buffer.sample(8), agent.losses["exploiter"].value_network
    expected = ensemble.uncertainty(batch, batch["action"]).sqrt() / agent.uncertainty.scale.value
    assert_close(agent.actor.gate.critic.compute_immediate_reward(batch, batch["action"]), expected)
    assert_close(agent.reward_transform(batch)["next", "explorer_reward"], expected)


@pytest.mark.parametrize(("num_envs", "frames_per_batch"), [(None, 1), (None, 120), (8, 24)])
def test_learners_use_own_interval_lr_and_gamma_for_any_batch_size(num_envs, frames_per_batch):
    env = make_env("CartPole-v1", num_envs=num_envs)
    hyperparameters = {"exploiter": (0.5, 1e-3, 0.9), "explorer": (4, 2e-3, 0.8), "switcher": (30, 3e-3, 0.7)}
    settings = {
        name: dict(zip(("update_interval", "lr", "gamma"), row, strict=True)) for name, row in hyperparameters.items()
    }
    agent = run_training(make_small_agent(env, gate="learned", **settings), env, 120, frames_per_batch)
    actual = [
        (learner.updates, learner.optimizer.param_groups[0]["lr"], learner.loss.gamma)
        for learner in agent.learners.values()
    ]
    assert actual == [(200, 1e-3, 0.9), (25, 2e-3, 0.8), (3, 3e-3, 0.7)]


def test_buffer_stores_executed_action():
    env = make_env("Pendulum-v1")
    agent = make_small_agent(env, gate="stochastic", explorer_policy=make_constant_policy([1.5]), warmup_frames=0)
    stored = run_training(agent, env, 40).buffer[:]
    assert 0 < stored["switch"].sum() < 40
    assert torch.equal(stored["action"] == 1.5, stored["switch"])


@pytest.mark.parametrize(
    ("settings", "other_role"),
    [({"gate": "learned", "switcher": {"epsilon": 0.5}}, "switcher"), ({"gate": "value_gap"}, "explorer")],
    ids=str,
)
def test_explorer_policy_replaces_learned_explorer(settings, other_role):
    env, policy = make_env("CartPole-v1"), make_constant_policy(1)
    agent = run_training(make_small_agent(env, explorer_policy=policy, beta=0, **settings), env, 200)
    stored = agent.buffer[20:]
    assert stored["action"][stored["switch"].squeeze(-1)].unique().tolist() == [1]
    assert list(agent.learners) == ["exploiter", other_role]


@pytest.mark.parametrize("name", ENV_NAMES)
def test_separate_buffers_give_same_weights_as_shared_buffer(name):
    def train_agent(separate):
        torch.manual_seed(0)
        env = make_env(name, seed=0)
        agent = make_small_agent(env, exploiter={"n_steps": 1}, gate="learned")
        buffers = [ReplayBuffer(storage=LazyTensorStorage(200)) for _ in agent.learners] if separate else []
        for learner, buffer in zip(agent.learners.values(), buffers, strict=False):
            learner.buffer = buffer
        for batch in make_collector(env, agent.actor, 100):
            agent.extend(batch)
            for buffer in buffers:
                buffer.extend(agent.buffer[agent.frames - 20 : agent.frames])
            agent.update()
        return agent

    assert not find_changed_keys(train_agent(separate=True), clone_state_dict(train_agent(separate=False)))


@pytest.mark.parametrize(("rewards", "rewards_change"), [("stored", False), ("fresh", True)])
def test_stored_rewards_are_constant_and_fresh_rewards_track_ensemble(rewards, rewards_change):
    env = make_env("CartPole-v1")
    agent = run_training(make_small_agent(env, rewards=rewards), env, 20)
    view = agent.learners["explorer"].buffer
    initial_rewards = view[:20]["next", "explorer_reward"].clone()
    run_training(agent, env, 40)
    assert torch.equal(view[:20]["next", "explorer_reward"], initial_rewards) != rewards_change


def test_collector_writes_directly_to_agent_buffer():
    env = make_env("CartPole-v1")
    agent = make_small_agent(env, exploiter={"members": 3, "mask_probability": 0.2})
    for _ in make_collector(env, agent.actor, 60, replay_buffer=agent.buffer):
        agent.update()
    assert agent.learners["exploiter"].updates == 20
    assert isinstance(agent.buffer.transform[0], BootstrapMaskTransform)
    assert agent.buffer[:]["member_mask"].shape == (60, 3)


def test_base_method_anneals_epsilon_and_never_switches():
    env = make_env("CartPole-v1")
    agent = run_training(
        make_small_agent(env, method="base", exploiter={"epsilon": 0.2, "epsilon_frames": 80}), env, 40
    )
    assert_close(agent.actor.exploiter.epsilon, 0.6)
    assert not agent.buffer[20:]["switch"].any()


def test_load_state_dict_restores_scalers_without_refitting():
    env = make_env("Pendulum-v1")
    agent, restored = run_training(make_small_agent(env), env, 60), make_small_agent(env, seed=1)
    restored.load_state_dict(agent.state_dict())
    assert not find_changed_keys(restored, clone_state_dict(agent))
    assert not any(
        "scaler" in key for key in find_changed_keys(run_training(restored, env, 60), clone_state_dict(agent))
    )


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_deep_copy_trains_identically_and_independently(mode):
    env = make_env("CartPole-v1")
    agent = run_training(make_small_agent(env, gate="learned", update_mode=mode), env, 60)
    agent_copy = deepcopy(agent)
    batch = env.rollout(20, agent.actor, break_when_any_done=False)
    initial_state = clone_state_dict(agent)
    agent_copy.extend(batch)
    agent_copy.update()
    assert not find_changed_keys(agent, initial_state)
    agent.extend(batch)
    agent.update()
    assert not find_changed_keys(agent_copy, clone_state_dict(agent))


def test_frame_count_persists_after_buffer_empty_and_reload():
    env = make_env("CartPole-v1")
    agent, restored = run_training(make_small_agent(env), env, 60), make_small_agent(env)
    restored.load_state_dict(agent.state_dict())
    agent.buffer.empty()
    for tested_agent, expected_updates in ((agent, 60), (restored, 40)):
        run_training(tested_agent, env, 80)
        assert (tested_agent.frames, tested_agent.actor.frames) == (140, 140)
        assert tested_agent.learners["exploiter"].updates == expected_updates


@pytest.mark.parametrize("make_policy", [lambda spec: TanhGaussianPolicy(EnsembleMLP(3, 2), spec), UniformPolicy])
def test_user_explorer_policy_runs_on_batched_env_and_is_not_trained(make_policy):
    env = make_env("Pendulum-v1", num_envs=4)
    policy = make_policy(env.action_spec_unbatched)
    initial_state = clone_state_dict(policy)
    assert run_training(make_small_agent(env, explorer_policy=policy), env, 60).learners["switcher"].updates == 10
    assert not find_changed_keys(policy, initial_state)


def test_update_rejects_multi_step_batches():
    env = make_env("CartPole-v1")
    agent = make_small_agent(env)
    for batch in make_collector(env, agent.actor, 40, postproc=MultiStep(0.99, 3)):
        agent.extend(batch)
    with pytest.raises(SetupError, match="one-step"):
        agent.update()


def test_tau_one_matches_target_copied_every_update():
    def train_agent(tau):
        torch.manual_seed(0)
        env = make_env("CartPole-v1", seed=0)
        agent = run_training(make_agent(env, "base", seed=0, warmup_frames=20, exploiter={"tau": tau}), env, 60)
        return agent.losses["exploiter"]

    loss_without_target, loss_with_target = train_agent(1), train_agent(1 - 1e-9)
    assert loss_with_target.delay_value and not loss_without_target.delay_value
    assert_close(loss_without_target.value_network.network.weight_0, loss_with_target.value_network.network.weight_0)
