"""Fused kernels and update tracing, which call private PyTorch and TorchRL functions."""
