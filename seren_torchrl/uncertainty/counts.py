"""Visit counts."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.functional.batching import concat_features, get_rows
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.uncertainty.base import SourceBuilder, UncertaintySource
from seren_torchrl.uncertainty.predictor import Specs

_TABLE_COUNT, _INDEX_BITS = 2, 19


class VisitCounts(UncertaintySource):
    """Computes ``L = 1 / (N(s, a) + 1)`` from visit counts N, for integer-valued observations.

    :meth:`observe` increments the counts, a count-min sketch in a 4 MB buffer that is synced and checkpointed.
    With 50,000 distinct pairs counted, fewer than 1% of unseen pairs have a non-zero count.

    Args:
        observation_specs: The unbatched spec for each key to hash.
        action_spec: The unbatched action spec.
        bins: The number of bins for each coordinate of a continuous action. Bins have no gradient, so the source is
            then not ``exact``.
        action_key: The executed action.

    Examples:
        >>> from seren_torchrl import make_env
        >>> env = make_env("DeepSea-v0", size=3)
        >>> counts = VisitCounts({"observation": env.observation_spec["observation"]}, env.action_spec)
        >>> step = env.reset().set("action", torch.tensor(1))
        >>> counts.observe(step.expand(3))
        >>> counts(step)
        tensor([1.0000, 0.2500])
    """

    supports_augmentation = False  # An augmented image has never been counted.
    counts: Tensor
    multipliers: Tensor

    def __init__(
        self, observation_specs: Specs, action_spec: TensorSpec, *, bins: int = 5, action_key: NestedKey = "action"
    ) -> None:
        super().__init__()
        self.observation_keys: Sequence[NestedKey] = to_key_list(list(observation_specs.keys()))
        self.action_key = action_key
        self.actions = ActionSpace(action_spec)
        self.exact = self.actions.discrete
        self.bins = bins
        self._observation_size = sum(spec.shape.numel() for spec in observation_specs.values())
        size = self._observation_size + (1 if self.exact else self.actions.size)
        self.register_buffer("multipliers", torch.randint(-(2**63), 2**63 - 1, (size, _TABLE_COUNT)))
        self.register_buffer("counts", torch.zeros(_TABLE_COUNT << _INDEX_BITS, dtype=torch.int32))

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        return 1 / (self.counts[self._compute_table_indices(self._hash_observations(tensordict), action)].amin(-1) + 1)

    def observe(self, transitions: TensorDictBase) -> None:
        self._increment_counts(transitions, self._hash_observations(transitions))

    def _increment_counts(self, transitions: TensorDictBase, state_hashes: Tensor) -> Tensor:
        """Count each row, given its ``state_hashes``, and return its table indices ``[rows, tables]``."""
        x = concat_features(get_rows(transitions, self.observation_keys))
        if (x != x.round()).any():
            raise SetupError(
                "Visit counts need whole-number observations, and these have fractions. Use uncertainty=rnd."
            )
        indices = self._compute_table_indices(state_hashes, transitions[self.action_key]).reshape(-1, _TABLE_COUNT)
        self.counts.index_add_(0, indices.flatten(), self.counts.new_ones(indices.numel()))
        return indices

    def _hash_observations(self, tensordict: TensorDictBase) -> Tensor:
        """Return one hash per table, ``[*batch, tables]``."""
        rows = get_rows(tensordict, self.observation_keys)
        state = torch.cat([x.reshape(len(x), -1).long() for x in rows], 1).reshape(*tensordict.batch_size, 1, -1)
        return (state * self.multipliers[: self._observation_size].T.contiguous()).sum(-1)

    def _compute_table_indices(self, state_hashes: Tensor, action: Tensor | None) -> Tensor:
        """Return each pair's multiply-shift hash in each table, ``[*lead, *batch, A or 1, tables]``."""
        actions, device = self.actions, self.counts.device
        if action is None:
            codes = torch.arange(actions.size, device=device).unsqueeze(-1)
        elif actions.discrete:
            codes = actions.to_index(action).unsqueeze(-1)
        else:
            fraction = (action.detach() - actions.low) / (actions.high - actions.low).clamp_min(1e-12)
            codes = (
                (fraction * self.bins).long().clamp(0, self.bins - 1).reshape(*actions.get_batch_shape(action), 1, -1)
            )
        action_multipliers = self.multipliers[self._observation_size :].T
        hashes = state_hashes.unsqueeze(-2) + (codes.unsqueeze(-2) * action_multipliers).sum(-1)
        return ((hashes >> (64 - _INDEX_BITS)) & ((1 << _INDEX_BITS) - 1)) + (
            torch.arange(_TABLE_COUNT, device=device) << _INDEX_BITS
        )


def _build_source(networks: NetworkFactory, ensemble: EnsembleValueModule | None, config: None) -> VisitCounts:
    return VisitCounts(networks.observation_specs, networks.action_spec, action_key=networks.action_key)


BUILDER = SourceBuilder(_build_source, supports_augmentation=False)
