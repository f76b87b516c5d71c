"""Tiled convolution, filter and matrix-vector kernels."""

__version__ = "0.1.0"
