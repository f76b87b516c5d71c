"""The calls that runtime/api.cpp forwards. Each has the name of CUDA's, and takes integers."""

from halotile.emulator._host.calls import copies, crashes, device, kernels, memory, streams
from halotile.emulator._host.calls.registry import CALLS

__all__ = ["CALLS", "copies", "crashes", "device", "kernels", "memory", "streams"]
