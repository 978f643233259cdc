"""Uncertainty in units of its own running mean."""

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from seren_torchrl.functional.ensemble import MIN_DISAGREEMENT, compute_disagreement
from seren_torchrl.modules.normalization import RunningMean
from seren_torchrl.uncertainty.base import UncertaintySource

_FORWARDED_ATTRIBUTES = [
    name for name, value in vars(UncertaintySource).items() if not (name.startswith("_") or callable(value))
]


class CalibratedUncertainty(UncertaintySource):
    """Computes ``U = √L / σ``, where σ is a running mean of ``√L``.

    Raw L can be 1e-6 or 1e3, outside the range that a network resolves, while U is near 1.

    Args:
        source: Computes L.
        rate: The step size of σ in :meth:`update`, the only method that changes it.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> uncertainty = CalibratedUncertainty(lambda tensordict, action: torch.tensor([9.0]))
        >>> uncertainty.update(torch.tensor(2.0))
        >>> uncertainty(TensorDict())
        tensor([1.5000])
    """

    def __init__(self, source: UncertaintySource, *, rate: float = 0.01) -> None:
        super().__init__()
        self.source = source
        for name in _FORWARDED_ATTRIBUTES if isinstance(source, UncertaintySource) else ():
            setattr(self, name, getattr(source, name))
        self.scale = RunningMean(rate, initial=1.0)

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        return compute_disagreement(self.source(tensordict, action)) / self.scale.value

    def make_loss(self) -> LossModule | None:
        return self.source.make_loss()

    def write_keys(self, transitions: TensorDictBase) -> TensorDictBase:
        return self.source.write_keys(transitions)

    def observe(self, transitions: TensorDictBase) -> None:
        self.source.observe(transitions)

    def update(self, disagreement: Tensor) -> None:
        """Move σ towards a batch's mean ``√L``. Call it with the ``"disagreement"`` of each Exploiter update."""
        self.scale.update(disagreement.clamp_min(MIN_DISAGREEMENT))
