"""Observation normalization for all of an agent's networks."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from seren_torchrl.envs.precision import check_float32_resolution
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.functional.batching import concat_features
from seren_torchrl.modules.network import find_networks


class ObservationNormalizer(nn.Module):
    """Fits the input scalers of the ensemble networks in ``modules``, and rescales features whose range changes later.

    Attributes:
        is_fitted: Whether :meth:`fit` has been called.
        is_constant: Which vector features have had one value so far, ``[features]``.
        constants: The value of each such feature, ``[features]``.
    """

    is_fitted: Tensor
    is_constant: Tensor
    constants: Tensor

    def __init__(self, modules: Iterable[nn.Module], env_spec: EnvSpec) -> None:
        super().__init__()
        # In lists, so that nn.Module does not register them as submodules.
        self._networks = list(dict.fromkeys(network for module in modules for network in find_networks(module)))
        self._scalers = [network.scaler for network in self._networks if network.scaler is not None]
        self._keys = env_spec.observation_keys
        self._vector_keys = [key for key in self._keys if key not in env_spec.image_keys] if self._scalers else []
        feature_count = sum(env_spec.observation_specs[key].shape.numel() for key in self._vector_keys)
        self.register_buffer("is_fitted", torch.tensor(False))
        self.register_buffer("is_constant", torch.zeros(feature_count, dtype=torch.bool))
        self.register_buffer("constants", torch.zeros(feature_count))
        # Host copies, which avoid a GPU synchronization at every batch.
        self._host_cache: dict[str, Any] = {}
        self.register_load_state_dict_post_hook(_clear_host_cache)

    @property
    def needs_fit(self) -> bool:
        if "is_fitted" not in self._host_cache:
            self._host_cache["is_fitted"] = bool(self.is_fitted)
        return bool(self._networks) and not self._host_cache["is_fitted"]

    def fit(self, transitions: TensorDictBase) -> None:
        """Fit every network's input scaling to the observations of ``transitions [rows]``."""
        for key in self._vector_keys:
            if transitions[key].dtype == torch.float64:
                check_float32_resolution(transitions[key].numpy(force=True), str(key))
        for network in self._networks:
            network.fit_inputs([transitions[key] for key in self._keys])
        if self._vector_keys:
            features = concat_features([transitions[key] for key in self._vector_keys])
            self.constants.copy_(features[0])
            self.is_constant.copy_((features == features[0]).all(0))
        self.is_fitted.fill_(True)
        self._host_cache.clear()

    def update_range(self, transitions: TensorDictBase) -> None:
        """Rescale the features that leave their fitted range in the next observations of ``transitions [rows]``."""
        if not self._vector_keys or self.needs_fit:
            return
        next_transitions = transitions["next"]
        features = concat_features([next_transitions[key] for key in self._vector_keys])
        if "range" not in self._host_cache:
            bounds = self._scalers[0].get_inlier_range(features.shape[1])
            self._host_cache["range"] = [self.constants.where(self.is_constant, x).numpy(force=True) for x in bounds]
        values, (low, high) = features.numpy(force=True), self._host_cache["range"]
        if not (np.any(values < low) or np.any(values > high)):
            return
        features = features.to(self.constants.device)
        changes = (features - self.constants).abs().amax(0) * self.is_constant
        for scaler in self._scalers:
            scaler.amplify_changes(self.constants, changes)
            scaler.rescale_outliers(features)
        self.is_constant &= changes == 0
        del self._host_cache["range"]


def _clear_host_cache(normalizer: ObservationNormalizer, incompatible_keys: Any) -> None:
    normalizer._host_cache.clear()
