"""What a GPU algorithm tells of a call, once: where its operands must be, and what it launches.

def record(call, x, out):
    call.launch(launch, Params(call.dense(x, float32), call.result(out), count=x.size))
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from halotile._core.elements import Array, Element, element_of, uint8
from halotile._core.integers import round_up
from halotile._core.resident import extent
from halotile._cuda import params as structs
from halotile._cuda.launch import Launch
from halotile._cuda.program import Clear, Download, Kept, Program, Run, Step, Upload, laid_out
from halotile._cuda.views import (
    MOST_ALIGNMENT,
    Buffer,
    View,
    compact_strides,
    dense_strides,
    has_strides,
)
from halotile._ops.gpu import copies

# A View stands for an argument of each call. A NumPy array holds values that every call shares.
Operand: TypeAlias = View | Array

_BYTES = np.dtype(np.uint8)


class Recorder:
    def __init__(self, operands: int, out_overlaps: bool = False) -> None:
        self._operands, self._out_overlaps = operands, out_overlaps
        self._steps: list[Step] = []
        self._pieces: dict[int, int] = {}
        self._constants: dict[int, Array] = {}
        self._staged: list[tuple[View, View]] = []  # results that are not yet in `out`

    def launch(self, launch: Launch, params: tuple[Any, ...]) -> None:
        self._steps.append(Run(launch, structs.pack(params)))

    def scratch(self, shape: Sequence[int], element: Element) -> View:
        """Uninitialised, in C order."""
        piece = self._piece(math.prod(shape) * element.size)
        return piece.typed(element, shape, dense_strides(shape))

    def clear(self, view: View) -> None:
        """Fill a compact array with zeros."""
        self._steps.append(Clear(view.typed(uint8, (view.size * view.itemsize,), (1,))))

    def constant(self, values: Array) -> View:
        """A place in memory for values that are too many for a kernel's parameters."""
        return self.dense(values, element_of(values.dtype))

    def kept(self, values: Array) -> View:
        """As `constant`, but they stay on the GPU for as long as the view lives."""
        return self.dense(values, element_of(values.dtype), keep=True)

    def strided(self, array: View) -> View:
        """For a kernel that takes any strides. A host array keeps the order of its axes."""
        if not array.on_host:
            return array
        return self.arranged(array, array.element.native, compact_strides(array))

    def dense(
        self, array: Operand, element: Element, alignment: int = 1, keep: bool = False
    ) -> View:
        """In C order as `element`, at a multiple of `alignment` bytes."""
        strides = dense_strides(array.shape)
        if _is_usable(array, element, strides, alignment):
            assert isinstance(array, View)
            return array.typed(element, array.shape, strides)  # also along its axes of one cell
        return self.arranged(array, element, strides, keep=keep)

    def arranged(
        self,
        array: Operand,
        element: Element,
        strides: Sequence[int],
        room: int = 0,
        keep: bool = False,
    ) -> View:
        """A copy with these element strides, amid zeros that fill at least `room` elements.

        With `keep`, the copy of a NumPy array stays on the GPU for as long as the view lives.
        """
        if not array.size:
            return self.scratch(array.shape, element)
        last = sum((n - 1) * stride for n, stride in zip(array.shape, strides, strict=True))
        count = max(room, last + 1)
        if isinstance(array, np.ndarray):
            data = laid_out(array, element, strides, count)
            return self._holding(data, keep).typed(element, array.shape, strides)
        piece = self._piece(count * element.size)
        copy = piece.typed(element, array.shape, strides)
        if array.on_host:
            self._steps.append(Upload(array, copy, count))
            return copy
        if count > array.size:
            self.clear(piece)
        self.copy(array, copy)
        return copy

    def like(self, array: View | None, model: View) -> View | None:
        """With the type, the strides and the alignment of `model`, whose shape it has."""
        if array is None:
            return None
        array = self.strided(array)
        if _is_usable(array, model.element, model.element_strides, model.alignment):
            return array.viewed(model.shape, model.strides)
        low, high = extent(model)
        start = round_up(-low, MOST_ALIGNMENT)
        piece = self._piece(start + high).advanced(start)
        self.copy(array, copy := piece.typed(model.element, model.shape, model.element_strides))
        return copy

    def result(self, out: View, any_strides: bool = False, alignment: int = 1) -> View:
        """What a kernel fills so that `out` is filled when the call ends. Usually in C order."""
        element = out.element.native
        wanted = out.element_strides if any_strides else dense_strides(out.shape)
        if not self._out_overlaps and _is_usable(out, element, wanted, alignment):
            return out.typed(element, out.shape, wanted)
        strides = compact_strides(out) if any_strides else wanted
        staged = self._piece(out.size * element.size).typed(element, out.shape, strides)
        self._staged.append((staged, out))
        return staged

    @contextlib.contextmanager
    def writing_in_place(self) -> Iterator[None]:
        """For parts of a call whose `out` is a view of what `result` gave, and so overlaps nothing.

        What such a part stages is copied to its place when the block ends.
        """
        outer, self._staged, overlaps, self._out_overlaps = (
            self._staged,
            [],
            self._out_overlaps,
            False,
        )
        yield
        self._deliver()
        self._staged, self._out_overlaps = outer, overlaps

    def zero(self, out: View) -> None:
        """Fill `out` with zeros."""
        self.clear(self.result(out))

    def copy(self, source: View, target: View) -> None:
        """Between two arrays of one shape on the GPU, whatever their strides and float types."""
        for launch, params in copies.launches(source, target):
            self.launch(launch, params)

    def finish(self) -> Program:
        self._deliver()
        return Program(tuple(self._steps), self._operands, self._pieces, self._constants)

    def _deliver(self) -> None:
        for staged, out in self._staged:
            if out.on_host:
                self._steps.append(Download(staged, out))
            else:
                self.copy(staged, out)

    def _piece(self, size: int) -> View:
        slot = self._operands + len(self._pieces)
        self._pieces[slot] = max(size, 1)
        return View(Buffer(slot), 0, (size,), (1,), _BYTES)

    def _holding(self, data: Array, keep: bool) -> View:
        if keep:
            return View(Buffer(-1, kept=Kept(data)), 0, data.shape, (1,), _BYTES)
        piece = self._piece(len(data))
        self._constants[piece.buffer.slot] = data
        return piece


def _is_usable(array: Operand, element: Element, strides: Sequence[int], alignment: int) -> bool:
    if not isinstance(array, View) or array.on_host:
        return False
    is_aligned = array.alignment % min(alignment, MOST_ALIGNMENT) == 0
    return is_aligned and array.element == element and has_strides(array, strides)
