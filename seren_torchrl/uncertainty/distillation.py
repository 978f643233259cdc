"""Random network distillation."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import TensorSpec

from seren_torchrl._utils.fields import define_setting, make_range
from seren_torchrl.functional.batching import get_rows
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.modules.hyperparameters import MAX_WIDTH
from seren_torchrl.modules.network import freeze_parameters
from seren_torchrl.uncertainty.base import SourceBuilder, SourceConfig, UncertaintySource
from seren_torchrl.uncertainty.loss import SourceLoss
from seren_torchrl.uncertainty.predictor import Predictor, Specs


class RandomDistillation(UncertaintySource):
    """Computes the error of a network that is trained to predict a frozen random one (RND; Burda et al., 2018).

    Both read the state and the action, in place of the usual next state, so that untried actions can be evaluated.

    Args:
        observation_specs: The unbatched spec for each key to read. Images get convolutional networks.
        action_spec: The unbatched action spec.
        hidden: The widths of the hidden layers.
        features: The number of outputs.

    Examples:
        >>> from seren_torchrl import make_env
        >>> env = make_env("Pendulum-v1")
        >>> source = RandomDistillation({"observation": env.observation_spec["observation"]}, env.action_spec)
        >>> steps = env.rollout(5)
        >>> source(steps, steps["action"]).shape
        torch.Size([5, 1])
    """

    def __init__(
        self, observation_specs: Specs, action_spec: TensorSpec, *, hidden: Sequence[int] = (64, 64), features: int = 16
    ) -> None:
        super().__init__()
        self.observation_keys = list(observation_specs.keys())
        specs = list(observation_specs.values())
        self.student = Predictor(specs, action_spec, features, hidden=hidden)
        self.teacher = freeze_parameters(Predictor(specs, action_spec, features, hidden=hidden))
        self.teacher.apply_he_scaling()

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        arguments = get_rows(tensordict, self.observation_keys), tensordict.batch_size, action
        errors = self.student(*arguments, detach=True) - self.teacher(*arguments, detach=True)
        return self.student.gather_action(errors.square().mean((0, -1)), action)

    def errors(self, tensordict: TensorDictBase, action: Tensor) -> Tensor:
        """Compute L of the executed action, ``[*batch]``, with gradients for the student."""
        arguments = get_rows(tensordict, self.observation_keys), tensordict.batch_size, action
        return (
            (self.student.predict_executed(*arguments) - self.teacher.predict_executed(*arguments))
            .square()
            .mean((0, -1))
        )

    def make_loss(self) -> SourceLoss:
        return SourceLoss(self)


@dataclass(frozen=True)
class DistillationConfig(SourceConfig):
    """The settings of ``uncertainty=rnd``."""

    features: int = define_setting(16, "The number of outputs of the random network.", make_range(1, MAX_WIDTH))


def _build_source(
    networks: NetworkFactory, ensemble: EnsembleValueModule | None, config: DistillationConfig
) -> RandomDistillation:
    return RandomDistillation(
        networks.observation_specs, networks.action_spec, hidden=config.hidden, features=config.features
    )


BUILDER = SourceBuilder(_build_source, DistillationConfig)
