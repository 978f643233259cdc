"""Algorithms that learn from each rollout once."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase

from seren_torchrl._utils.fields import AT_LEAST_ONE, define_setting
from seren_torchrl.algorithms.base import Algorithm, SampleTransforms
from seren_torchrl.modules.hyperparameters import NetworkConfig


@dataclass(frozen=True)
class OnPolicyConfig(NetworkConfig):
    """The settings of an :class:`OnPolicyAlgorithm`."""

    rollout_frames: int = define_setting(256, "Frames per rollout.", AT_LEAST_ONE)
    epochs: int = define_setting(1, "Passes over each rollout.", AT_LEAST_ONE)


class OnPolicyAlgorithm(Algorithm):
    """Runs ``config.epochs`` passes of shuffled minibatches over each rollout of ``config.rollout_frames`` frames.

    A subclass defines the class method ``build_exploiter(networks, config)``, which returns ``cls(loss, config,
    policy=policy)``, and is passed to :func:`register`. A rollout includes the Explorer's steps, which ``"switch"``
    marks: the loss must mask or reweight them. Outputs of the policy, such as ``("exploiter", "log_prob")``, are stored
    if the loss lists them in ``in_keys``.

    Attributes:
        discrete: Whether it needs discrete or continuous actions, or None if it takes both.
        exploiter_config: The frozen dataclass of the ``exploiter`` settings.
        explorer_config: Likewise for ``explorer``, if the subclass also defines ``build_explorer``.
    """

    discrete: bool | None = None
    exploiter_config: type = OnPolicyConfig
    explorer_config: type | None = None

    def select_sample_transforms(self, transforms: SampleTransforms) -> list[Any]:
        return [*transforms.preprocessing, *([] if transforms.rewards is None else [transforms.rewards.clone()])]

    def process_rollout(self, rollout: TensorDictBase) -> TensorDictBase:
        """Add entries such as advantages to ``rollout [rollout_frames]``, whose rows are in order of storage."""
        return rollout

    def run_pending_updates(self, start: int, end: int) -> None:
        length, context = self.config.rollout_frames, self.context
        for rollout_index in range(start // length, end // length):
            self.recent_outputs = []
            with context.stream:
                indices = context.get_storage_indices(rollout_index * length, (rollout_index + 1) * length)
                rollout = self.process_rollout(context.scale_rewards(self.buffer[indices]))
                for _ in range(self.config.epochs):
                    for batch in rollout[torch.randperm(length)].split(self.config.batch_size):
                        self.updates += 1
                        self.recent_outputs.append(self.step(batch))
