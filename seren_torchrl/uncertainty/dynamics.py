"""Disagreement among models of the dynamics."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import TensorSpec

from seren_torchrl._utils.fields import define_setting
from seren_torchrl.functional.batching import concat_features, get_rows
from seren_torchrl.functional.ensemble import compute_member_variance
from seren_torchrl.modules.ensemble import EnsembleValueModule, require_several_members
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.modules.hyperparameters import MEMBER_COUNT
from seren_torchrl.uncertainty.base import SourceBuilder, SourceConfig, UncertaintySource
from seren_torchrl.uncertainty.loss import SourceLoss
from seren_torchrl.uncertainty.predictor import Predictor, Specs, get_vector_size


class DynamicsDisagreement(UncertaintySource):
    """Computes the variance of M models' next observations, averaged over dimensions (SEREN, equation 46).

    Each model regresses on the observation's change, in the units of its own scaled inputs.

    Args:
        observation_specs: The unbatched spec for each key to read and predict. None may be an image.
        action_spec: The unbatched action spec.
        hidden: The widths of the hidden layers.
        num_members: M.

    Examples:
        >>> from seren_torchrl import make_env
        >>> env = make_env("CartPole-v1")
        >>> source = DynamicsDisagreement({"observation": env.observation_spec["observation"]}, env.action_spec)
        >>> source(env.rollout(5)).shape
        torch.Size([5, 2])
    """

    def __init__(
        self,
        observation_specs: Specs,
        action_spec: TensorSpec,
        *,
        hidden: Sequence[int] = (64, 64),
        num_members: int = 3,
    ) -> None:
        super().__init__()
        require_several_members(num_members)
        self.observation_keys = list(observation_specs.keys())
        size = get_vector_size(observation_specs, "A dynamics ensemble")
        specs = list(observation_specs.values())
        self.models = Predictor(specs, action_spec, size, hidden=hidden, num_members=num_members)
        self.models.apply_he_scaling()

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        inputs = get_rows(tensordict, self.observation_keys)
        predictions = self.models(inputs, tensordict.batch_size, action, detach=True)
        return self.models.gather_action(compute_member_variance(predictions).mean(-1), action)

    def errors(self, tensordict: TensorDictBase, action: Tensor) -> Tensor:
        """Compute each row's mean squared error, ``[*batch]``."""
        inputs, scaler = get_rows(tensordict, self.observation_keys), self.models.network.scaler
        predictions = self.models.predict_executed(inputs, tensordict.batch_size, action)
        change = concat_features(get_rows(tensordict["next"], self.observation_keys)) - concat_features(inputs)
        change = change if scaler is None else change * scaler.gain[: self.models.width]
        return (predictions - change.reshape(predictions.shape[1:])).square().mean((0, -1))

    def make_loss(self) -> SourceLoss:
        return SourceLoss(self)


@dataclass(frozen=True)
class DynamicsConfig(SourceConfig):
    """The settings of ``uncertainty=dynamics``."""

    members: int = define_setting(3, "The number of models.", MEMBER_COUNT)

    def get_member_count(self) -> int:
        return self.members


def _build_source(
    networks: NetworkFactory, ensemble: EnsembleValueModule | None, config: DynamicsConfig
) -> DynamicsDisagreement:
    return DynamicsDisagreement(
        networks.observation_specs, networks.action_spec, hidden=config.hidden, num_members=config.members
    )


BUILDER = SourceBuilder(_build_source, DynamicsConfig)
