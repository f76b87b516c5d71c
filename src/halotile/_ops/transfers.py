"""One call on a GPU, real or emulated: its operands go there, its kernels run, its result returns.

with call_on(gpu, x, out) as call:
    call.launch(launch, call.dense(x, float32), call.result(out), np.int32(n))
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast, dtype_of, element_of, uint8
from halotile._core.integers import ceil_div
from halotile._core.resident import DeviceArray
from halotile._cuda import launch as launches
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._ops import devices

Operand: TypeAlias = Array | DeviceArray

_COPY_AXES = 4  # as copy.cu has
_COPY_THREADS = 256


class Queue(Protocol):
    """All that differs between a GPU and the emulator. Memory and data are flat arrays of bytes."""

    def allocate(self, size: int) -> DeviceArray:
        """Memory that lasts until the call ends."""

    def upload(self, data: Array, keep: bool = False) -> DeviceArray:
        """With `keep`, the memory lasts as long as the value that is returned."""

    def download(self, memory: DeviceArray, data: Array) -> None: ...

    def clear(self, memory: DeviceArray) -> None: ...

    def launch(self, launch: Launch, args: Sequence[Any]) -> None:
        """Each argument is a DeviceArray, None for a null pointer, or a NumPy scalar."""


class Call:
    def __init__(self, queue: Queue, inputs: Sequence[DeviceArray]) -> None:
        self._queue, self._inputs = queue, inputs
        self._staged: list[tuple[DeviceArray, Operand]] = []  # results that are not yet in `out`

    def launch(self, launch: Launch, *args: Any) -> None:
        self._queue.launch(launch, args)

    def scratch(self, shape: Sequence[int], element: Element) -> DeviceArray:
        memory = self._queue.allocate(max(math.prod(shape), 1) * element.size)
        return _typed(memory, shape, dense_steps(shape), element)

    def strided(self, array: Operand) -> DeviceArray:
        """For a kernel that takes any strides. A host array keeps the order of its axes."""
        if isinstance(array, DeviceArray):
            return array
        return self.arranged(array, element_of(array.dtype).native, _compact_steps(array))

    def dense(
        self, array: Operand, element: Element, alignment: int = 1, keep: bool = False
    ) -> DeviceArray:
        """In C order as `element`, at a multiple of `alignment` bytes."""
        steps = dense_steps(array.shape)
        fits = element_of(array.dtype) == element and _has_steps(array, steps)
        if fits and isinstance(array, DeviceArray) and array.pointer % alignment == 0:
            return array
        return self.arranged(array, element, steps, keep=keep)

    def arranged(
        self,
        array: Operand,
        element: Element,
        steps: Sequence[int],
        room: int = 0,
        keep: bool = False,
    ) -> DeviceArray:
        """A copy with these strides, in elements, amid zeros that fill at least `room` elements.

        With `keep`, a host array's copy outlives the call.
        """
        if not array.size:
            return self.scratch(array.shape, element)
        last = sum((n - 1) * step for n, step in zip(array.shape, steps, strict=True))
        count = max(room, last + 1)
        if not isinstance(array, DeviceArray):
            memory = self._queue.upload(_laid_out(array, element, steps, count), keep)
            return _typed(memory, array.shape, steps, element)
        memory = self._queue.allocate(count * element.size)
        if count > array.size:
            self._queue.clear(memory)
        self._copy(array, copy := _typed(memory, array.shape, steps, element))
        return copy

    def result(self, out: Operand, any_strides: bool = False) -> DeviceArray:
        """What a kernel fills so that `out` is filled when the call ends. Usually in C order."""
        steps = _compact_steps(out) if any_strides else dense_steps(out.shape)
        fits = any_strides or _has_steps(out, steps)
        if fits and isinstance(out, DeviceArray) and not any(map(out.overlaps, self._inputs)):
            return out
        element = element_of(out.dtype)
        staged = _typed(self._queue.allocate(out.size * element.size), out.shape, steps, element)
        self._staged.append((staged, out))
        return staged

    def zero(self, out: Operand) -> None:
        """Fill `out` with zeros."""
        self._queue.clear(memory := self.scratch(out.shape, element_of(out.dtype)))
        self._staged.append((memory, out))

    def deliver(self) -> None:
        for staged, out in self._staged:
            if isinstance(out, DeviceArray):
                self._copy(staged, out)
            elif _has_steps(out, staged.steps):
                self._queue.download(staged, _bytes(out))
            else:
                self._queue.download(staged, data := arrays.empty((out.nbytes,), uint8))
                out[...] = np.ndarray(out.shape, out.dtype, data, 0, staged.strides)

    def _copy(self, source: DeviceArray, target: DeviceArray) -> None:
        types = {"FROM": element_of(source.dtype), "TO": element_of(target.dtype)}
        kernel = launches.kernel(launches.__file__, "copy", "copy", **types)
        axes = _merged(zip(source.shape, source.steps, target.steps, strict=True))
        inner = (*axes, *[(1, 0, 0)] * _COPY_AXES)[:_COPY_AXES]
        count = math.prod(size for size, _, _ in inner)
        grid = (ceil_div(count, _COPY_THREADS), 1, 1)
        numbers = np.array([count, *itertools.chain(*inner)], np.int64)
        outer = np.array(axes[_COPY_AXES:], np.int64).reshape(-1, 3)
        for index in np.ndindex(*outer[:, 0]):
            skips = np.array(index, np.int64) @ outer[:, 1:]
            pair = map(_advanced, (source, target), skips.tolist())
            self.launch(Launch(kernel, grid, (_COPY_THREADS, 1, 1)), *pair, *numbers)


@contextlib.contextmanager
def call_on(gpu: Gpu, *operands: Any) -> Iterator[Call]:
    """`operands` are the inputs, of which the first on the GPU sets the stream, and then `out`."""
    devices.require(gpu)
    with _queue(gpu, [each.stream for each in operands if isinstance(each, DeviceArray)]) as queue:
        call = Call(queue, [each for each in operands[:-1] if isinstance(each, DeviceArray)])
        yield call
        call.deliver()


def dense_steps(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of C order, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _queue(gpu: Gpu, streams: Sequence[int]) -> contextlib.AbstractContextManager[Queue]:
    # Each is slow to import, and a program seldom needs both.
    if gpu.is_emulated:
        from halotile._ops import emulated

        return contextlib.nullcontext(emulated.Queue(gpu))
    from halotile._cuda import driver

    return driver.queue(gpu, streams)


def _compact_steps(array: Operand) -> list[int]:
    """Strides that leave no gaps, and keep the axes in the order that they have in memory."""
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    steps = dict(zip(order, dense_steps([array.shape[axis] for axis in order]), strict=True))
    return [steps[axis] for axis in range(array.ndim)]


def _has_steps(array: Operand, steps: Sequence[int]) -> bool:
    axes = zip(array.shape, array.strides, steps, strict=True)
    return all(size == 1 or stride == step * array.itemsize for size, stride, step in axes)


def _laid_out(array: Array, element: Element, steps: Sequence[int], count: int) -> Array:
    native = array.dtype.newbyteorder("=")
    array = cast(array, element) if element.kind == "float" else array.astype(native, copy=False)
    if count == array.size and _has_steps(array, steps):
        return _bytes(array)
    data = arrays.empty((count * element.size,), uint8)
    if count > array.size:
        data.fill(0)
    strides = [step * element.size for step in steps]
    np.ndarray(array.shape, array.dtype, data, 0, strides)[...] = array
    return data


def _bytes(compact: Array) -> Array:
    return compact.ravel(order="K").view(np.uint8)


def _typed(
    memory: DeviceArray, shape: Sequence[int], steps: Sequence[int], element: Element
) -> DeviceArray:
    view = memory.viewed(shape, [step * element.size for step in steps])
    return dataclasses.replace(view, dtype=dtype_of(element))


def _advanced(array: DeviceArray, elements: int) -> DeviceArray:
    return dataclasses.replace(array, pointer=array.pointer + elements * array.itemsize)


def _merged(axes: Iterator[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """(size, source step, target step), the target's fastest first, with neighbours joined."""
    merged: list[tuple[int, int, int]] = []
    for size, source, target in sorted(axes, key=lambda axis: abs(axis[2])):
        if merged and (source, target) == tuple(merged[-1][0] * step for step in merged[-1][1:]):
            merged[-1] = (merged[-1][0] * size, *merged[-1][1:])
        elif size > 1:
            merged.append((size, source, target))
    return merged
