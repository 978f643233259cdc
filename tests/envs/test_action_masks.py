import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torchrl.envs import GymEnv, GymWrapper, SerialEnv, StepCounter, check_env_specs

from seren_torchrl import SetupError, evaluate, export_policy, load_agent, make_agent, make_env, train
from tests.helpers import add_small_settings, make_small_agent, run_training

pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable", "ignore::FutureWarning")

FEATURES = spaces.Box(0, 1, (1,), np.float32)


class MaskedEnv(gym.Env):
    """Cycles through ``masks``, given at ``location``, and fails on an action that is not in ``allowed_actions``."""

    def __init__(self, action_space, masks, allowed_actions, location="info", mask_space=None, final_mask=None):
        self.action_space, self.masks, self.allowed_actions = action_space, masks, allowed_actions
        self.location, self.final_mask, self.observation_space = location, final_mask, FEATURES
        if location == "observation":
            mask_space = mask_space or spaces.Box(0, 1, np.shape(masks[0]), np.asarray(masks[0]).dtype)
            self.observation_space = spaces.Dict(observation=FEATURES, action_mask=mask_space)
        if location == "method":
            self.action_masks = self.get_mask

    def get_mask(self):
        return self.final_mask if self.step_count == 5 and self.final_mask is not None else self.masks[self.index]

    def observe(self):
        self.index = int(self.np_random.integers(len(self.masks)))
        features = np.zeros(1, np.float32)  # The mask is the only information about the allowed actions.
        if self.location == "observation":
            return {"observation": features, "action_mask": self.get_mask()}, {}
        return features, {"action_mask": self.get_mask()} if self.location == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.observe()

    def step(self, action):
        assert np.asarray(action).tolist() in self.allowed_actions[self.index], action
        self.step_count += 1
        observation, info = self.observe()
        return observation, 1.0, self.step_count == 5, False, info


def make_discrete_env(location="info", dtype=np.int8, **options):
    masks = [np.array(mask, dtype) for mask in ([0, 1, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0])]
    return MaskedEnv(spaces.Discrete(4), masks, [[1, 2], [3], [0]], location, **options)


def int8(*values):
    return np.array(values, np.int8)


GRID = spaces.MultiDiscrete([2, 3])
# The action space, a mask, the actions that it allows, and their indices among all combinations.
LAYOUTS = {
    "offset": (spaces.Discrete(3, start=-1), [True, False, True], [-1, 1], [0, 2]),
    "board of one action": (spaces.Discrete(6), int8([0, 1, 0], [0, 0, 1]), [1, 5], [1, 5]),
    "board of two actions": (GRID, int8([0, 1, 0], [0, 0, 1]), [[0, 1], [1, 2]], [1, 5]),
    "tuple": (GRID, (int8(0, 1), int8(1, 0, 1)), [[1, 0], [1, 2]], [3, 5]),
    "concatenated": (GRID, int8(0, 1, 1, 0, 1), [[1, 0], [1, 2]], [3, 5]),
    "stacked": (spaces.MultiDiscrete([3, 3]), int8([0, 0, 1], [1, 1, 0]), [[2, 0], [2, 1]], [6, 7]),
    "binary pairs": (spaces.MultiBinary(2), int8(0, 1, 1, 1), [[1, 0], [1, 1]], [2, 3]),
    "binary enabled": (spaces.MultiBinary(3), int8(0, 1, 0), [[0, 0, 0], [0, 1, 0]], [0, 2]),
    "binary forced": (spaces.MultiBinary(3), int8(1, 2, 0), [[1, 0, 0], [1, 1, 0]], [4, 6]),
}


@pytest.mark.parametrize(
    ("layout", "use_gym_wrapper"), [*((layout, False) for layout in LAYOUTS), ("tuple", True), ("binary pairs", True)]
)
def test_layout_converts_to_mask_over_combinations(layout, use_gym_wrapper):
    action_space, mask, allowed_actions, expected_indices = LAYOUTS[layout]
    source = MaskedEnv(action_space, [mask], [allowed_actions])
    env = make_env(GymWrapper(source) if use_gym_wrapper else source)
    converted = env.reset()["action_mask"]
    assert (converted.dtype, converted.nonzero().flatten().tolist()) == (torch.bool, expected_indices)
    if not use_gym_wrapper:
        assert len(env.rollout(5, make_agent(env, "base").actor)) == 5


