"""n-step returns, computed when a batch is sampled."""

from collections.abc import Callable, Sequence

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.data.linked import LinkedStorage, require_linked_storage
from seren_torchrl.data.transforms.base import ReplayTransform

#: The key that keeps the first step's ``"next"``.
FIRST_NEXT_KEY = "first_next"


class NStepTransform(ReplayTransform):
    """Converts transitions sampled from a :class:`LinkedStorage` to n-step transitions.

    ``"next"`` becomes that of the window's last step, with the reward ``Σ_k γ^k·r_k``. ``"steps_to_next_obs"``
    ``[B, 1]`` is the window's length. ``("later", reward key)`` is the same sum without its first term, for a critic
    that computes the immediate reward exactly. A window ends early at a termination, a truncation and the newest step.
    Only a termination stops a loss from bootstrapping.

    The storage holds one-step transitions, so buffers that share it can have different ``n_steps`` and ``gamma``.

    Args:
        storage: The buffer's storage.
        n_steps: The maximum window length.
        gamma: The discount factor, which must equal the loss's.
        reward_keys: The entries to sum, under ``"next"``.
        rewards: Writes those rewards to a batch of transitions, if they are not stored. An
            :class:`UncertaintyRewardTransform` does so with ``n_steps`` evaluations of the uncertainty per row.

    Examples:
        >>> from torchrl.data import ReplayBuffer
        >>> from seren_torchrl import make_env
        >>> storage = LinkedStorage(100)
        >>> buffer = ReplayBuffer(storage=storage, transform=NStepTransform(storage, 3, gamma=0.5))
        >>> _ = buffer.extend(make_env("CartPole-v1").rollout(4))
        >>> buffer[:]["next", "reward"].flatten()
        tensor([1.7500, 1.7500, 1.5000, 1.0000])
    """

    def __init__(
        self,
        storage: LinkedStorage,
        n_steps: int,
        *,
        gamma: float,
        reward_keys: Sequence[NestedKey] = ("reward",),
        rewards: Callable[[TensorDictBase], TensorDictBase] | None = None,
    ) -> None:
        super().__init__()
        if n_steps < 1:
            raise SetupError(f"n_steps must be at least 1, not {n_steps}.")
        # The tuple keeps nn.Module from registering a reward module.
        self._references = require_linked_storage(storage, "n-step returns (n_steps above 1)"), rewards
        self.n_steps = n_steps
        self.gamma = gamma
        self.reward_keys = to_key_list(reward_keys)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if "steps_to_next_obs" in tensordict:
            raise SetupError(
                "These transitions already span several steps. Set exploiter.n_steps=1, or drop MultiStep."
            )
        storage, rewards = self._references
        window, valid = storage.get_windows(tensordict["row"].reshape(-1), self.n_steps)
        discounts = self.gamma ** torch.arange(self.n_steps, device=window.device).unsqueeze(1)
        steps = None if rewards is None else rewards(storage.get(window.flatten()))
        column_shape = (*tensordict.batch_size, 1)
        result = tensordict.copy().set(FIRST_NEXT_KEY, tensordict["next"])
        result.set("next", storage.get(window[-1].reshape(tensordict.batch_size))["next"])
        for key in self.reward_keys:
            next_key = unravel_key(("next", key))
            step_rewards = storage.get_column(next_key)[window] if steps is None else steps[next_key]
            terms = (step_rewards.reshape(window.shape) * discounts).where(valid, 0)
            result.set(next_key, terms.sum(0).reshape(column_shape))
            result.set(unravel_key(("later", key)), terms[1:].sum(0).reshape(column_shape))
        return result.set("steps_to_next_obs", valid.sum(0).reshape(column_shape))
