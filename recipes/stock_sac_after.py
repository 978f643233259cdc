"""stock_sac_before.py with SEREN added. It keeps its loop, buffer, loss and logger, and now reaches the goal."""

import argparse

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import EnvBase, ExplorationType, GymEnv, ObservationNorm, set_exploration_type
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate
from torchrl.record import CSVLogger

from seren_torchrl import make_agent


def make_env(seed: int) -> EnvBase:
    to_unit_range = ObservationNorm(
        torch.tensor([-0.3, 0]), torch.tensor([0.9, 0.07]), ["observation"], standard_normal=True
    )
    env = GymEnv("MountainCarContinuous-v0").append_transform(to_unit_range)
    env.set_seed(seed)
    return env


def main(frames: int, seed: int, out: str) -> float:
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    env, logger, warmup = make_env(seed), CSVLogger("sac", out), 1000
    network = nn.Sequential(MLP(2, 2, num_cells=[64, 64], activation_class=nn.ReLU), NormalParamExtractor())
    policy = ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]), ["loc", "scale"], distribution_class=TanhNormal
    )
    critic = ValueOperator(MLP(2 + 1, 1, num_cells=[64, 64], activation_class=nn.ReLU), ["observation", "action"])
    loss = SACLoss(policy, critic, action_spec=env.action_spec, alpha_init=0.1, loss_function="l2")
    optimizer, updater = torch.optim.Adam(loss.parameters(), lr=7.3e-4, fused=True), SoftUpdate(loss, tau=0.02)
    buffer = ReplayBuffer(storage=LazyTensorStorage(frames), batch_size=64)
    # An Explorer and a Switcher that seek the disagreement of this loss's critics, and learn from this buffer.
    seren = make_agent(env, exploiter_policy=policy, uncertainty=loss, buffer=buffer, warmup_frames=warmup)

    options = {"frames_per_batch": 20, "total_frames": frames, "auto_register_policy_transforms": False}
    collector = Collector(env, seren.actor, **options)
    for batch in collector:
        buffer.extend(batch.exclude("loc", "scale"))
        for _ in range(5 if len(buffer) > warmup else 0):
            losses = loss(buffer.sample())
            optimizer.zero_grad()
            (losses["loss_qvalue"] + losses["loss_actor"] + losses["loss_alpha"]).backward()
            optimizer.step()
            updater.step()
        seren.update()
        logger.log_scalar("switch_rate", batch["switch"].float().mean().item(), len(buffer))
        logger.log_scalar("reward", batch["next", "reward"].mean().item(), len(buffer))
    collector.shutdown()

    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        return sum(make_env(seed + k).rollout(999, policy)["next", "reward"].sum().item() for k in (1, 2, 3)) / 3


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"frames": 30_000, "seed": 0, "out": "runs"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    print(f"return {main(**vars(parser.parse_args())):.1f}")
