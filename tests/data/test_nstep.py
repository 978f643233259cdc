import random

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer

from seren_torchrl import LinkedStorage, NStepTransform, SetupError, make_agent, make_env, train
from tests.helpers import SMALL_SETTINGS, FixedLengthEnv, assert_close, make_collector, make_small_agent, run_training


def make_random_steps(rng, envs, count):
    """Return randomly interleaved steps of several environments, whose equal observations cannot identify them."""
    kinds = ["step"] * 6 + ["terminal", "time limit", "lost life"]
    return [{"env": rng.randrange(envs), "kind": rng.choice(kinds), "reward": rng.random()} for _ in range(count)]


def make_batch(steps, start):
    def make_column(values):
        return torch.tensor(values).view(-1, 1)

    next_entries = {
        "observation": torch.zeros(len(steps), 1),
        "step_index": torch.arange(start, start + len(steps)),
        "reward": make_column([step["reward"] for step in steps]),
        "terminated": make_column([step["kind"] in ("terminal", "lost life") for step in steps]),
        "done": make_column([step["kind"] in ("terminal", "time limit") for step in steps]),
    }
    envs = torch.tensor([step["env"] for step in steps])
    return TensorDict(
        observation=torch.zeros(len(steps), 1), env_index=envs, next=next_entries, batch_size=[len(steps)]
    )


def compute_reference_return(steps, first, n, gamma):
    total, count = 0.0, 0
    for step_index in range(first, len(steps)):
        if steps[step_index]["env"] == steps[first]["env"]:
            total, count, last = total + gamma**count * steps[step_index]["reward"], count + 1, step_index
            if count == n or steps[step_index]["kind"] != "step":
                break
    return total, total - steps[first]["reward"], count, last, steps[last]["kind"] in ("terminal", "lost life")


@pytest.mark.parametrize("seed", range(20))
def test_returns_match_reference_loop(seed):
    rng = random.Random(seed)
    size, n, gamma = rng.randrange(1, 40), rng.randrange(1, 11), rng.choice([0.0, 0.8, 1.0])
    steps, storage, write_count = make_random_steps(rng, rng.randrange(1, 4), 100), LinkedStorage(size), 0
    buffer = ReplayBuffer(storage=storage, transform=NStepTransform(storage, n, gamma=gamma))
    while write_count < len(steps):
        batch = steps[write_count : write_count + rng.randrange(1, 25)]
        buffer.extend(make_batch(batch, write_count))
        write_count += len(batch)
        remaining_steps = range(max(0, write_count - size), write_count)
        actual = buffer[torch.tensor(remaining_steps) % size]
        keys = (
            ("next", "reward"),
            ("later", "reward"),
            "steps_to_next_obs",
            ("next", "step_index"),
            ("next", "terminated"),
        )
        expected = zip(
            *(compute_reference_return(steps[:write_count], first, n, gamma) for first in remaining_steps), strict=True
        )
        for key, values in zip(keys, expected, strict=True):
            assert_close(actual[key].flatten(), values)


@pytest.mark.parametrize("flat", [False, True])
def test_windows_do_not_cross_collector_envs(flat):
    reward_functions = iter([lambda _: 1.0, lambda _: 10.0, lambda _: 100.0])
    env = make_env(lambda: FixedLengthEnv(reward_function=next(reward_functions), episode_length=50), num_envs=3)
    agent = make_agent(env, exploiter={"n_steps": 4, "gamma": 0.5})
    for batch in make_collector(env, agent.actor, 30, 6, track_traj_ids=flat):
        agent.extend(batch.reshape(-1) if flat else batch)
    actual = agent.learners["exploiter"].buffer[:]
    factors = actual["next", "reward"] / agent.buffer[:]["next", "reward"]
    assert sorted(factors.flatten().tolist()) == sorted([1, 1.5, 1.75, *[1.875] * 7] * 3)


