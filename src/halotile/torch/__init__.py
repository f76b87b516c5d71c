"""Run a PyTorch model's convolutions on halotile. Importing this registers its operators."""

from halotile.torch._model import accelerate
from halotile.torch._summary import summary

__all__ = ["accelerate", "summary"]
