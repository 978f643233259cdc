"""SEREN exploration as TorchRL components. ``__init__.pyi`` lists the public names."""

import lazy_loader

# Names load on first use, so that ``seren --help`` does not wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
