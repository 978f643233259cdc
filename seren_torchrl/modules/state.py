"""Per-environment state, which is passed in the tensordict from one step to the next."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite, TensorSpec
from torchrl.envs import TensorDictPrimer


class StatefulMixin:
    """Lets a module keep per-environment state under root keys of the tensordict, which weight syncs do not overwrite.

    Attributes:
        state_spec: The unbatched spec of each entry.
        last_state: The entries written last. They are read when the tensordict has none: after a checkpoint is loaded,
            and in a ``ParallelEnv`` without this module's primer, which drops undeclared keys.
    """

    state_spec: dict[str, TensorSpec]
    last_state: dict[str, Tensor]
    #: What :meth:`write_missing_state` writes before the module's first call.
    unset_state_value = 0

    def declare_state(self, **specs: TensorSpec) -> None:
        """Declare the entries that :meth:`write_state` writes. Call it in the constructor."""
        self.state_spec, self.last_state = specs, {}

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """Create the transform that adds the state to an environment's specs, and zeroes it at each reset."""
        return TensorDictPrimer(Composite(self.state_spec), expand_specs=True)

    def read_state(self, tensordict: TensorDictBase, key: str) -> Tensor | None:
        """Return the entry ``key`` of the previous step, or None at the first step with this batch size."""
        if (value := tensordict.get(key, None)) is not None:
            return value
        value = self.last_state.get(key)
        return (
            value if value is not None and value.shape == tensordict.batch_size + self.state_spec[key].shape else None
        )

    def write_missing_state(self, tensordict: TensorDictBase, device: torch.device) -> None:
        """Write the entries that are missing because the module was not called: every step needs the same keys."""
        for key, spec in self.state_spec.items():
            if key not in tensordict:
                value = self.read_state(tensordict, key)
                if value is None:
                    value = spec.zero(tensordict.batch_size).to(device) + self.unset_state_value
                tensordict.set(key, value)

    def write_state(self, tensordict: TensorDictBase, **entries: Tensor) -> None:
        """Write ``entries``, each ``[*batch, ...]``, for the next step."""
        self.last_state.update(entries)
        for key, value in entries.items():
            tensordict.set(key, value)
