"""Run a PyTorch model's convolutions on halotile."""

from halotile.torch._model import accelerate
from halotile.torch._summary import summary

__all__ = ["accelerate", "summary"]
