"""Functions of probability distributions."""

from torch import Tensor


def compute_gaussian_kl(mean: Tensor, log_std: Tensor, prior_mean: Tensor, prior_log_std: Tensor) -> Tensor:
    """Compute ``KL(q ‖ p)`` of diagonal Gaussians, from parameters ``[*batch, D]`` to ``[*batch]``."""
    log_ratio = log_std - prior_log_std
    return (((2 * log_ratio).exp() + ((mean - prior_mean) / prior_log_std.exp()).square() - 1) / 2 - log_ratio).sum(-1)


def compute_temperature_loss(log_temperature: Tensor, entropy: Tensor, target_entropy: float) -> Tensor:
    """Compute ``log α · (H - target)``, whose gradient raises α while the entropy H is below the target."""
    return log_temperature * (entropy.detach() - target_entropy)
