"""Arrays that live on a GPU, as the checks of a first call see them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from halotile._core.elements import BY_NAME, Element, dtype_of
from halotile._core.libraries import CUPY, TORCH, Library, library_of


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A view of GPU memory. It has a NumPy array's attributes, and no way to read an element."""

    owner: Any  # keeps the memory alive
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes
    dtype: np.dtype[Any]
    ordinal: int  # of its GPU
    library: Library | None = None  # None if it came by DLPack or the CUDA array interface
    stream: int | None = None  # without a library: the one on which its owner works, if known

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

    def checked(self, name: str) -> "DeviceArray":
        if any(number % self.itemsize for number in (self.pointer, *self.strides)):
            raise TypeError(f"{name} is not aligned, as a GPU needs it to be: pass {name}.copy()")
        return self


def is_resident(value: Any) -> bool:
    """Whether this is a CUDA tensor or a CuPy array."""
    library = library_of(value)
    return bool(value.is_cuda) if library is TORCH else library is CUPY


def ordinal_of(value: Any) -> int:
    """The GPU of a resident array."""
    return int(value.data.device_id if library_of(value) is CUPY else value.get_device())


def view(value: Any, name: str) -> DeviceArray:
    """`value` is resident, and if it is a tensor, a dense one that needs no gradient."""
    library = library_of(value)
    element = element_named(str(value.dtype).removeprefix("torch."), name)
    if library is CUPY:
        pointer, strides = value.data.ptr, tuple(value.strides)
    else:
        pointer = value.data_ptr()
        strides = tuple(stride * element.size for stride in value.stride())
    shape, dtype, ordinal = tuple(value.shape), dtype_of(element), ordinal_of(value)
    return DeviceArray(value, pointer, shape, strides, dtype, ordinal, library).checked(name)


def element_named(type_name: str, name: str) -> Element:
    if type_name not in BY_NAME:
        raise TypeError(f"{name} must hold real numbers, not {type_name}: convert it to float32")
    return BY_NAME[type_name]


def extent(array: Any) -> tuple[int, int]:
    """The bytes from an array's first element to its lowest address, and to past its highest."""
    if not array.size:
        return 0, 0
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + array.itemsize
