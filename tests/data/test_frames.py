import random

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import ReplayBuffer

from seren_torchrl import FrameStorage, make_agent, make_env
from tests.helpers import DEVICES, make_collector


def make_stacked_steps(count, rng, depth=4, channels_last=False):
    """Return stacked random frames, in episodes of random length that are padded with zeros or their first frame."""
    rows, stack = [], None
    for _ in range(count):
        if stack is None:
            first = torch.randint(256, (1, 16, 16), dtype=torch.uint8)
            stack = torch.cat([first * rng.randrange(2)] * (depth - 1) + [first])
        next_stack, done = (
            torch.cat([stack[1:], torch.randint(256, (1, 16, 16), dtype=torch.uint8)]),
            rng.random() < 0.2,
        )
        observation, next_observation = (x.movedim(0, -1) if channels_last else x for x in (stack, next_stack))
        rows.append(
            TensorDict(observation=observation, next={"observation": next_observation, "done": torch.tensor([done])})
        )
        stack = None if done else next_stack
    return torch.stack(rows)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(8))
def test_stacks_read_as_written_across_resets_and_wraparound(seed, device):
    rng = random.Random(seed)
    size, steps = rng.randrange(1, 30), make_stacked_steps(120, rng, rng.randrange(1, 5), channels_last=seed % 2)
    buffer, write_count = ReplayBuffer(storage=FrameStorage(size, device=device)), 0
    while write_count < len(steps):
        batch = steps[write_count : write_count + rng.randrange(1, 2 * size + 1)]
        buffer.extend(batch) if len(batch) > 1 else buffer.add(batch[0])
        write_count += len(batch)
        remaining_steps = torch.arange(max(0, write_count - size), write_count)
        stored = buffer[remaining_steps % size].cpu()
        for key in ("observation", ("next", "observation")):
            assert torch.equal(stored[key], steps[remaining_steps][key])
        images = torch.cat([steps[remaining_steps]["observation"], steps[remaining_steps]["next", "observation"]])
        distinct = (images.movedim(-1, 1) if seed % 2 else images).reshape(-1, 256).unique(dim=0)
        assert buffer.storage.num_frames == len(distinct)


def test_loaded_buffer_continues_like_original(tmp_path):
    steps, buffers = (
        make_stacked_steps(60, random.Random(0)),
        [ReplayBuffer(storage=FrameStorage(25)) for _ in range(2)],
    )
    for batch in steps[:40].split(10):
        buffers[0].extend(batch)
    buffers[0].dumps(tmp_path)
    buffers[1].loads(tmp_path)
    for buffer in buffers:
        buffer.extend(steps[40:])
    assert (buffers[0][:] == buffers[1][:]).all()
    assert buffers[0].storage.num_frames == buffers[1].storage.num_frames


def test_frame_pool_grows_and_stores_vectors_beside_images():
    def make_observations():
        return {"pixels": torch.rand(300, 20, 20, 3), "speed": torch.rand(300, 2)}

    steps = TensorDict(
        {**make_observations(), "next": {**make_observations(), "done": torch.zeros(300, 1, dtype=torch.bool)}}, [300]
    )
    buffer = ReplayBuffer(storage=FrameStorage(300, observation_keys=["pixels", "speed"]))
    for batch in steps.split(50):
        buffer.extend(batch)
    assert (buffer[:].exclude("row", "successor") == steps).all()
    assert (buffer[7].exclude("row", "successor") == steps[7]).all()
    buffer.empty()
    assert buffer.storage.num_frames == 0


def test_learners_share_atari_storage_under_one_gigabyte():
    env = make_env("ALE/Breakout-v5", num_envs=2, max_num_frames_per_episode=120)
    agent = make_agent(env, gate="learned", augment={"intensity": 0}, exploiter={"n_steps": 1})
    (batch,) = make_collector(env, agent.actor, 120, 120)
    assert batch["next", "done"].sum() >= 2
    agent.extend(batch)
    for learner in agent.learners.values():
        assert learner.buffer.storage is agent.buffer.storage
        sample = learner.buffer.sample(64)
        for key in ("observation", ("next", "observation")):
            assert torch.equal(sample[key], batch.reshape(-1)[key][sample["row"]])
    storage = agent.buffer.storage
    assert storage.max_size == 100_000
    assert storage._storage.bytes() + storage._pools["observation"].frames.nbytes < 0.8e9
