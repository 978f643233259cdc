"""Disagreement among the critics of one of TorchRL's own losses."""

from copy import deepcopy

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.func import functional_call
from torchrl.data import TensorSpec
from torchrl.objectives import LossModule

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl.functional.ensemble import compute_member_variance
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.uncertainty.base import CriticSource


class CriticDisagreement(CriticSource):
    """Computes the variance of the critics of a stock ``SACLoss``, ``TD3Loss`` or ``REDQLoss`` (SEREN, equation 4).

    Those losses train a stacked copy of the critic that they were given. This reads that copy, and registers it so
    that weight syncs send it to workers.

    Args:
        loss: The stock loss, with at least two critics.
        action_spec: The unbatched spec of a continuous action.

    Examples:
        >>> from torchrl.modules import MLP, Actor, ValueOperator
        >>> from torchrl.objectives import TD3Loss
        >>> from seren_torchrl import make_env
        >>> env = make_env("Pendulum-v1")
        >>> critic = ValueOperator(MLP(3 + 1, 1), ["observation", "action"])
        >>> loss = TD3Loss(Actor(MLP(3, 1)), critic, action_spec=env.action_spec)
        >>> CriticDisagreement(loss, env.action_spec)(env.rollout(5)).shape
        torch.Size([5, 1])
    """

    _template: TensorDictModuleBase

    def __init__(self, loss: LossModule, action_spec: TensorSpec) -> None:
        super().__init__()
        self.actions = ActionSpace(action_spec)
        self.num_members = getattr(loss, "num_qvalue_nets", 1)
        if self.num_members < 2 or self.actions.discrete:
            raise SetupError(
                f"This {type(loss).__name__} does not have two or more critics of continuous actions. "
                "Use another source, such as uncertainty='rnd'."
            )
        self.weights = loss.qvalue_network_params
        # Unregistered, as its own weights are stale. In eval mode, dropout and batch statistics stay out of L.
        set_unregistered_references(self, _template=deepcopy(loss.qvalue_network).eval())
        self.in_keys = list(loss.qvalue_network.in_keys)
        self._keys = loss.tensor_keys.action, loss.tensor_keys.state_action_value

    def members(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        critic, (action_key, value_key) = self._template, self._keys
        action = tensordict[action_key] if action is None else action
        inputs = tensordict.select(*(key for key in critic.in_keys if key != action_key))
        inputs = inputs.expand(self.actions.get_batch_shape(action)).set(action_key, action)
        stacked = {name: x.detach() for name, x in self.weights.flatten_keys(".").items()}
        member_states = ({name: x[index] for name, x in stacked.items()} for index in range(self.num_members))
        values = [functional_call(critic, state, (inputs.copy(),))[value_key] for state in member_states]
        return torch.stack(values).reshape(self.num_members, *inputs.batch_size, 1)

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        return compute_member_variance(self.members(tensordict, action))
