"""Arrays as a recorded call sees them: shapes and strides in buffers that have no address yet."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Element, dtype_of, element_of

MOST_ALIGNMENT = 16  # bytes; no load or store is wider


class Buffer(NamedTuple):
    slot: int  # its place in the table of addresses that each replay fills
    alignment: int = MOST_ALIGNMENT  # of its address, in every replay
    on_host: bool = False  # no kernel can read it
    kept: Any = None  # the `Kept` that it is, in place of a slot


@dataclass(frozen=True)
class View:
    """It has a NumPy array's attributes, and no way to read an element."""

    buffer: Buffer
    offset: int  # bytes from the buffer's address to element (0, ..., 0)
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def element(self) -> Element:
        return element_of(self.dtype)

    @property
    def element_strides(self) -> tuple[int, ...]:
        return tuple(stride // self.itemsize for stride in self.strides)

    @property
    def on_host(self) -> bool:
        return self.buffer.on_host

    @property
    def alignment(self) -> int:
        """Of the first element's address, up to 16 bytes."""
        return math.gcd(self.buffer.alignment, self.offset)

    def viewed(self, shape: Sequence[int], strides: Sequence[int]) -> "View":
        return dataclasses.replace(self, shape=tuple(shape), strides=tuple(strides))

    def typed(
        self, element: Element, shape: Sequence[int], element_strides: Sequence[int]
    ) -> "View":
        """The same memory as other elements."""
        view = self.viewed(shape, [stride * element.size for stride in element_strides])
        return dataclasses.replace(view, dtype=dtype_of(element))

    def transpose(self, order: Sequence[int]) -> "View":
        return self.viewed([self.shape[a] for a in order], [self.strides[a] for a in order])

    def flipped(self) -> "View":
        """Along every axis."""
        last = sum((n - 1) * s for n, s in zip(self.shape, self.element_strides, strict=True))
        return self.advanced(last).viewed(self.shape, [-stride for stride in self.strides])

    def advanced(self, elements: int) -> "View":
        return dataclasses.replace(self, offset=self.offset + elements * self.itemsize)

    def __getitem__(self, index: None) -> "View":
        """`view[None]` adds a leading axis, whose stride is that of the next array in a batch."""
        reaches = (n * abs(stride) for n, stride in zip(self.shape, self.strides, strict=True))
        return self.viewed((1, *self.shape), (max(reaches, default=self.itemsize), *self.strides))


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of C order, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def compact_strides(array: Any) -> list[int]:
    """Element strides that leave no gaps, and keep the axes in their order in memory."""
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    strides = dict(zip(order, dense_strides([array.shape[axis] for axis in order]), strict=True))
    return [strides[axis] for axis in range(array.ndim)]


def has_strides(array: Any, element_strides: Sequence[int]) -> bool:
    """An axis of one cell may have any."""
    axes = zip(array.shape, array.strides, element_strides, strict=True)
    return all(size == 1 or found == wanted * array.itemsize for size, found, wanted in axes)
