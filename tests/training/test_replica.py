import pytest
import torch

from seren_torchrl import make_env, train
from seren_torchrl.training import collectors, validation
from seren_torchrl.training.checkpoints import Checkpoints
from seren_torchrl.training.replica import CpuPolicyReplica
from tests.agent.test_pixels import CONTINUOUS_ACTIONS, BrightHalfEnv
from tests.helpers import DEVICES, SMALL_SETTINGS, add_small_settings, make_collector, make_small_agent
from tests.training.helpers import build_run_agent

CASES = {
    "dqn": ("CartPole-v1", {}),
    "sac": ("Pendulum-v1", {}),
    "pixels": (BrightHalfEnv, {}),
    "shared encoder": (lambda: BrightHalfEnv(action_space=CONTINUOUS_ACTIONS), {"method": "base"}),
}


@pytest.mark.parametrize(("env", "settings"), CASES.values(), ids=CASES)
def test_replica_gives_same_weights_across_resume(env, settings, tmp_path, monkeypatch):
    bursts = {"min_burst": 7, "repeat_actions": True}

    def train_weights(out, *frame_counts):
        short_run = {"warmup_frames": 20, "round_frames": 10, "eval": {"max_steps": 5}, "progress": False}
        for frames in frame_counts:
            train(env, out=out, frames=frames, **add_small_settings(env, short_run | settings, SMALL_SETTINGS | bursts))
        return Checkpoints(out / "checkpoints").load("agent")["agent"]

    expected = train_weights(tmp_path / "direct", 80)
    monkeypatch.setattr(collectors, "_should_use_replica", lambda *_: True)
    torch.testing.assert_close(train_weights(tmp_path / "replica", 30, 80), expected)


def test_collector_copies_actions_from_another_device():
    def collect_transitions(device):
        env = make_env(BrightHalfEnv, num_envs=3, seed=0)
        collector = collectors.LocalCollector(build_run_agent(env, seed=0, num_envs=3), env)
        collector.device = device
        return collector.collect(24).to_dict()

    # To TorchRL "cpu:0" is not "cpu", so it moves each step as it would to a GPU.
    torch.testing.assert_close(collect_transitions("cpu:0"), collect_transitions("cpu"))


@pytest.mark.parametrize("device", DEVICES)
def test_image_batches_use_the_agents_actor(device):
    env, calls = make_env(BrightHalfEnv, num_envs=3, seed=0), []
    agent = build_run_agent(env, num_envs=3, device=device)
    agent.actor.register_forward_hook(lambda actor, *_: calls.append(actor))
    collectors.LocalCollector(agent, env).collect(3)
    assert set(calls) == {agent.actor}  # A collector copies a policy that has any tensor on another device.


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize(("env", "settings"), CASES.values(), ids=CASES)
def test_captured_updates_match_eager_and_reach_the_replica(env, settings, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)

    def train_agent(mode):
        simulator = make_env(env, seed=0)
        agent = make_small_agent(simulator, device=device, update_mode=mode, **settings)
        replica = CpuPolicyReplica(agent)
        torch.manual_seed(0)
        for batch in make_collector(simulator, replica.actor, 100):
            agent.extend(batch)
            agent.update()
            with replica.sync_weights():
                validation.check_losses(agent)
        torch.testing.assert_close(replica.actor.state_dict(), agent.actor.state_dict(), check_device=False)
        return agent.state_dict()

    torch.testing.assert_close(train_agent("traced"), train_agent("eager"), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("settings", [{"env": BrightHalfEnv, "num_envs": 3}, {"env": "Pendulum-v1", "collectors": 2}])
def test_gpu_trains_without_replica_collection(settings, device, tmp_path):
    short_run = {
        "frames": 80,
        "warmup_frames": 20,
        "eval": {"max_steps": 5, "epsilon": 0.5},
        "progress": False,
        "exploiter": SMALL_SETTINGS["exploiter"],
    }
    assert train(out=tmp_path, device=device, **short_run, **settings)["updates"] > 0
