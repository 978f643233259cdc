"""Visit counts that give no reward for revisiting an observation within an episode."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import TensorSpec

from seren_torchrl.data.linked import get_env_indices
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.uncertainty.base import SourceBuilder
from seren_torchrl.uncertainty.counts import VisitCounts
from seren_torchrl.uncertainty.predictor import Specs

_ENV_SLOTS, _VISIT_SLOTS = 4096, 1 << 16
_EPISODE_END = 1  # In place of an observation's hash. 0 is the hash of an all-zero observation.


class EpisodicCounts(VisitCounts):
    """Computes ``L = D(s, a) / N(s, a)²``, or 1 for an untried pair.

    N counts the visits of the pair, and D those that led to an observation that was new in its episode. An action that
    always reaches a new observation has ``1 / N``, and one that never does has 0. :meth:`observe` separates
    environments and episodes as :class:`LinkedStorage` does. The arguments are those of :class:`VisitCounts`, and the
    buffers take 9 MB.

    It is not ``exact``: an exact term would retry every action in each new observation, while a critic that learns
    these rewards generalizes across observations.

    Examples:
        >>> from seren_torchrl import make_env
        >>> env = make_env("FrozenLake-v1", is_slippery=False)
        >>> source = EpisodicCounts({"observation": env.observation_spec["observation"]}, env.action_spec)
        >>> blocked_step = env.step(env.reset().set("action", torch.tensor(0)))
        >>> source.observe(blocked_step.unsqueeze(0))
        >>> source(blocked_step)
        tensor([0., 1., 1., 1.])
    """

    reads_episodes = True
    discoveries: Tensor
    episodes: Tensor
    visits: Tensor

    def __init__(self, observation_specs: Specs, action_spec: TensorSpec, **options: Any) -> None:
        super().__init__(observation_specs, action_spec, **options)
        self.exact = False
        self.register_buffer("discoveries", torch.zeros_like(self.counts))
        # For each environment, its episode number and the hash of its latest observation.
        self.register_buffer("episodes", torch.zeros(_ENV_SLOTS, 2, dtype=torch.int64))
        # Recent (observation, episode) hashes. A buffer, not a set, so that checkpoints include it.
        self.register_buffer("visits", torch.zeros(_VISIT_SLOTS, dtype=torch.int64))

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        indices = self._compute_table_indices(self._hash_observations(tensordict), action)
        visit_counts = self.counts[indices].amin(-1).float()
        return torch.where(visit_counts > 0, self.discoveries[indices].amin(-1) / visit_counts.square(), 1)

    def observe(self, transitions: TensorDictBase) -> None:
        rows = transitions.reshape(-1)
        start_hashes = self._hash_observations(rows)
        indices = self._increment_counts(rows, start_hashes)
        # Each step's start comes before its end, so that an episode's first observation counts as seen.
        state_hashes = torch.stack([start_hashes[:, 0], self._hash_observations(rows["next"])[:, 0]], 1)
        is_new = self._record_visits((state_hashes + self._hash_episodes(rows, state_hashes).unsqueeze(1)).flatten())[
            1::2
        ]
        self.discoveries.index_add_(0, indices.flatten(), is_new.int().repeat_interleave(indices.shape[1]))

    def _hash_episodes(self, rows: TensorDictBase, state_hashes: Tensor) -> Tensor:
        """Return a hash of each row's episode. ``state_hashes [rows, 2]`` are the hashes of its start and its end."""
        env_indices, hashes = get_env_indices(rows), []
        slots = [env % _ENV_SLOTS for env in env_indices]
        done = rows.get(("next", "done"), None)
        ends = state_hashes[:, 1] if done is None else state_hashes[:, 1].masked_fill(done.flatten(), _EPISODE_END)
        latest = dict(zip(slots, self.episodes[slots].tolist(), strict=True))
        for env, slot, start, end in zip(env_indices, slots, state_hashes[:, 0].tolist(), ends.tolist(), strict=True):
            episode_index, previous_end = latest[slot]
            latest[slot] = [episode_index + (start != previous_end), end]
            hashes.append(hash((env, latest[slot][0])))
        self.episodes[list(latest)] = self.episodes.new_tensor(list(latest.values()))
        return self.episodes.new_tensor(hashes)

    def _record_visits(self, hashes: Tensor) -> Tensor:
        """Record ``hashes``, and return which of them occur for the first time."""
        first_indices: dict[int, int] = {}
        is_first_in_batch = [
            first_indices.setdefault(value, index) == index for index, value in enumerate(hashes.tolist())
        ]
        slots = hashes % _VISIT_SLOTS
        is_new = (self.visits[slots] != hashes) & hashes.new_tensor(is_first_in_batch, dtype=torch.bool)
        self.visits[slots] = hashes
        return is_new


def _build_source(networks: NetworkFactory, ensemble: EnsembleValueModule | None, config: None) -> EpisodicCounts:
    return EpisodicCounts(networks.observation_specs, networks.action_spec, action_key=networks.action_key)


BUILDER = SourceBuilder(_build_source, supports_augmentation=False)