SOURCES = {
    "info": make_discrete_env,
    "observation": lambda: make_discrete_env("observation", np.float32),
    "method behind a wrapper": lambda: gym.wrappers.TimeLimit(make_discrete_env("method", bool), 4),
    "flattened": lambda: gym.wrappers.FlattenObservation(make_discrete_env("observation")),
    "stacked": lambda: gym.wrappers.FrameStackObservation(make_discrete_env("observation"), 2),
    "GymWrapper observation": lambda: GymWrapper(make_discrete_env("observation"), categorical_action_encoding=True),
    "GymWrapper method": lambda: GymWrapper(make_discrete_env("method")),
    "GymWrapper info": lambda: GymWrapper(make_discrete_env()).append_transform(StepCounter()),
}


@pytest.mark.parametrize("num_envs", [None, 2])
@pytest.mark.parametrize("name", SOURCES)
def test_mask_holds_in_warmup_training_and_evaluation(name, num_envs):
    env = make_env(SOURCES[name], num_envs=num_envs, seed=0)
    agent = run_training(make_small_agent(env), env, 60)
    stored = agent.buffer[:]
    assert set(stored["action_mask"].sum(-1).tolist()) == set(stored["next", "action_mask"].sum(-1).tolist()) == {1, 2}
    assert evaluate(agent.actor, env).min() >= 4


@pytest.mark.parametrize("name", SOURCES)
def test_instance_can_be_prepared_twice(name):
    instance = SOURCES[name]()
    first_spec = make_env(instance).observation_spec.clone()
    env = make_env(instance)
    assert env.observation_spec == first_spec
    assert len(env.rollout(4, make_agent(env, "base").actor)) == 4


def test_targets_ignore_forbidden_actions():
    env = make_env(lambda: MaskedEnv(spaces.Discrete(2), [int8(1, 0)], [[0]]))
    agent = make_agent(env, "base", warmup_frames=20, exploiter={"hidden": [16], "n_steps": 1})
    batch = run_training(agent, env, 40).buffer[:]
    unmasked = batch.clone().exclude("action_mask", ("next", "action_mask"))
    only_other_action = batch.clone().set(("next", "action_mask"), ~batch["next", "action_mask"])
    losses = [agent.losses["exploiter"](data)["loss_value"].item() for data in (batch, only_other_action, unmasked)]
    assert losses[0] != losses[1] and losses[2] in losses[:2]


@pytest.mark.parametrize("use_gym_wrapper", [False, True])
def test_empty_terminal_mask_allows_every_action(use_gym_wrapper):
    source = make_discrete_env("observation", final_mask=int8(0, 0, 0, 0))
    env = make_env(GymWrapper(source, categorical_action_encoding=True) if use_gym_wrapper else source)
    agent = run_training(make_small_agent(env), env, 60)
    next_rows = agent.buffer[:]["next"]
    assert torch.equal(next_rows["action_mask"].all(-1), next_rows["terminated"].flatten())
    assert all(weight.isfinite().all() for loss in agent.losses.values() for weight in loss.parameters())


class StepOnlyMaskWrapper(gym.Wrapper):
    def reset(self, **options):
        return self.env.reset(**options)[0], {}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (MaskedEnv(spaces.Discrete(2), [int8(0, 0)], [[]]), "allows no action"),
        (MaskedEnv(spaces.Discrete(2), [int8(1, 1, 0)], [[0]]), r"shape \(3,\).*2 elements"),
        (MaskedEnv(spaces.Discrete(2), [np.array([0, -np.inf])], [[0]]), "contains -inf"),
        (MaskedEnv(spaces.MultiDiscrete([2, 2]), [int8([1, 0], [0, 1])], [[]]), "ambiguous"),
        (StepOnlyMaskWrapper(MaskedEnv(spaces.Discrete(2), [int8(1, 1)], [[0, 1]])), r"reset\(\) did not"),
        (lambda: SerialEnv(2, lambda: GymEnv("Taxi-v4")), "discards the action mask"),
    ],
)
def test_unusable_mask_is_rejected(source, message):
    with pytest.raises(SetupError, match=message):
        make_env(source).rollout(2)


@pytest.mark.parametrize(("location", "message"), [("observation", "dtype torch.int8"), ("method", "make_env")])
def test_make_agent_rejects_unconverted_mask(location, message):
    with pytest.raises(SetupError, match=message):
        make_agent(GymWrapper(make_discrete_env(location)))


