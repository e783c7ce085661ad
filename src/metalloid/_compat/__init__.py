"""Runs kernels that were written for other Python libraries: MLX's `metal_kernel`, and `metalcompute`."""
