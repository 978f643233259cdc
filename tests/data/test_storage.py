import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymWrapper

from seren_torchrl import SetupError, make_env
from seren_torchrl.data.storage import RowStorage
from seren_torchrl.envs.spec import EnvSpec
from tests.helpers import FixedLengthEnv


@pytest.mark.parametrize("row_count", [5, 8, 13])
def test_row_storage_reads_match_lazy_tensor_storage(row_count):
    data = TensorDict(
        {"x": torch.randn(row_count, 2, 3), ("next", "done"): torch.rand(row_count, 1) < 0.5}, [row_count]
    )
    actual, expected = (ReplayBuffer(storage=storage_class(8)) for storage_class in (RowStorage, LazyTensorStorage))
    for row in data:
        actual.add(row)
        expected.add(row)
    for index in (torch.tensor([4, 0, 0, -1]), 2, slice(1, 4), torch.arange(len(actual)) > 2):
        assert actual[index].batch_size == expected[index].batch_size
        assert (actual[index] == expected[index]).all()
    with pytest.raises((IndexError, RuntimeError)):
        actual[torch.tensor([len(actual)])]


def make_transitions(observation_space, step_count=12):
    """Return an environment's spec and one rollout, with random observations from ``observation_space``."""
    env = make_env(
        FixedLengthEnv(episode_length=None, observation_space=observation_space),
        wrappers=[lambda env: gym.wrappers.TransformObservation(env, lambda _: observation_space.sample(), None)],
    )
    return EnvSpec.from_env(env), env.rollout(step_count).exclude("is_init")


LARGE_CATEGORY = spaces.Discrete(10_000)
MIXED = spaces.Dict(cell=spaces.MultiDiscrete([3000, 5]), speed=spaces.Box(-1, 1, (2,)))
IMAGE = spaces.Box(0, 255, (16, 16, 1), np.uint8)


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("space", [LARGE_CATEGORY, MIXED, spaces.Dict(cell=LARGE_CATEGORY, image=IMAGE)])
def test_categories_are_stored_as_indices_and_read_as_written(space, linked, tmp_path):
    env_spec, steps = make_transitions(space)
    buffer, restored = (ReplayBuffer(storage=env_spec.make_storage(8, linked=linked, device="cpu")) for _ in range(2))
    buffer.add(steps[0])
    buffer.extend(steps[1:8])
    buffer.dumps(tmp_path)
    restored.loads(tmp_path)
    for index in (slice(None), 3, torch.tensor([5, 0, 5])):
        assert (restored[index].exclude("row", "successor") == steps[:8][index]).all()
    assert buffer.storage._storage.bytes() / 8 <= env_spec.estimate_row_bytes() < 500
    if linked:
        assert restored[:]["successor"].tolist() == [*range(1, 8), 7]


@pytest.mark.parametrize("categorical", [False, True])
def test_torchrl_categories_are_stored_as_indices(categorical):
    env = make_env(
        GymWrapper(
            FixedLengthEnv(episode_length=None, observation_space=LARGE_CATEGORY),
            categorical_action_encoding=categorical,
        )
    )
    env_spec, steps = EnvSpec.from_env(env), env.rollout(4)
    buffer = ReplayBuffer(storage=env_spec.make_storage(4, linked=False, device="cpu"))
    buffer.extend(steps)
    assert (buffer[:] == steps).all() and buffer[:]["observation"].dtype == steps["observation"].dtype
    assert buffer.storage._storage.bytes() < 500


def test_sparse_storage_accepts_dense_rows():
    env_spec, steps = make_transitions(LARGE_CATEGORY)
    steps["next", "observation"][5, :7] = torch.randn(7)
    buffer = ReplayBuffer(storage=env_spec.make_storage(12, linked=True, device="cpu"))
    for batch in steps.split(4):
        buffer.extend(batch)
    assert (buffer[:].exclude("row", "successor") == steps).all()
    assert buffer[:]["successor"].tolist() == [1, 2, 3, 4, 5, 5, 7, 8, 9, 10, 11, 11]


def test_sparse_storage_loads_one_hot_checkpoint():
    env_spec, steps = make_transitions(LARGE_CATEGORY)
    storage = env_spec.make_storage(20, linked=False, device="cpu")
    storage.load_state_dict({"size": 12, "rows": steps.to_dict()})
    assert (storage[:] == steps).all()


def make_linked_buffer(space):
    env_spec, steps = make_transitions(space, 8)
    buffer = ReplayBuffer(storage=env_spec.make_storage(10, linked=True, device="cpu"))
    buffer.extend(steps[:6])
    return buffer, steps


STORED_FORMS = pytest.mark.parametrize("space", [spaces.Box(0, 1, (2,)), LARGE_CATEGORY, IMAGE])


@STORED_FORMS
@pytest.mark.parametrize("index", [2, -1, slice(1, 4), [4, 0], torch.arange(6) > 3, slice(None)])
def test_assigning_rewards_keeps_links(space, index):
    buffer, steps = make_linked_buffer(space)
    rows = buffer[index].clone()
    rows["next", "reward"] += 5
    buffer[index] = rows
    steps["next", "reward"][:6][index] += 5
    buffer.extend(steps[6:])
    assert (buffer[:].exclude("row", "successor") == steps).all()
    assert buffer[:]["successor"].tolist() == [1, 2, 3, 4, 5, 6, 7, 7]


@STORED_FORMS
def test_assignment_removes_contradicted_links(space):
    buffer, steps = make_linked_buffer(space)
    buffer[2] = steps[7]
    buffer[5:] = TensorDict({("next", "done"): torch.tensor([[True]])}, [1])
    buffer.extend(steps[6:7])
    assert torch.equal(buffer[2]["observation"], steps[7]["observation"])
    assert buffer[:]["row"].tolist() == list(range(7))
    assert buffer[:]["successor"].tolist() == [1, 1, 2, 4, 5, 5, 6]
    if space is IMAGE:
        assert buffer.storage.num_frames == 9


@STORED_FORMS
def test_invalid_assignment_is_rejected_and_changes_nothing(space):
    buffer, steps = make_linked_buffer(space)
    expected = buffer[:].clone()
    with pytest.raises(SetupError, match=r"buffer\[:\] = "):
        buffer["next", "reward"] = torch.zeros(6, 1)
    with pytest.raises(SetupError, match="more than once"):
        buffer[[1, 1]] = steps[:2]
    with pytest.raises(IndexError):
        buffer[6] = steps[0]
    assert (buffer[:] == expected).all()


@pytest.mark.parametrize("space", [LARGE_CATEGORY, IMAGE])
def test_in_place_write_changes_plain_entry_and_rejects_encoded_entry(space):
    buffer, steps = make_linked_buffer(space)
    buffer.set_(("next", "reward"), torch.full((6, 1), 3.0))
    assert (buffer[:]["next", "reward"] == 3).all()
    with pytest.raises(KeyError, match="observation"):
        buffer.set_("observation", steps["observation"][1:7])
