"""Sequences, assembled when a batch is sampled."""

from tensordict import TensorDictBase

from seren_torchrl.data.linked import LinkedStorage, require_linked_storage
from seren_torchrl.data.transforms.base import ReplayTransform


class SequenceTransform(ReplayTransform):
    """Expands transitions ``[B]`` from a :class:`LinkedStorage` to the sequences ``[B, length]`` that they start.

    A sequence that ends early repeats its last step, with ``"valid"`` false. It needs a plain ``ReplayBuffer``, since
    a ``TensorDictReplayBuffer`` rejects a change of batch size.

    Examples:
        >>> from torchrl.data import ReplayBuffer
        >>> from seren_torchrl import make_env
        >>> storage = LinkedStorage(100)
        >>> buffer = ReplayBuffer(storage=storage, transform=SequenceTransform(storage, 3))
        >>> _ = buffer.extend(make_env("CartPole-v1").rollout(2))
        >>> buffer[:]["valid"]
        tensor([[ True,  True, False],
                [ True, False, False]])
    """

    def __init__(self, storage: LinkedStorage, length: int) -> None:
        super().__init__()
        self.storage = require_linked_storage(storage, "Sequences")
        self.length = length

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        window, valid = self.storage.get_windows(tensordict["row"], self.length)
        return self.storage.get(window.T.flatten()).reshape(-1, self.length).set("valid", valid.T)
