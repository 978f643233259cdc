"""Any TensorDict module as an uncertainty source."""

from collections.abc import Callable, Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor
from torch.func import functional_call
from torchrl.data import TensorSpec

from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.modes import use_eval_mode
from seren_torchrl.uncertainty.base import UncertaintySource


class ModuleUncertainty(UncertaintySource):
    """Computes L(s, a) with a TensorDict module that reads observations and an action, and writes one number per row.

    Args:
        module: It runs in evaluation mode, with its current weights, which receive no gradient from here. If it reads
            ``"next"``, the source is not ``exact``.
        action_spec: The unbatched action spec. Only the critics' exact term needs it, to evaluate actions other
            than the executed one.
        action_key: Where the module reads the action.
        uncertainty_key: Where it writes L.

    Examples:
        >>> from tensordict import TensorDict
        >>> from tensordict.nn import TensorDictModule
        >>> from torchrl.data import Categorical
        >>> module = TensorDictModule(torch.mul, ["observation", "action"], ["uncertainty"])
        >>> ModuleUncertainty(module, Categorical(3))(TensorDict(observation=torch.tensor(2.0)))
        tensor([0., 2., 4.])
    """

    def __init__(
        self,
        module: TensorDictModuleBase,
        action_spec: TensorSpec | None = None,
        *,
        action_key: NestedKey = "action",
        uncertainty_key: NestedKey = "uncertainty",
    ) -> None:
        super().__init__()
        self.module = module
        self.exact = not any(isinstance(key, tuple) and key[0] == "next" for key in module.in_keys)
        self.in_keys = list(module.in_keys)
        self.actions = None if action_spec is None else ActionSpace(action_spec)
        self.action_key = action_key
        self.uncertainty_key = uncertainty_key

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        batch, actions = tensordict.batch_size, self.actions
        if action is None and actions is not None and actions.discrete:
            index = torch.arange(actions.size, device=actions.low.device).expand(*batch, -1).movedim(-1, 0)
            return self(tensordict, actions.from_index(index)).squeeze(-1).movedim(0, -1)
        data = tensordict.copy()
        if action is not None:
            if actions is not None and actions.get_batch_shape(action) != batch:
                data = data.expand(actions.get_batch_shape(action))
            data.set(self.action_key, action)
        with use_eval_mode(self.module):
            if torch.is_grad_enabled():
                detached_weights = {name: weight.detach() for name, weight in self.module.named_parameters()}
                output = functional_call(self.module, detached_weights, (data,))
            else:  # Swapping the weights from a buffer's prefetching thread would race with the module's training.
                output = self.module(data)
        return output[self.uncertainty_key].reshape(*data.batch_size, 1)


class FunctionUncertainty(ModuleUncertainty):
    """Computes L(s, a) with a function or a plain module of ``(*observations, action)``, each ``[*batch, ...]``.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical
        >>> FunctionUncertainty(torch.mul, Categorical(3))(TensorDict(observation=torch.tensor(2.0)))
        tensor([0., 2., 4.])
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        action_spec: TensorSpec,
        *,
        observation_keys: Sequence[NestedKey] = ("observation",),
        action_key: NestedKey = "action",
    ) -> None:
        module = TensorDictModule(function, [*to_key_list(observation_keys), action_key], ["uncertainty"])
        super().__init__(module, action_spec, action_key=action_key)
