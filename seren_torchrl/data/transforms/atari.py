"""The changes that Atari's training protocol makes to transitions as they are stored."""

from tensordict import NestedKey, TensorDictBase, unravel_key

from seren_torchrl._utils.keys import LIFE_LOST
from seren_torchrl.data.transforms.base import WriteTransform


class RewardClipTransform(WriteTransform):
    """Clips stored rewards to [-1, 1]. The environment and the collector's batch keep the raw scores."""

    def __init__(self, reward_key: NestedKey = "reward") -> None:
        super().__init__()
        self.reward_key = unravel_key(("next", reward_key))

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.copy().set(self.reward_key, tensordict[self.reward_key].clamp(-1, 1))


class LifeLossTransform(WriteTransform):
    """Stores a step with ``("next", "life_lost")`` as terminated. The environment's episode continues."""

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        if ("next", LIFE_LOST) not in tensordict:
            return tensordict
        terminated = tensordict["next", "terminated"] | tensordict["next", LIFE_LOST]
        return tensordict.copy().set(("next", "terminated"), terminated)
