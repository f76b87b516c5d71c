"""How sums become results: bias, residual, activation, one rounding, and the result's layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from halotile._core.elements import Element
from halotile._cpu.language import Int, Kernel, Value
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
    """Ends sums whose lanes are neighbours in the result."""

    def __init__(self, k: Kernel, epilogue: Epilogue) -> None:
        self._epilogue, self._arrays = epilogue, operands(k)

    def channels(
        self, first: Int, lanes: int, count: Int | None = None
    ) -> Callable[[Value, Value], None]:
        """The function that ends sums of these channels, at an offset in bytes into the result."""
        bias, slope = self._terms(first, lanes, count)
        return lambda sums, offset: self._end(sums + bias, slope, offset, count)

    def pixels(self, channel: Value, sums: Value, offset: Value, count: Int | None) -> None:
        """End sums of neighbouring pixels in one channel."""
        bias, slope = self._terms(channel, 1, None)
        self._end(sums + bias, slope, offset, count)

    def prefetch(self, offset: Value) -> None:
        self._arrays.result.prefetch(offset, write=True)
        if self._epilogue.residual:
            self._arrays.residual.prefetch(offset)

    def _terms(self, first: Int, lanes: int, count: Int | None) -> list[Value]:
        both = (self._arrays.bias, self._arrays.slope)
        return [array.cast(self._epilogue.sums).load(first, lanes, count) for array in both]

    def _end(self, value: Value, slope: Value, offset: Value, count: Int | None) -> None:
        epilogue = self._epilogue
        if epilogue.residual:
            other = (self._arrays.residual + offset).cast(epilogue.result)
            value += other.load(0, value.lanes, count).to(epilogue.sums)
        value = activate(value, epilogue.activation, slope).to(epilogue.result)
        (self._arrays.result + offset).cast(epilogue.result).store(0, value, count)