def test_taxi_mask_matches_info_and_spec():
    env = make_env("Taxi-v4", num_envs=2, seed=0)
    check_env_specs(env)
    state = env.reset()
    taxi = env.envs[0].unwrapped
    expected = [taxi.action_mask(index).tolist() for index in state["observation"].argmax(-1).tolist()]
    assert state["action_mask"].int().tolist() == expected


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    settings = add_small_settings(make_discrete_env, {"warmup_frames": 20, "progress": False, "eval": {"episodes": 1}})
    train(make_discrete_env, frames=64, out=tmp_path / "direct", **settings)
    for frames in (32, 64):
        train(make_discrete_env, frames=frames, out=tmp_path / "resumed", **settings)
    direct, resumed = (load_agent(tmp_path / name, make_discrete_env, replay=True) for name in ("direct", "resumed"))
    assert (direct.buffer[:] == resumed.buffer[:]).all()


def test_rows_saved_without_mask_allow_every_action():
    env = make_env("Taxi-v4")
    agent = make_agent(env, "base")
    steps = env.rollout(3, agent.actor).select("observation", "action", "next").exclude(("next", "action_mask"))
    agent.buffer.storage.load_state_dict({"size": 3, "rows": steps.to_dict(), "tails": []})
    loaded = agent.buffer[:]
    assert loaded["action_mask"].all() and loaded["next", "action_mask"].all()
    assert torch.equal(loaded["observation"], steps["observation"])


TUPLE_SPACE = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])


@pytest.mark.parametrize(
    "name", ["info", "method behind a wrapper", "observation", "GymWrapper observation", "GymWrapper info"]
)
def test_exported_policy_applies_mask(name, tmp_path):
    env, input_names = make_env(SOURCES[name]), ["observation", "action_mask"]
    examples = export_policy(make_small_agent(env), env, tmp_path / "policy.pt2")
    assert list(examples) == input_names
    inputs = TensorDict(examples).expand(4).clone()
    inputs["action_mask"] = torch.eye(4, dtype=examples["action_mask"].dtype)
    actions = torch.export.load(tmp_path / "policy.pt2").module()(*(inputs[key] for key in input_names))
    assert (actions.argmax(-1) if actions.ndim == 2 else actions).tolist() == [0, 1, 2, 3]


def test_exported_policy_applies_tuple_mask(tmp_path):
    env = make_env(MaskedEnv(GRID, [LAYOUTS["tuple"][1]], [[]], "observation", TUPLE_SPACE))
    examples = export_policy(make_small_agent(env), env, tmp_path / "policy.pt2")
    assert list(examples) == ["observation", "action_mask.0", "action_mask.1"]
    inputs = torch.zeros(2, 1), torch.tensor(int8([0, 1], [1, 0])), torch.tensor(int8([0, 0, 1], [0, 1, 0]))
    assert torch.export.load(tmp_path / "policy.pt2").module()(*inputs).tolist() == [[1, 2], [0, 1]]


class PropertyMaskEnv(MaskedEnv):
    @property
    def action_masks(self):
        return self.get_mask()


class SingularMethodMaskEnv(MaskedEnv):
    def action_mask(self):
        return self.get_mask()


@pytest.mark.parametrize("num_envs", [None, 2])
@pytest.mark.parametrize("env_class", [PropertyMaskEnv, SingularMethodMaskEnv])
def test_random_actions_respect_attribute_mask(env_class, num_envs):
    source = env_class(spaces.Discrete(3), [int8(0, 1, 0), int8(1, 0, 1)], [[1], [0, 2]], location=None)
    steps = make_env(source, num_envs=num_envs, seed=0).rollout(40, break_when_any_done=False)
    assert steps["action_mask"].gather(-1, steps["action"][..., None]).all()
    assert steps["action"].unique().tolist() == [0, 1, 2]


@pytest.mark.parametrize("location", ["info", "method", "observation"])
def test_wrapper_that_renumbers_masked_actions_is_rejected(location):
    env = gym.wrappers.TransformAction(make_discrete_env(location), lambda action: 3 - action, spaces.Discrete(4))
    with pytest.raises(SetupError, match="TransformAction changes the actions"):
        make_env(env)


def test_preprocessing_version_1_ignores_masks():
    env = make_env("Taxi-v4", preprocessing_version=1)
    assert "action_mask" not in env.rollout(3, make_small_agent(env).actor)
