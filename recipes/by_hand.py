"""SEREN-DQN assembled from the components: a stock collector, a stock buffer and a plain loop."""

import argparse

import torch
from torchrl.collectors import Collector
from torchrl.data import Categorical, LazyTensorStorage, ReplayBuffer
from torchrl.objectives import SoftUpdate

import seren_torchrl as seren


def main(size: int, episodes: int, seed: int) -> None:
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    env = seren.make_env("DeepSea-v0", size=size, seed=seed)
    spec, warmup = env.action_spec, 100
    networks = [seren.EnsembleMLP(size * size, 2, num_members=members) for members in (3, 1, 1)]

    # The Exploiter's ensemble is also the source of uncertainty.
    ensemble = seren.EnsembleValueModule(networks[0], spec)
    uncertainty = seren.CalibratedUncertainty(seren.ValueDisagreement(ensemble))
    cost = seren.RelativeCost(beta=0.3)
    explorer_critic = seren.ExplorerCritic(seren.EnsembleValueModule(networks[1], spec), uncertainty)
    switcher_critic = seren.SwitcherCritic(seren.EnsembleValueModule(networks[2], Categorical(2)), uncertainty, cost)

    exploiter = seren.GreedyPolicy(ensemble)
    explorer = seren.GreedyPolicy(explorer_critic, epsilon=0.03)
    gate = seren.LearnedGate(switcher_critic)  # Or ValueGapGate(explorer_critic, cost), with no third loss.
    actor = seren.ImpulseSwitchActor(exploiter, explorer, gate, action_spec=spec, warmup_frames=warmup)

    losses = [
        seren.DQNExploiterLoss(ensemble, gamma=0.99),
        seren.DQNExplorerLoss(explorer_critic, gamma=0.95),
        seren.QSwitcherLoss(switcher_critic, exploiter, explorer, gamma=0.95),
    ]
    optimizers = [torch.optim.Adam(loss.parameters(), lr=1e-3, fused=True) for loss in losses]
    updaters = [SoftUpdate(loss, tau=0.05) for loss in losses]

    # These critics evaluate the uncertainty themselves. For critics made without it, which learn from rewards,
    # add: buffer.append_transform(seren.UncertaintyRewardTransform(uncertainty, cost))
    buffer = ReplayBuffer(storage=LazyTensorStorage(100_000), transform=seren.BootstrapMaskTransform(3), batch_size=64)
    collector = Collector(
        env, actor, frames_per_batch=size, total_frames=size * episodes, auto_register_policy_transforms=False
    )
    for batch in collector:
        buffer.extend(batch)
        if len(buffer) < warmup:
            continue
        if len(buffer) < warmup + size:
            for network in networks:  # Normalize: the one-hot inputs have a very low variance.
                network.scaler.fit(buffer[:]["observation"])
        for _ in range(size // 2):
            sample = buffer.sample()
            outputs = [loss(sample) for loss in losses]
            for output, optimizer, updater in zip(outputs, optimizers, updaters, strict=True):
                optimizer.zero_grad()
                output["loss_value"].backward()
                optimizer.step()
                updater.step()
            uncertainty.update(outputs[0]["disagreement"])
            cost.update(outputs[0]["spread"], outputs[0]["disagreement"], sample["next", "reward"])
    collector.shutdown()
    print(f"return {seren.evaluate(actor, seren.make_env('DeepSea-v0', size=size)).item():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"size": 10, "episodes": 400, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    main(**vars(parser.parse_args()))
