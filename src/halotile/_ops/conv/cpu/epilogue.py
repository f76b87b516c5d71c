"""How sums become results: bias, residual, activation, one rounding, and the result's layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from halotile._core.elements import Element
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.conv.cpu.activations import activate
from halotile._ops.conv.cpu.frame import operands
from halotile._ops.conv.problem import ConvProblem


class Epilogue(NamedTuple):
    sums: Element
    result: Element
    activation: str | None
    residual: bool

    @staticmethod
    def of(p: ConvProblem) -> Epilogue:
        return Epilogue(p.sum_type, p.result_type, p.activation, p.residual)

    @staticmethod
    def from_registers(p: ConvProblem) -> Epilogue | None:
        """None if the result's channels lie apart, so that sums must go through `storing`."""
        return Epilogue.of(p) if p.result_strides.channel == p.result_type.size else None


class Finisher:
    """Ends sums whose lanes are neighbouring channels, or neighbouring pixels."""

    def __init__(self, k: Kernel, epilogue: Epilogue) -> None:
        self._epilogue, self._arrays = epilogue, operands(k)

    def channels(
        self, first: Int, lanes: int, count: Int | None = None
    ) -> Callable[[Value, Value], None]:
        """The function that ends sums of these channels, at an offset in bytes into the result."""
        bias, slope = self._terms(first, lanes, count)
        return lambda sums, offset: self._end(sums + bias, slope, offset, count)

    def pixels(
        self, channel: Value, sums: Value, offset: Value, count: Int | None, step: Int | None = None
    ) -> None:
        """End sums of one channel's pixels, which lie `step` bytes apart if that is given."""
        bias, slope = self._terms(channel, 1, None)
        self._end(sums + bias, slope, offset, count, step)

    def prefetch(self, offset: Value) -> None:
        self._arrays.result.prefetch(offset, write=True)
        if self._epilogue.residual:
            self._arrays.residual.prefetch(offset)

    def _terms(self, first: Int, lanes: int, count: Int | None) -> list[Value]:
        both = (self._arrays.bias, self._arrays.slope)
        return [array.cast(self._epilogue.sums).load(first, lanes, count) for array in both]

    def _end(
        self, value: Value, slope: Value, offset: Value, count: Int | None, step: Int | None = None
    ) -> None:
        epilogue = self._epilogue
        if epilogue.residual:
            other = (self._arrays.residual + offset).cast(epilogue.result)
            value += _load(other, value.lanes, count, step).to(epilogue.sums)
        value = activate(value, epilogue.activation, slope).to(epilogue.result)
        _store((self._arrays.result + offset).cast(epilogue.result), value, count, step)


def _load(first: Pointer, lanes: int, count: Int | None, step: Int | None) -> Value:
    if step is None:
        return first.load(0, lanes, count)
    k = first.k
    cells = k.stack(first.element, lanes)
    with k.loop(lanes if count is None else count) as i:
        cells[i] = first.plus_bytes(i * step)[0]
    return cells.load(0, lanes, count)


def _store(first: Pointer, value: Value, count: Int | None, step: Int | None) -> None:
    k = first.k
    if step is None:
        first.store(0, value, count)
    elif count is None:
        for lane in range(value.lanes):
            first[0] = value.lane(lane)
            first = k.pointer(k.opaque(first.address + step), first.element)
    else:
        cells = k.stack(first.element, value.lanes)
        cells.store(0, value)
        with k.loop(count) as i:
            first.plus_bytes(i * step)[0] = cells[i]
