import gymnasium as gym
import numpy as np
import pytest
import torch

from seren_torchrl import EnsembleCNN, evaluate, make_agent, make_env
from seren_torchrl.modules.encoders import ConvEncoder
from tests.helpers import DEVICES, clone_state_dict, find_changed_keys, make_small_agent, run_training

CONTINUOUS_ACTIONS = gym.spaces.Box(-1.0, 1.0, (1,))


class BrightHalfEnv(gym.Env):
    """A one-step episode with reward 1 for selecting the bright half of the image, or the dark half if ``inverted``."""

    def __init__(self, action_space=None, shape=(36, 36, 3), dtype=np.uint8, inverted=False):
        self.inverted = inverted
        self.action_space = action_space or gym.spaces.Discrete(2)
        self.observation_space = gym.spaces.Box(0, 255, shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bright_half = self.np_random.integers(2)
        self.image = self.np_random.integers(30, size=self.observation_space.shape).astype(self.observation_space.dtype)
        self.image[:, 18 * self.bright_half : 18 * (self.bright_half + 1)] += 200
        return self.image, {}

    def step(self, action):
        return self.image, float((np.sum(action) > 0) == (self.bright_half != self.inverted)), True, False, {}


@pytest.mark.parametrize(
    "options",
    [{}, {"shape": (3, 36, 36), "dtype": np.float32}, {"action_space": CONTINUOUS_ACTIONS, "shape": (36, 36)}],
    ids=str,
)
def test_default_agent_learns_pixel_task(options):
    eval_env = make_env(BrightHalfEnv, num_envs=40, **options)
    agent = make_agent(eval_env, warmup_frames=100, update_mode="traced")
    assert agent.config.recipe == "pixels"
    inverted = bool(evaluate(agent.actor, eval_env).mean() > 0.5)  # Train on the variant that the initial policy fails.
    run_training(agent, make_env(BrightHalfEnv, inverted=inverted, **options), 400)
    assert evaluate(agent.actor, eval_env).mean() == 1 - inverted


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("action_space", [None, CONTINUOUS_ACTIONS])
@pytest.mark.parametrize("gate", ["learned", "stochastic"])
def test_explorer_and_switcher_updates_do_not_change_shared_encoder(gate, action_space, device):
    env = make_env(BrightHalfEnv, action_space=action_space).to(device)
    agent = run_training(make_small_agent(env, gate=gate, device=device, augment={"shift": 2}), env, 20)
    for name in ("explorer", "switcher"):
        initial_state, learner = clone_state_dict(agent.losses), agent.learners[name]
        learner.run_pending_updates(0, 8)
        assert {key.partition(".")[0] for key in find_changed_keys(agent.losses, initial_state)} == {name}
        assert not any("kernel" in key for key in learner.loss.state_dict())


@pytest.mark.parametrize("num_envs", [None, 2])
def test_actor_runs_shared_encoder_once_per_step(num_envs, monkeypatch):
    calls, encode = [], ConvEncoder.encode_planes
    monkeypatch.setattr(ConvEncoder, "encode_planes", lambda *arguments: calls.append(0) or encode(*arguments))
    env = make_env(BrightHalfEnv, num_envs=num_envs)
    with torch.no_grad():
        make_agent(env, gate="learned", warmup_frames=0).actor(env.reset())
    assert len(calls) == 1


@pytest.mark.parametrize("settings", [{"method": "base"}, {"method": "paper"}, {"gate": "random"}], ids=str)
def test_actor_state_dict_determines_actions(settings):
    env = make_env(BrightHalfEnv, action_space=CONTINUOUS_ACTIONS)
    trained_agent, restored_agent = (make_small_agent(env, seed=seed, **settings) for seed in (0, 1))
    restored_agent.actor.load_state_dict(run_training(trained_agent, env, 40).actor.state_dict())
    transitions = trained_agent.buffer[:]
    actions = []
    for agent in (trained_agent, restored_agent):
        torch.manual_seed(0)
        actions.append(agent.actor(transitions.copy())["action"])
    assert torch.equal(*actions)


def test_counts_source_samples_unaugmented_images():
    env = make_env(BrightHalfEnv)
    agent = run_training(make_small_agent(env, uncertainty="counts"), env, 20)
    sample = agent.learners["explorer"].buffer.sample(8)
    assert (agent.source(sample, sample["action"]) == 0.5).all()


def test_paper_method_matches_table_3_on_atari():
    agent = make_agent(make_env("ALE/Pong-v5"), "paper")
    config = agent.config
    expected_by_role = {"exploiter": (3, 0.2, 0.99), "explorer": (1, 0, 0.8), "switcher": (3, 0.2, 0.99)}
    assert (config.beta, config.warmup_frames, config.buffer_size) == (3e-5, 1600, 100_000)
    assert (config.terminal_on_life_loss, config.augment.intensity, config.augment.shift) == (True, 0.05, 0)
    for name, expected in expected_by_role.items():
        role_config, network = getattr(config, name), agent.losses[name].value_network.network
        assert (network.num_members, role_config.mask_probability, role_config.gamma) == expected
        assert (role_config.hidden, role_config.double, network.trunk.dueling) == ([256], True, True)
        assert (role_config.batch_size, role_config.n_steps, role_config.update_interval) == (256, 10, 1)
        assert (role_config.lr, role_config.tau) == (1e-4, 1)
        assert (role_config.adam_eps, role_config.max_grad_norm) == (1.5e-4, 10)
        assert isinstance(network, EnsembleCNN) and network.encoder.kernel_0_0.shape == (32, 8, 8, 4)


@pytest.mark.parametrize("method", ["seren", "paper"])
def test_traced_updates_match_eager_on_images(method):
    def train_agent(mode):
        torch.manual_seed(0)
        env = make_env(BrightHalfEnv, seed=0)
        settings = {"recipe": "atari", "precision": "bfloat16", "warmup_frames": 24}
        return run_training(make_small_agent(env, method=method, update_mode=mode, **settings), env, 40)

    assert not find_changed_keys(train_agent("traced"), clone_state_dict(train_agent("eager")))
