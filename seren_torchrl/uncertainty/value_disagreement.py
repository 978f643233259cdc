"""Disagreement among the Exploiter's critics."""

from tensordict import TensorDictBase
from torch import Tensor

from seren_torchrl.modules.ensemble import EnsembleValueModule, require_several_members
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.uncertainty.base import CriticSource, SourceBuilder


class ValueDisagreement(CriticSource):
    """Computes the variance of the action values of ``ensemble``, from its current weights (SEREN, equation 4).

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical
        >>> ensemble = EnsembleValueModule(torch.nn.Linear(4, 2), Categorical(2), num_members=3)
        >>> ValueDisagreement(ensemble)(TensorDict(observation=torch.randn(5, 4), batch_size=[5])).shape
        torch.Size([5, 2])
    """

    def __init__(self, ensemble: EnsembleValueModule) -> None:
        super().__init__()
        require_several_members(ensemble.num_members)
        self.ensemble = ensemble
        self.in_keys = ensemble.observation_keys

    def members(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        return self.ensemble.members(tensordict, action, weights=self.ensemble.network.get_detached_weights())

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        return self.ensemble.uncertainty(tensordict, action)


def _build_source(networks: NetworkFactory, ensemble: EnsembleValueModule, config: None) -> ValueDisagreement:
    return ValueDisagreement(ensemble)


BUILDER = SourceBuilder(_build_source, reads_exploiter_critics=True)
