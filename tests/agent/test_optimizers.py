from copy import deepcopy

import pytest
import torch
from torchrl.objectives import SoftUpdate

from seren_torchrl import DQNExploiterLoss, EnsembleMLP, EnsembleValueModule, make_env
from seren_torchrl._accelerated.optimizers import FusedAdam, FusedSoftUpdate


@pytest.mark.parametrize("max_norm", [0, 0.5, 100])
def test_fused_adam_and_soft_update_match_torch_and_torchrl(max_norm):
    env = make_env("CartPole-v1")
    batch = env.rollout(8)
    loss = DQNExploiterLoss(EnsembleValueModule(EnsembleMLP(4, 2, num_members=2), env.action_spec))
    reference_loss = deepcopy(loss)
    fused_adam = FusedAdam(loss.parameters(), 0.01, eps=0.1, max_grad_norm=max_norm)
    fused_updater = FusedSoftUpdate(loss, loss.get_target_pairs, 0.3)
    reference_adam = torch.optim.Adam(reference_loss.parameters(), 0.01, eps=0.1)
    reference_updater = SoftUpdate(reference_loss, tau=0.3)
    for _ in range(5):
        fused_adam.minimize([loss(batch)["loss_value"]])
        fused_updater.step()
        fused_adam.load_state_dict(deepcopy(fused_adam.state_dict()))
        reference_adam.zero_grad()
        reference_loss(batch)["loss_value"].backward()
        torch.nn.utils.clip_grad_norm_(reference_loss.parameters(), max_norm or torch.inf)
        reference_adam.step()
        reference_updater.step()
    torch.testing.assert_close(loss.state_dict(), reference_loss.state_dict())
