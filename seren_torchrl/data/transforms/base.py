"""Base classes of the replay buffer transforms."""

from tensordict import TensorDictBase
from torchrl.envs import Transform

from seren_torchrl._utils.errors import SetupError


class ReplayTransform(Transform):
    """A transform for replay buffers, which raises a SetupError if it is applied to an environment."""

    #: False for a transform that acts only when the buffer is written to.
    changes_samples = True

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        raise SetupError(f"{type(self).__name__} belongs on a replay buffer, not on an environment.")


class WriteTransform(ReplayTransform):
    """A replay transform that changes transitions in ``_inv_call``, when they are written, and not when sampled."""

    changes_samples = False

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict
