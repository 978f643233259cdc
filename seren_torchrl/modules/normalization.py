"""Input scaling and running means, held in buffers so that weight syncs and checkpoints include them."""

import torch
from torch import Tensor, nn

_OUTLIER_THRESHOLD = 50.0  # 100 standard deviations of the fitted sample.
_MIN_SCALED_CHANGE = 0.25  # Half a standard deviation of the fitted sample.


class InputScaler(nn.Module):
    """Applies a per-feature affine map to ``[rows, features]``. It is the identity until it is fitted.

    The leading features are observations, and the trailing ones a continuous action.

    Examples:
        >>> scaler = InputScaler(2)
        >>> scaler.set_bounds(low=torch.tensor([0.0]), high=torch.tensor([10.0]))
        >>> scaler(torch.tensor([[3.0, 10.0]]))
        tensor([[3., 1.]])
    """

    gain: Tensor
    shift: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(features))
        self.register_buffer("shift", torch.zeros(features))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self.shift, inputs, self.gain)

    def set_bounds(self, low: Tensor, high: Tensor) -> None:
        """Map the trailing features from ``[low, high]`` to ``[-1, 1]``."""
        low, high = low.flatten(), high.flatten()
        self._set_affine(slice(-len(low), None), (low + high) / 2, (high - low) / 2)

    def fit(self, observations: Tensor, std: float = 0.5) -> None:
        """Center the leading features of the sample ``observations [rows, ...]``, and scale them to ``std``.

        Features that are only 0 or 1 share one scale, because a rare category would otherwise get a very large gain.
        """
        sample = observations.reshape(len(observations), -1).float()
        variance, mean = torch.var_mean(sample, 0, correction=0)
        is_binary = ((sample == 0) | (sample == 1)).all(0)
        variance = torch.where(is_binary, variance[is_binary].mean(), variance)
        self._set_affine(slice(len(mean)), mean, variance.sqrt() / std)

    def get_inlier_range(self, feature_count: int) -> tuple[Tensor, Tensor]:
        """Return the bounds of the leading features within which :meth:`rescale_outliers` changes nothing."""
        gain, shift = self.gain[:feature_count], self.shift[:feature_count]
        return (-_OUTLIER_THRESHOLD - shift) / gain, (_OUTLIER_THRESHOLD - shift) / gain

    def rescale_outliers(self, observations: Tensor) -> None:
        """Lower the gain of each leading feature that is far outside its range in ``observations [rows, features]``."""
        features = slice(observations.shape[1])
        peak = torch.addcmul(self.shift[features], observations.float(), self.gain[features]).abs().amax(0)
        factor = torch.where(peak > _OUTLIER_THRESHOLD, 2 / peak, 1)
        self.gain[features] *= factor
        self.shift[features] *= factor

    def amplify_changes(self, constants: Tensor, changes: Tensor) -> None:
        """Raise the gain of features that were constant when fitted, so that their first change scales to 1.

        Args:
            constants: The fitted value of each leading feature, ``[features]``.
            changes: The size of each first change, ``[features]``, or 0 to keep the gain.
        """
        scaled_changes = changes * self.gain[: len(changes)]
        (indices,) = ((changes > 0) & (scaled_changes < _MIN_SCALED_CHANGE)).nonzero(as_tuple=True)
        self._set_affine(indices, constants[indices], changes[indices])

    def _set_affine(self, features: slice | Tensor, center: Tensor, scale: Tensor) -> None:
        # A constant feature has no measurable scale. The lower bound keeps the gain finite.
        scale = torch.where(scale > 1e-30, scale, center.abs().clamp_min(1))
        self.gain[features] = 1 / scale
        self.shift[features] = -center / scale


class RunningMean(nn.Module):
    """An exponential moving average with step size ``rate``. The first sample replaces ``initial`` in ``value``."""

    value: Tensor
    weight: Tensor

    def __init__(self, rate: float, initial: float) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("value", torch.tensor(float(initial)))
        self.register_buffer("weight", torch.ones(()))

    def update(self, sample: Tensor) -> None:
        self.value.lerp_(sample.detach(), self.weight)
        self.weight.fill_(self.rate)
