from functools import partial

import pytest
import torch
from tensordict.nn import TensorDictModuleBase
from torchrl.envs import GymEnv
from torchrl.weight_update import SharedMemWeightSyncScheme

from tests.agent.helpers import make_gated_agent, make_torchrl_setup
from tests.helpers import make_collector


class ChecksumPolicy(TensorDictModuleBase):
    """Runs ``actor``, and writes checksums of its weights, cost and scale in the current process."""

    def __init__(self, actor):
        super().__init__()
        self.actor, self.in_keys, self.out_keys = actor, actor.in_keys, [*actor.out_keys, "checksums"]

    def compute_checksums(self):
        actor, critic = self.actor, self.actor.gate.critic
        modules = actor.exploiter, actor.explorer, critic.network, critic.uncertainty.source
        sums = [sum(weight.double().sum() for weight in module.parameters()) for module in modules]
        return torch.stack([*sums, critic.cost().double(), critic.uncertainty.scale.value.double()]).detach()

    def forward(self, tensordict):
        return self.actor(tensordict).set("checksums", self.compute_checksums())


@pytest.mark.parametrize(("sync", "use_torchrl_loss"), [(True, False), (False, False), (True, True)])
def test_weight_sync_updates_every_worker(sync, use_torchrl_loss):
    env, policy, loss = make_torchrl_setup("sac")
    agent = make_gated_agent(env, **({"exploiter_policy": policy, "uncertainty": loss} if use_torchrl_loss else {}))
    checksum_policy, scheme = ChecksumPolicy(agent.actor), SharedMemWeightSyncScheme(atomic=True)
    initial_checksums = checksum_policy.compute_checksums()
    collector = make_collector(
        partial(GymEnv, "Pendulum-v1"),
        checksum_policy,
        -1,
        num_collectors=2,
        sync=sync,
        weight_sync_schemes={"policy": scheme},
    )
    try:
        batches = iter(collector)
        for _ in range(3):
            agent.extend(next(batches))
            agent.update()
        for weight in loss.parameters():
            weight.data += 0.01
        assert (checksum_policy.compute_checksums() != initial_checksums).all()
        collector.update_policy_weights_()
        # An asynchronous worker may first deliver batches that it collected with the previous weights.
        synced_workers = set()
        for _, batch in zip(range(200), batches, strict=False):
            rows = batch.reshape(-1)
            is_synced = (rows["checksums"] == checksum_policy.compute_checksums()).all(-1)
            assert is_synced.all() or not sync
            synced_workers |= set(rows["collector", "traj_ids"][is_synced].tolist()) & {0, 1}
            if len(synced_workers) == 2:
                break
        assert len(synced_workers) == 2
    finally:
        collector.shutdown()
        scheme.shutdown()
