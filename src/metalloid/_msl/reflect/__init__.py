"""Reads what a compiled file declares: its kernels, their parameters, and its function constants."""
