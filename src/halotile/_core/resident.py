"""Arrays that live on a GPU: CuPy's, PyTorch's, and the buffers that a launch needs."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from halotile._core.elements import BY_NAME, Element, dtype_of


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A view of GPU memory. It has a NumPy array's attributes, and no way to read an element."""

    owner: Any  # keeps the memory alive
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes
    dtype: np.dtype[Any]
    ordinal: int = 0  # of its GPU
    stream: int = 0  # the one on which its library now works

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
    def steps(self) -> tuple[int, ...]:
        """The strides in elements."""
        return tuple(stride // self.itemsize for stride in self.strides)

    def viewed(self, shape: Sequence[int], strides: Sequence[int]) -> "DeviceArray":
        return dataclasses.replace(self, shape=tuple(shape), strides=tuple(strides))

    def transpose(self, order: Sequence[int]) -> "DeviceArray":
        return self.viewed([self.shape[a] for a in order], [self.strides[a] for a in order])

    def __getitem__(self, index: None) -> "DeviceArray":
        """`array[None]` adds a leading axis, as in NumPy."""
        return self.viewed((1, *self.shape), (0, *self.strides))

    def overlaps(self, other: "DeviceArray") -> bool:
        """Whether their ranges of addresses meet."""
        (low, high), (other_low, other_high) = self._bounds(), other._bounds()
        return bool(self.size and other.size) and low < other_high and other_low < high

    def _bounds(self) -> tuple[int, int]:
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.pointer + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.itemsize


def is_instance(value: Any, module: str, name: str) -> bool:
    """An isinstance that imports nothing: whoever holds such a value has loaded its module."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_resident(value: Any) -> bool:
    """Whether this is a CUDA tensor or a CuPy array."""
    return bool(value.is_cuda) if is_instance(value, "torch", "Tensor") else _is_cupy(value)


def view(value: Any, name: str) -> DeviceArray:
    """`value` is resident, and if it is a tensor, one that needs no gradient."""
    if _is_cupy(value):
        element = _element(value.dtype.name, name)
        with value.device:
            stream = sys.modules["cupy"].cuda.get_current_stream().ptr
        pointer, strides, ordinal = value.data.ptr, tuple(value.strides), value.device.id
        if any(number % element.size for number in (pointer, *strides)):
            raise TypeError(f"{name} is not aligned, as a GPU needs it to be: pass {name}.copy()")
    else:
        torch = sys.modules["torch"]
        element = _element(str(value.dtype).removeprefix("torch."), name)
        if value.layout != torch.strided or value.is_nested:
            raise TypeError(f"{name} must be a dense tensor, not one of layout {value.layout}")
        stream = torch.cuda.current_stream(value.device).cuda_stream
        pointer, ordinal = value.data_ptr(), value.device.index
        strides = tuple(step * element.size for step in value.stride())
    shape = tuple(value.shape)
    return DeviceArray(value, pointer, shape, strides, dtype_of(element), ordinal, stream)


def empty_like(model: DeviceArray, shape: tuple[int, ...], element: Element) -> DeviceArray:
    """A new array from the library and the GPU of `model`."""
    if _is_cupy(model.owner):
        with model.owner.device:
            return view(sys.modules["cupy"].empty(shape, dtype_of(element)), "the result")
    torch = sys.modules["torch"]
    try:
        return view(model.owner.new_empty(shape, dtype=getattr(torch, element.name)), "the result")
    except torch.cuda.OutOfMemoryError as error:
        raise MemoryError(str(error)) from error


def to_host(value: Any) -> Any:
    """A copy on the host, made by the library that holds `value`."""
    return value.get() if _is_cupy(value) else value.cpu()


def _is_cupy(value: Any) -> bool:
    return is_instance(value, "cupy", "ndarray")


def _element(type_name: str, name: str) -> Element:
    if type_name not in BY_NAME:
        raise TypeError(f"{name} must hold real numbers, not {type_name}: convert it to float32")
    return BY_NAME[type_name]
