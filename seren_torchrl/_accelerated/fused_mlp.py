"""The forward and backward pass of stacked ReLU networks, as one autograd node.

The explicit backward pass selects the fastest operand order and kernel for each product, which autograd does not.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_USE_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def run_stacked_mlp(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Evaluate M networks on ``x [rows, in]``, giving ``[M, rows, out]``.

    ``weights`` alternates matrices ``[M, out, in]`` and biases ``[M, 1, out]``. Under ``torch.autocast`` only the
    hidden layers lose precision.
    """
    dtype = get_compute_dtype(x)
    if dtype == x.dtype:
        return _run_network(x, dtype, weights)
    with torch.autocast(x.device.type, enabled=False):
        return _run_network(x, dtype, weights)


def get_compute_dtype(x: Tensor) -> torch.dtype:
    """Return the autocast dtype of ``x``'s device, or ``x.dtype`` if autocast is disabled."""
    device = "cpu" if x.is_cpu else x.device.type
    return x.dtype if x.is_meta or not torch.is_autocast_enabled(device) else torch.get_autocast_dtype(device)


def _run_network(x: Tensor, dtype: torch.dtype, weights: Sequence[Tensor]) -> Tensor:
    return (
        _StackedMLPFunction.apply(x, dtype, *weights)
        if torch.is_grad_enabled()
        else _compute_forward(x, dtype, weights)[0]
    )


def _compute_forward(x: Tensor, dtype: torch.dtype, weights: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Return the output, and the layer inputs and matrices that the backward pass needs."""
    *hidden, output_matrix, output_bias = weights
    reduced_precision = dtype != x.dtype
    if reduced_precision:
        x, hidden = x.to(dtype), [weight.to(dtype) for weight in hidden]
    x, saved = x.expand(output_matrix.shape[0], -1, -1), []
    for matrix, bias in zip(hidden[::2], hidden[1::2], strict=True):
        saved += [x, matrix]
        x = _apply_relu_(_compute_affine(x, matrix.mT, bias))
    full_precision_x = x.to(output_matrix.dtype) if reduced_precision else x
    return torch.baddbmm(output_bias, full_precision_x, output_matrix.mT), [*saved, x, full_precision_x, output_matrix]


class _StackedMLPFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: torch.dtype, *weights: Tensor) -> Tensor:
        output, saved = _compute_forward(x, dtype, weights)
        ctx.save_for_backward(*saved)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *hidden, x, full_precision_x, output_matrix = ctx.saved_tensors
        needs_input_grad, needs_weight_grads = ctx.needs_input_grad[0], any(ctx.needs_input_grad[2:])
        grads: list[Tensor | None] = [None] * (len(hidden) + 2)
        grad = grad.contiguous()
        if needs_weight_grads:
            grads[-2:] = torch.bmm(grad.mT, full_precision_x), grad.sum(1, keepdim=True)
        grad = (grad * output_matrix if output_matrix.shape[1] == 1 else torch.bmm(grad, output_matrix)).to(x.dtype)
        for i in reversed(range(0, len(hidden), 2)):
            grad = _compute_relu_gradient(grad, x)
            x, matrix = hidden[i : i + 2]
            if needs_weight_grads:
                grads[i : i + 2] = _compute_affine(grad.mT, x), grad.sum(1, keepdim=True)
            if i or needs_input_grad:
                grad = _compute_affine(grad, matrix)
        return (grad.sum(0) if len(grad) > 1 else grad[0]) if needs_input_grad else None, None, *grads


def _compute_affine(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute ``left @ right + bias`` for each member."""
    is_large = _USE_ONEDNN and left.numel() * right.shape[2] >= left.shape[0] << 22
    if is_large and left.is_cpu and left.dtype == torch.float32 and not torch.compiler.is_compiling():
        # bmm dispatches to MKL, which leaves AVX-512 unused on AMD processors and takes twice as long.
        biases = [None] * len(left) if bias is None else bias[:, 0]
        linear = torch.ops.mkldnn._linear_pointwise.default
        products = [linear(x, w.T, b, "none", [], "") for x, w, b in zip(left, right, biases, strict=True)]
        return torch.stack(products) if len(products) > 1 else products[0].unsqueeze(0)
    return torch.bmm(left, right) if bias is None else torch.baddbmm(bias, left, right)


# A bfloat16 viewed as int16 keeps its sign, and the integer kernels avoid a conversion to float32.


def _apply_relu_(x: Tensor) -> Tensor:
    (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).relu_()
    return x


def _compute_relu_gradient(grad: Tensor, output: Tensor) -> Tensor:
    dtype = grad.dtype
    if dtype == torch.bfloat16:
        grad, output = grad.view(torch.int16), output.view(torch.int16)
    return torch.ops.aten.threshold_backward.default(grad, output, 0).view(dtype)
