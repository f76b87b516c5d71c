"""Convolution layers on NVIDIA GPUs."""
