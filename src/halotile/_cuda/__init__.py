"""Compiling CUDA source with NVRTC, and launching the result."""
