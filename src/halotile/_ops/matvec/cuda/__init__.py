"""The matrix-vector product on NVIDIA GPUs."""
