"""Seeded random operands, made on the GPU. Zeros would run faster than real data."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from halotile._core.integers import ceil_div

T = TypeVar("T")

# One rounding of the largest output, with room for the error of the sums.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 6e-3}
_CACHES_PER_ROTATION = 4
_MOST_COPIES = 64


class Data:
    def __init__(self, device: str, l2_bytes: int) -> None:
        self.device = device
        self.bytes = 0  # of all that it has made
        self._l2_bytes = l2_bytes
        self._generator = torch.Generator(device).manual_seed(0)

    def normal(self, shape: Sequence[int], dtype: str = "float32", scale: float = 1.0) -> Any:
        return self._empty(shape, dtype).normal_(0, scale, generator=self._generator)

    def integers(self, shape: Sequence[int], low: int, high: int, dtype: str = "uint8") -> Any:
        """From `low` up to, and not including, `high`."""
        return self._empty(shape, dtype).random_(low, high, generator=self._generator)

    def rotation(self, size: int, make: Callable[[], T]) -> list[T]:
        """Enough operands of `size` bytes that each has left the L2 cache before its next use."""
        count = ceil_div(_CACHES_PER_ROTATION * self._l2_bytes, size)
        return [make() for _ in range(min(max(count, 2), _MOST_COPIES))]

    def _empty(self, shape: Sequence[int], dtype: str) -> Any:
        tensor = torch.empty(tuple(shape), dtype=getattr(torch, dtype), device=self.device)
        self.bytes += tensor.nbytes
        return tensor


def itemsize(dtype: str) -> int:
    return int(getattr(torch, dtype).itemsize)


def as_cupy(tensor: Any) -> Any:
    """A CuPy array on the same memory."""
    import cupy

    return cupy.from_dlpack(tensor)
