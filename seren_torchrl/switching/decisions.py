"""Reading the recorded decision g from collected data."""

from tensordict import NestedKey, TensorDictBase
from torch import Tensor

#: True at every step that the switch actor chose. A collector zero-fills it during its ``init_random_frames``.
ACTED_KEY = "acted"


def get_switch(tensordict: TensorDictBase, switch_key: NestedKey) -> Tensor:
    """Return ``g`` as booleans ``[*batch, 1]``. A step that bypassed the actor counts as ``g = 1``, as in warm-up."""
    switch = tensordict[switch_key].bool().reshape(*tensordict.batch_size, 1)
    acted = tensordict.get(ACTED_KEY, None)
    return switch if acted is None else switch | ~acted
