"""Independent random streams derived from one seed."""

import zlib

import numpy as np
import torch


def derive_seed(seed: int, name: str) -> int:
    """Return the seed of the stream called ``name``."""
    return int(np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(1)[0])


class RandomStream:
    """A context manager that swaps the state of PyTorch's global generators for that of a named stream.

    Components draw from the global generators, as TorchRL's do, so that ``torch.compile`` supports them and each
    collector worker gets different samples. Swapping the state isolates them, users' modules included.

    Examples:
        >>> with RandomStream(0, "acting"):
        ...     first = torch.rand(3)
        >>> with RandomStream(0, "acting"):
        ...     torch.equal(torch.rand(3), first)
        True
    """

    def __init__(self, seed: int, name: str, device: torch.device | str = "cpu") -> None:
        self._devices = list(dict.fromkeys([torch.device("cpu"), torch.empty(0, device=device).device]))
        self._states = [
            torch.Generator(device).manual_seed(derive_seed(seed, name)).get_state() for device in self._devices
        ]

    def _swap_states(self, *_: object) -> None:
        for index, device in enumerate(self._devices):
            generator = (
                torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
            )
            previous_state = generator.get_state()
            generator.set_state(self._states[index])
            self._states[index] = previous_state

    __enter__ = __exit__ = _swap_states

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {device.type: state for device, state in zip(self._devices, self._states, strict=True)}

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        """Restore the generators' states. A device that is missing from ``state`` starts from the seed."""
        pairs = zip(self._devices, self._states, strict=True)
        self._states = [state.get(device.type, initial_state) for device, initial_state in pairs]
