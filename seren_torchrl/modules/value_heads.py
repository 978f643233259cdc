"""Value heads, which decode a critic's outputs and define its regression loss."""

from torch import Tensor, nn
from torchrl.objectives.utils import distance_loss


class ValueHead(nn.Module):
    """The base class of value heads. The network emits ``size`` numbers for each value, such as the logits of bins.

    Examples:
        >>> import torch
        >>> class AbsoluteErrorHead(ScalarHead):
        ...     def compute_errors(self, outputs, values, target):
        ...         return (values - target).abs()
        >>> AbsoluteErrorHead().compute_errors(None, torch.tensor([1.0]), torch.tensor([3.0]))
        tensor([2.])
    """

    size = 1

    def compute_values(self, outputs: Tensor) -> Tensor:
        """Decode ``outputs [..., N * size]`` to ``N`` values, ``[..., N]``."""
        raise NotImplementedError

    def compute_errors(self, outputs: Tensor, values: Tensor, target: Tensor) -> Tensor:
        """Compute the loss of each prediction, ``[M, *batch, 1]``.

        Args:
            outputs: The network's outputs for the executed action, ``[M, *batch, size]``.
            values: What must match ``target``, ``[M, *batch, 1]``: the decoded ``outputs`` plus any constant terms,
                such as a prior.
            target: The TD target, shaped as ``values``.
        """
        raise NotImplementedError


class ScalarHead(ValueHead):
    """Reads each output as a value. ``loss_function`` is ``"l2"``, ``"l1"`` or ``"smooth_l1"``, as in TorchRL.

    Examples:
        >>> import torch
        >>> ScalarHead("smooth_l1").compute_errors(None, torch.tensor([1.0]), torch.tensor([4.0]))
        tensor([2.5000])
    """

    def __init__(self, loss_function: str = "l2") -> None:
        super().__init__()
        self.loss_function = loss_function

    def compute_values(self, outputs: Tensor) -> Tensor:
        return outputs

    def compute_errors(self, outputs: Tensor, values: Tensor, target: Tensor) -> Tensor:
        return distance_loss(values, target, self.loss_function)
