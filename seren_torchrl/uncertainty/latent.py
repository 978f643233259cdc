"""The predictive variance of a latent state-space model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec, Unbounded

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.fields import define_setting, make_range
from seren_torchrl.functional.batching import concat_features, get_rows
from seren_torchrl.functional.distributions import compute_gaussian_kl
from seren_torchrl.functional.ensemble import compute_member_variance
from seren_torchrl.modules.ensemble import EnsembleValueModule, require_several_members
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.modules.hyperparameters import MAX_WIDTH
from seren_torchrl.modules.mlp import EnsembleMLP
from seren_torchrl.uncertainty.base import SourceBuilder, UncertaintySource
from seren_torchrl.uncertainty.dynamics import DynamicsConfig
from seren_torchrl.uncertainty.loss import SourceLoss
from seren_torchrl.uncertainty.predictor import Predictor, Specs, get_vector_size


class LatentVariance(UncertaintySource):
    """Computes the variance of a state-space model's prediction of the next latent state (SEREN, equation 47).

    The model is ``p(z_1)·Π p(z_t | z_t-1, a_t-1)·p(x_t | z_t)``, with the amortized posterior ``Π q(z_t | x_t)``, all
    Gaussian. The transition is a mixture of M particles, each a network of its own, with one learned noise. Its
    variance is that noise plus the variance of the particles' means. L is the second part: the first is the same
    everywhere. A single Gaussian is insufficient, because its variance is untrained where there is no data.

    Its loss is the negative ELBO of sequences ``[B, T]``. Steps whose ``"valid"`` is false are left out.

    Args:
        observation_specs: The unbatched spec for each key to model. None may be an image.
        action_spec: The unbatched action spec.
        hidden: The widths of the hidden layers.
        num_members: M.
        features: The size of z.
        sequence_length: T.
        observation_noise: The standard deviation of ``p(x | z)``, in the units of the scaled observations.

    Examples:
        >>> from seren_torchrl import make_env
        >>> env = make_env("CartPole-v1", num_envs=3)
        >>> specs = {"observation": env.observation_spec_unbatched["observation"]}
        >>> source, sequences = LatentVariance(specs, env.action_spec_unbatched), env.rollout(4)
        >>> source.make_loss()(sequences)["loss_source"].backward()
        >>> source(sequences).shape
        torch.Size([3, 4, 2])
    """

    def __init__(
        self,
        observation_specs: Specs,
        action_spec: TensorSpec,
        *,
        hidden: Sequence[int] = (64, 64),
        num_members: int = 3,
        features: int = 16,
        sequence_length: int = 4,
        observation_noise: float = 0.1,
    ) -> None:
        super().__init__()
        require_several_members(num_members)
        self.observation_keys = list(observation_specs.keys())
        self.sequence_length = sequence_length
        self.observation_noise = observation_noise
        size, transition_options = (
            get_vector_size(observation_specs, "A state-space model"),
            {"hidden": hidden, "scale_inputs": False},
        )
        self.encoder = EnsembleMLP(size, 2 * features, hidden=hidden)
        self.decoder = EnsembleMLP(features, size, hidden=hidden, scale_inputs=False)
        self.transition = Predictor(
            [Unbounded((features,))], action_spec, features, num_members=num_members, **transition_options
        )
        self.transition.apply_he_scaling()
        self.log_noise = nn.Parameter(torch.zeros(features))

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        x = concat_features(get_rows(tensordict, self.observation_keys))
        mean, _ = self.encoder(x, weights=self.encoder.get_detached_weights())[0].chunk(2, -1)
        particles = self.transition([mean], tensordict.batch_size, self._scale_action(action), detach=True)
        return self.transition.gather_action(compute_member_variance(particles).mean(-1), action)

    def errors(self, tensordict: TensorDictBase, action: Tensor) -> Tensor:
        """Compute each step's negative ELBO, ``[B, T]``, up to a constant. The first includes ``x_1``'s terms."""
        if tensordict.ndim != 2:
            raise SetupError(f"A state-space model learns from sequences [B, T], not {list(tensordict.batch_size)}.")
        batch_size = sequence_count, step_count = tensordict.batch_size
        first_observations, next_observations = (
            concat_features(get_rows(x, self.observation_keys)) for x in (tensordict[:, 0], tensordict["next"])
        )
        x = torch.cat(
            [first_observations.unsqueeze(1), next_observations.reshape(sequence_count, step_count, -1)], 1
        ).flatten(0, 1)
        mean, log_std = self.encoder(x).reshape(sequence_count, step_count + 1, -1).chunk(2, -1)
        log_std = log_std.clamp(-8, 2)
        z = mean + log_std.exp() * torch.randn_like(mean)

        target = x if self.encoder.scaler is None else self.encoder.scaler(x)
        reconstruction_loss = ((self.decoder(z.flatten(0, 1))[0] - target) / self.observation_noise).square().sum(
            -1
        ) / 2
        reconstruction_loss = reconstruction_loss.reshape(sequence_count, step_count + 1)
        predicted = z[:, :-1] + self.transition.predict_executed(
            [z[:, :-1].flatten(0, 1)], batch_size, self._scale_action(action)
        )
        # The mean of the particles' divergences bounds the mixture's, and fits each of them to all the data.
        terms = reconstruction_loss[:, 1:] + compute_gaussian_kl(
            mean[:, 1:], log_std[:, 1:], predicted, self.log_noise
        ).mean(0)
        zero = torch.zeros_like(self.log_noise)
        initial_term = reconstruction_loss[:, :1] + compute_gaussian_kl(mean[:, :1], log_std[:, :1], zero, zero)
        terms = torch.cat([terms[:, :1] + initial_term, terms[:, 1:]], 1)
        valid = tensordict.get("valid", None)
        return terms if valid is None else terms * valid

    def _scale_action(self, action: Any) -> Any:
        """Map a continuous action to ``[-1, 1]``. The transition network has no scaler."""
        actions = self.transition.actions
        if action is None or actions.discrete:
            return action
        return (2 * action - actions.low - actions.high) / (actions.high - actions.low).clamp_min(1e-12)

    def make_loss(self) -> SourceLoss:
        return SourceLoss(self)


@dataclass(frozen=True)
class LatentConfig(DynamicsConfig):
    """The settings of ``uncertainty=latent``."""

    features: int = define_setting(16, "The size of the latent state.", make_range(1, MAX_WIDTH))
    sequence_length: int = define_setting(4, "The length of the training sequences.", make_range(2, 1000))

    def get_window_length(self) -> int:
        return self.sequence_length


def _build_source(
    networks: NetworkFactory, ensemble: EnsembleValueModule | None, config: LatentConfig
) -> LatentVariance:
    return LatentVariance(
        networks.observation_specs,
        networks.action_spec,
        hidden=config.hidden,
        num_members=config.members,
        features=config.features,
        sequence_length=config.sequence_length,
    )


BUILDER = SourceBuilder(_build_source, LatentConfig)
