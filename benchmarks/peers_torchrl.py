"""SAC and DQN made of stock TorchRL parts."""

import time
from typing import Any

import gymnasium as gym
import torch
from tensordict import TensorDictBase
from tensordict.nn import CudaGraphModule, NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import DTypeCastTransform, EnvBase, ExplorationType, GymWrapper
from torchrl.modules import MLP, ConvNet, EGreedyModule, ProbabilisticActor, QValueActor, TanhNormal, ValueOperator
from torchrl.objectives import DQNLoss, HardUpdate, SACLoss, SoftUpdate

from benchmarks.report import FRAME_RATE_KEY, Measurement
from seren_torchrl import make_env
from seren_torchrl.functional.images import is_image


def make_stock_env(name: str) -> EnvBase:
    """Wrap ``make_env``'s simulator in ``GymWrapper``. Observations other than images become flat float32 vectors."""
    simulator = make_env(name).envs[0]
    if is_image(simulator.observation_space.shape, torch.float32):
        return GymWrapper(simulator, categorical_action_encoding=True)
    if len(simulator.observation_space.shape) != 1:
        simulator = gym.wrappers.FlattenObservation(simulator)
    env = GymWrapper(simulator, categorical_action_encoding=True)
    dtype = env.observation_spec["observation"].dtype
    if dtype == torch.float32:
        return env
    return env.append_transform(DTypeCastTransform(dtype, torch.float32, in_keys=["observation"]))


def make_stock_actor(env: EnvBase, hidden: list[int]) -> nn.Module:
    """Make SAC's actor, or an ε-greedy Q-network."""
    key = next(iter(env.observation_spec.keys()))
    shape, spec = env.observation_spec[key].shape, env.action_spec
    in_features = shape.numel()
    if not spec.dtype.is_floating_point:
        network = (
            _make_cnn(shape, spec.space.n, hidden) if len(shape) > 1 else _make_mlp(in_features, spec.space.n, hidden)
        )
        greedy = QValueActor(network, in_keys=[key], spec=spec)
        return TensorDictSequential(greedy, EGreedyModule(spec, eps_init=0.05, eps_end=0.05))
    network = nn.Sequential(_make_mlp(in_features, 2 * spec.shape.numel(), hidden), NormalParamExtractor())
    low, high = spec.space.low, spec.space.high
    return ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        spec=spec,
        distribution_class=TanhNormal,
        distribution_kwargs={} if (low == -1).all() and (high == 1).all() else {"low": low, "high": high},
        default_interaction_type=ExplorationType.RANDOM,
    )


def measure_training(**workload: Any) -> Measurement:
    device, on_gpu = workload["device"], workload["device"] != "cpu"
    torch.distributions.Distribution.set_default_validate_args(False)
    env = make_stock_env(workload["env"])
    env = env.to(device) if on_gpu else env
    actor = make_stock_actor(env, workload["hidden"]).to(device)
    if workload["discrete"]:
        loss = DQNLoss(actor[0], action_space=env.action_spec)
    else:
        in_features = env.observation_spec["observation"].shape.numel() + env.action_spec.shape.numel()
        critic = ValueOperator(_make_mlp(in_features, 1, workload["hidden"]), ["observation", "action"]).to(device)
        loss = SACLoss(actor, critic)
    loss.make_value_estimator(gamma=0.99)
    # Periodic hard updates, as is usual on Atari, cost less than soft updates of a large network.
    updater = HardUpdate(loss) if workload["images"] else SoftUpdate(loss, tau=0.005)
    optimizer = torch.optim.Adam(loss.parameters(), fused=True, capturable=on_gpu)
    forward = torch.compile(loss) if on_gpu else loss

    def run_update(batch: TensorDictBase) -> TensorDictBase:
        losses = forward(batch)
        sum(value for key, value in losses.items() if key.startswith("loss")).backward()
        optimizer.step()
        optimizer.zero_grad()
        updater.step()
        return losses.detach()

    update = CudaGraphModule(run_update, in_keys=[], out_keys=[], warmup=3) if on_gpu else run_update
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(workload["buffer_size"], device=device), batch_size=workload["batch_size"]
    )
    untimed_frames = workload["warmup_frames"] + 3 * workload["round_frames"]
    for data in Collector(
        env,
        actor,
        frames_per_batch=workload["round_frames"],
        total_frames=untimed_frames + workload["frames"],
        track_traj_ids=False,
        auto_register_policy_transforms=False,
    ):
        buffer.extend(data.select(*actor.in_keys, "action", "next"))
        for _ in range(workload["round_updates"] if buffer.write_count > workload["warmup_frames"] else 0):
            update(buffer.sample())
        if buffer.write_count == untimed_frames:
            ready_time = time.time()
    return {FRAME_RATE_KEY: workload["frames"] / (time.time() - ready_time), "ready": ready_time}


def _make_mlp(in_features: int, out_features: int, hidden: list[int]) -> MLP:
    return MLP(in_features, out_features, num_cells=hidden, activation_class=nn.ReLU)


class _PixelScaler(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images / 255


def _make_cnn(shape: torch.Size, out_features: int, hidden: list[int]) -> nn.Module:
    layers = {"num_cells": [32, 64, 64], "kernel_sizes": [8, 4, 3], "strides": [4, 2, 1]}
    encoder = ConvNet(shape[0], activation_class=nn.ReLU, **layers)
    return nn.Sequential(_PixelScaler(), encoder, _make_mlp(encoder(torch.zeros(shape)).numel(), out_features, hidden))
