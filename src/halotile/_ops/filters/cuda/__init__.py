"""The filters on NVIDIA GPUs."""
