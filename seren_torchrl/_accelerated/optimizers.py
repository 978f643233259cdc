"""Adam and the Polyak update as one kernel call each.

The Python overhead of ``Adam`` and ``SoftUpdate`` is several times the kernel time, and a third of a small update.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torchrl.objectives import LossModule, TargetNetUpdater


class FusedAdam(torch.optim.Adam):
    """PyTorch's fused Adam, with the same state and parameter group, and a step that takes the losses directly.

    Args:
        parameters: One parameter group.
        lr: The learning rate. The kernel reads it from a tensor, so schedulers also affect recorded updates.
        eps: Adam's ε.
        max_grad_norm: The norm at which :meth:`minimize` clips the gradient, or 0 for no clipping.
        capturable: Whether the step may be captured in a CUDA graph.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        *,
        eps: float = 1e-8,
        max_grad_norm: float = 0.0,
        capturable: bool = False,
    ) -> None:
        super().__init__(parameters, lr=lr, eps=eps, fused=True, capturable=capturable)
        (group,) = self.param_groups
        group["max_grad_norm"] = max_grad_norm
        for parameter in group["params"]:
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self.state[parameter] = {"step": torch.zeros((), device=parameter.device), **moments}
        # The CUDA kernel requires float32. On the CPU, float64 gives the same step as a Python number.
        dtype = torch.float64 if group["params"][0].is_cpu else torch.float32
        self._lr = torch.tensor(lr, dtype=dtype, device=group["params"][0].device)
        self._synced_lr = lr

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "_lr": self._lr, "_synced_lr": self._synced_lr}

    def sync_learning_rate(self) -> None:
        """Copy the parameter group's ``lr`` to the tensor that :meth:`minimize` reads. Never record this call."""
        if (lr := float(self.param_groups[0]["lr"])) != self._synced_lr:
            self._lr.fill_(lr)
            self._synced_lr = lr
        self._opt_called = True  # Otherwise a scheduler warns that step() was never called.

    def minimize(self, losses: list[Tensor]) -> None:
        """Take one step on the sum of ``losses``, for the parameters that they depend on. ``.grad`` is not used."""
        (group,) = self.param_groups
        trainable = [parameter for parameter in group["params"] if parameter.requires_grad]
        losses = [loss for loss in losses if loss.requires_grad]  # The user may have frozen any of the networks.
        if not (trainable and losses):
            return
        optional_grads = torch.autograd.grad(losses, trainable, allow_unused=True)
        pairs = zip(trainable, optional_grads, strict=True)
        parameters = [parameter for parameter, grad in pairs if grad is not None]
        # _fused_adam_ requires each gradient to have its parameter's strides.
        grads = [grad.contiguous() for grad in optional_grads if grad is not None]
        states = [self.state[parameter] for parameter in parameters]
        steps, exp_avgs, exp_avg_sqs = ([state[name] for state in states] for name in ("step", "exp_avg", "exp_avg_sq"))
        beta1, beta2 = group["betas"]
        options = {name: group[name] for name in ("weight_decay", "eps", "amsgrad", "maximize")}
        with torch.no_grad():
            if max_norm := group["max_grad_norm"]:
                options["grad_scale"] = (torch.stack(torch._foreach_norm(grads)).norm() / max_norm).clamp_min(1)
            torch._foreach_add_(steps, [torch.ones_like(steps[0])] * len(steps))  # Faster than adding a scalar.
            torch._fused_adam_(
                parameters, grads, exp_avgs, exp_avg_sqs, [], steps, lr=self._lr, beta1=beta1, beta2=beta2, **options
            )


class FusedSoftUpdate(TargetNetUpdater):
    """Applies ``target += τ · (source - target)``, as TorchRL's ``SoftUpdate`` does.

    Args:
        loss: The loss that owns the target parameters.
        get_pairs: Returns the target tensors, and the source tensors in the same order.
        tau: τ. At 1 the update is a copy.
    """

    def __init__(
        self, loss: LossModule, get_pairs: Callable[[], tuple[list[Tensor], list[Tensor]]], tau: float
    ) -> None:
        super().__init__(loss)
        self.get_pairs = get_pairs
        self.tau = tau

    def step(self) -> None:
        with torch.no_grad():
            torch._foreach_lerp_(*self.get_pairs(), self.tau)
