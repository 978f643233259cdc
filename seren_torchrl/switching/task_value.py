"""The task's value as a term in a continuous Explorer's objective."""

from tensordict import TensorDictBase
from torch import Tensor, nn

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.ensemble import compute_mean_disagreement
from seren_torchrl.uncertainty.base import CriticSource


class TaskValue(nn.Module):
    """Computes ``κ · Q(s, a) / σ``: the Exploiter's mean value, in units of the batch's mean ``√L``.

    An :class:`ExplorerCritic` adds it to its actor's objective, and to no value or target. The Explorer then seeks
    uncertainty among the actions that have a high task value. The paper has no such term.

    Args:
        critics: A :class:`ValueDisagreement` or :class:`CriticDisagreement` over the Exploiter's critics. No gradient
            reaches their weights.
        weight: κ.

    Examples:
        >>> from seren_torchrl import EnsembleMLP, EnsembleValueModule, ValueDisagreement, make_env
        >>> env = make_env("Pendulum-v1")
        >>> ensemble = EnsembleValueModule(EnsembleMLP(3 + 1, 1, num_members=3), env.action_spec)
        >>> data = env.rollout(5)
        >>> TaskValue(ValueDisagreement(ensemble))(data, data["action"]).shape
        torch.Size([5, 1])
    """

    def __init__(self, critics: CriticSource, weight: float = 1.0) -> None:
        super().__init__()
        if not isinstance(critics, CriticSource):
            name = type(critics).__name__
            raise SetupError(f"TaskValue needs a ValueDisagreement or a CriticDisagreement, not a {name}.")
        self.critics = critics
        self.weight = weight

    def forward(self, tensordict: TensorDictBase, action: Tensor) -> Tensor:
        """Compute the term, ``[*batch, 1]``, for observations ``[*batch]`` and actions ``[*batch, *action_shape]``."""
        members = self.critics.members(tensordict, action)
        return members.mean(0) * (self.weight / compute_mean_disagreement(members.detach()))
