"""A recorded GPU call: its steps and its workspace, with no address in it yet."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast, uint8
from halotile._cuda.launch import Launch
from halotile._cuda.params import Packed
from halotile._cuda.views import View, has_strides


class Kept:
    """Bytes that stay on a GPU for as long as this lives, such as a layer's packed weights.

    The first call that needs them there uploads them.
    """

    def __init__(self, data: Array) -> None:
        self.data = data
        self.allocations: dict[int, Any] = {}  # by the GPU's ordinal


class Run(NamedTuple):
    launch: Launch
    params: Packed


class Clear(NamedTuple):
    target: View  # dense bytes


class Upload(NamedTuple):
    """A host operand, converted and laid out on the host, fills a piece of the workspace."""

    source: View
    target: View
    length: int  # elements in the piece

    def data(self, operands: Sequence[Any]) -> Array:
        array, target = _on_host(self.source, operands), self.target
        return laid_out(array, target.element, target.element_strides, self.length)


class Download(NamedTuple):
    source: View  # compact
    target: View

    def receive(self, operands: Sequence[Any], fetch: Callable[[Array], None]) -> None:
        """`fetch` fills an array with the source's bytes."""
        out = _on_host(self.target, operands)
        if out.dtype.isnative and has_strides(out, self.source.element_strides):
            fetch(_bytes(out))
        else:
            fetch(data := arrays.empty((out.nbytes,), uint8))
            native = out.dtype.newbyteorder("=")
            out[...] = np.ndarray(out.shape, native, data, 0, self.source.strides)


Step: TypeAlias = Run | Clear | Upload | Download


class Program(NamedTuple):
    """A buffer's slot counts over the operands, and then over the pieces of the workspace."""

    steps: tuple[Step, ...]
    operands: int
    pieces: Mapping[int, int]  # the bytes of each, by slot
    constants: Mapping[int, Array]  # what some of them hold from the start

    @property
    def transfers(self) -> bool:
        """Whether it touches the host's memory, and so must wait for the GPU."""
        return any(isinstance(step, Upload | Download) for step in self.steps)


def laid_out(array: Array, element: Element, strides: Sequence[int], count: int) -> Array:
    """The bytes of `count` elements: those of `array` at these element strides, amid zeros."""
    native = array.dtype.newbyteorder("=")
    array = cast(array, element) if element.kind == "float" else array.astype(native, copy=False)
    if count == array.size and has_strides(array, strides):
        return _bytes(array)
    data = arrays.empty((count * element.size,), uint8)
    if count > array.size:
        data.fill(0)
    byte_strides = [stride * element.size for stride in strides]
    np.ndarray(array.shape, array.dtype, data, 0, byte_strides)[...] = array
    return data


def _on_host(view: View, operands: Sequence[Any]) -> Array:
    array: Array = operands[view.buffer.slot]
    assert not view.offset, "a host array is only ever reshaped"
    if (array.shape, array.strides) == (view.shape, view.strides):
        return array
    return as_strided(array.view(f"u{array.itemsize}"), view.shape, view.strides).view(array.dtype)


def _bytes(compact: Array) -> Array:
    return compact.ravel(order="K").view(np.uint8)