def test_observation_gap_ends_window():
    steps, storage = make_env("Pendulum-v1").rollout(8), LinkedStorage(10)
    buffer = ReplayBuffer(storage=storage, transform=NStepTransform(storage, 9, gamma=1))
    buffer.extend(steps[:3])
    buffer.extend(steps[4:])
    assert buffer[:]["steps_to_next_obs"].flatten().tolist() == [3, 2, 1, 4, 3, 2, 1]


@pytest.mark.parametrize("rewards", ["stored", "fresh", "exact"])
def test_each_role_uses_its_n_steps_and_gamma(rewards):
    env = make_env("Pendulum-v1")
    horizons = {"exploiter": (2, 0.9), "explorer": (3, 0.5), "switcher": (4, 0.25)}
    settings = {name: {**SMALL_SETTINGS[name], "n_steps": n, "gamma": gamma} for name, (n, gamma) in horizons.items()}
    agent = run_training(make_agent(env, gate="learned", rewards=rewards, warmup_frames=20, **settings), env, 40)
    steps = agent.buffer[:] if rewards == "stored" else agent.reward_transform(agent.buffer[:])
    for name, (n, gamma) in horizons.items():
        key = ("next", agent.losses[name].tensor_keys.reward)
        expected = sum(gamma**k * steps[key][25 + k] for k in range(n))
        assert_close(agent.learners[name].buffer[25:26][key][0], expected)


@pytest.mark.parametrize("rewards", ["fresh", "exact"])
@pytest.mark.parametrize(("terminal", "first_value"), [(True, 1.75), (False, 2)])
def test_n_step_critics_learn_true_values(terminal, first_value, rewards):
    class StepCountEnv(FixedLengthEnv):
        def reset(self, **options):
            return super().reset(**options)[0] * 0, {}

        def step(self, action):
            observation, *rest = super().step(action)
            return observation * (self.step_count % 3), *rest

    env = make_env(lambda: StepCountEnv(episode_length=3, terminates=terminal))
    role_settings = {
        "gamma": 0.5,
        "n_steps": 2,
        "tau": 0.5,
        "lr": 1e-2,
        "update_interval": 1,
        "hidden": [16],
        "prior_scale": 0,
    }
    agent = make_agent(
        env, rewards=rewards, warmup_frames=40, update_mode="traced", exploiter=role_settings, explorer=role_settings
    )
    agent.uncertainty.forward = lambda data, action=None: torch.ones(*(data if action is None else action).shape, 1)
    start = run_training(agent, env, 400).buffer[:1]
    assert agent.losses["exploiter"].value_network.mean(start).mean().item() == pytest.approx(first_value, abs=0.05)
    assert agent.actor.explorer.critic.mean(start).mean().item() == pytest.approx(first_value, abs=0.05)


def test_windows_do_not_cross_trainer_envs(tmp_path, monkeypatch):
    samples = []
    forward = NStepTransform.forward
    monkeypatch.setattr(NStepTransform, "forward", lambda *a: samples.append(forward(*a)) or samples[-1])
    settings = {"num_envs": 4, "frames": 120, "eval": {"max_steps": 1}, "exploiter": {"n_steps": 3}}
    train(lambda: FixedLengthEnv(episode_length=99), out=tmp_path, progress=False, **settings)
    (sample,) = samples
    assert torch.equal(sample["steps_to_next_obs"].flatten(), (30 - sample["row"] // 4).clamp_max(3))


def test_unlinked_storage_is_rejected():
    with pytest.raises(SetupError, match="LinkedStorage"):
        NStepTransform(LazyTensorStorage(10), 3, gamma=0.9)


def test_multi_step_transitions_are_rejected():
    env = make_env("Pendulum-v1")
    agent = make_small_agent(env, method="base", warmup_frames=10)
    agent.extend(env.rollout(20, agent.actor).set("steps_to_next_obs", torch.full((20, 1), 3)))
    with pytest.raises(SetupError, match="n_steps=1"):
        agent.update()
