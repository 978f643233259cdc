import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer

from seren_torchrl import BootstrapMaskTransform, make_agent, make_env
from tests.helpers import make_collector


@pytest.mark.parametrize("buffer_class", [ReplayBuffer, TensorDictReplayBuffer])
def test_mask_is_generated_once_with_hide_probability(buffer_class):
    buffer = buffer_class(storage=LazyTensorStorage(2000), transform=BootstrapMaskTransform(3, 0.2))
    buffer.add(TensorDict(row=torch.tensor(0)))
    buffer.extend(TensorDict(row=torch.arange(1, 2000), batch_size=[1999]))
    stored, sample = buffer[:]["member_mask"], buffer.sample(500)
    assert stored.float().mean() == pytest.approx(0.8, abs=0.02)
    assert torch.equal(sample["member_mask"], stored[sample["row"]])


def test_postproc_generates_new_masks_per_batch():
    env = make_env("CartPole-v1", num_envs=2)
    collector = make_collector(env, make_agent(env).actor, 40, postproc=BootstrapMaskTransform(4, 0.5))
    first, second = (batch["member_mask"] for batch in collector)
    assert first.shape == (2, 10, 4)
    assert not torch.equal(first, second)


def test_transform_is_rejected_on_env():
    with pytest.raises(ValueError, match="belongs on a replay buffer"):
        make_env("CartPole-v1").append_transform(BootstrapMaskTransform(3)).rollout(2)
