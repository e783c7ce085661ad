"""Vertex and fragment functions: what they take and give, and kernels that run them without a rasteriser."""
