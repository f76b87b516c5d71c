"""Convolution layers on the CPU."""
