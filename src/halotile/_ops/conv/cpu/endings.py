"""How sums become results: bias, residual, activation, one rounding, and the result's layout."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from halotile._core.elements import Element, float32, int32, int64
from halotile._core.machine import Target
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.values import transpose
from halotile._ops.conv.cpu.frame import Frame, operands
from halotile._ops.conv.problem import ConvProblem


class Ending(NamedTuple):
    sums: Element
    result: Element
    activation: str | None
    residual: bool

    @staticmethod
    def of(p: ConvProblem) -> Ending:
        return Ending(p.sum_type, p.result_type, p.activation, p.residual)

    @staticmethod
    def from_registers(p: ConvProblem) -> Ending | None:
        """None if the result's channels lie apart, so that sums must go through `store`."""
        return Ending.of(p) if p.result_strides.channel == p.result_type.size else None


class Finisher:
    """Ends sums whose lanes are neighbours in the result."""

    def __init__(self, k: Kernel, ending: Ending) -> None:
        self._ending, self._arrays = ending, operands(k)

    def channels(
        self, first: Int, lanes: int, count: Int | None = None
    ) -> Callable[[Value, Value], None]:
        """The function that ends sums of these channels, at an offset in bytes into the result."""
        bias, slope = self._terms(first, lanes, count)
        return lambda sums, offset: self._end(sums + bias, slope, offset, count)

    def pixels(self, channel: Value, sums: Value, offset: Value, count: Int | None) -> None:
        bias, slope = self._terms(channel, 1, None)
        self._end(sums + bias, slope, offset, count)

    def prefetch(self, offset: Value) -> None:
        self._arrays.result.prefetch(offset, write=True)
        if self._ending.residual:
            self._arrays.residual.prefetch(offset)

    def _terms(self, first: Int, lanes: int, count: Int | None) -> list[Value]:
        both = (self._arrays.bias, self._arrays.slope)
        return [array.cast(self._ending.sums).load(first, lanes, count) for array in both]

    def _end(self, value: Value, slope: Value, offset: Value, count: Int | None) -> None:
        ending = self._ending
        if ending.residual:
            other = (self._arrays.residual + offset).cast(ending.result)
            value += other.load(0, value.lanes, count).to(ending.sums)
        value = _activate(value, ending.activation, slope).to(ending.result)
        (self._arrays.result + offset).cast(ending.result).store(0, value, count)


def _activate(x: Value, name: str | None, slope: Value) -> Value:
    if name == "relu":
        return x.max(0)
    if name == "relu6":
        return x.max(0).min(6)
    if name == "silu":
        return x / (1 + _exp(-x))
    return (x < 0).select(x * slope, x) if name == "leaky_relu" else x


def _exp(x: Value) -> Value:
    """2ⁿ·eʳ with |r| ≤ ½ ln 2. It overflows to Inf, and never goes below e⁻⁶⁰."""
    whole, bits, bias, degree = (
        (int32, 23, 127, 6) if x.element == float32 else (int64, 52, 1023, 13)
    )
    x = x.max(-60).min((bias + 1) * math.log(2))
    shifter = 1.5 * 2**bits + bias  # adding it rounds to an integer, and leaves an exponent's bits
    shifted = x.fma(1 / math.log(2), shifter)
    n = shifted - shifter
    # ln 2 in two parts, of which the first is so short that its multiples are exact.
    r = n.fma(2.1219444005469058e-4, n.fma(-0.693359375, x))
    series = x.like(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        series = series.fma(r, 1 / math.factorial(power))
    return series * (shifted.reinterpret(whole) << bits).reinterpret(x.element)


def store(
    k: Kernel,
    sums: Pointer,
    pitch: Int,
    offset: Value,
    step: Int,
    pixels: Int,
    channel: Value,
    channels: Int,
) -> None:
    """End a row of sums, `pitch` bytes apart, whose first goes to `offset` and the next by `step`.

    Whole squares of lanes × lanes sums are read, so the buffer needs that much slack.
    """
    arguments = (sums, pitch, offset, step, pixels, channel, channels)
    k.call_address(k.numbers(Frame).store_row, k.call, *arguments)


class _Storer(NamedTuple):
    ending: Ending
    contiguous: str  # "channels", "pixels" or "neither"
    channel_step: int  # 1, or a depthwise layer's multiplier


def storer(p: ConvProblem, target: Target, column_step: int = 1, channel_step: int = 1) -> int:
    """The address of the routine for rows of sums that are so many columns and channels apart."""
    strides, size = p.result_strides, p.result_type.size
    along = "pixels" if strides.pixel * column_step == size else "neither"
    along = "channels" if strides.channel * channel_step == size else along
    return compiled(store_row, _Storer(Ending.of(p), along, channel_step), target)


def store_row(
    k: Kernel,
    spec: _Storer,
    call: Value,
    address: Value,
    pitch: Value,
    offset: Value,
    step: Value,
    pixels: Value,
    channel: Value,
    channels: Value,
) -> None:
    element, finisher = spec.ending.sums, Finisher(k, spec.ending)
    lanes, stride = k.target.lanes(element), k.numbers(Frame).result.channel * spec.channel_step

    def sums(pixel: Int) -> Pointer:
        return k.pointer(address + pixel * pitch, element)

    if spec.contiguous == "pixels":
        square = k.stack(element, lanes * lanes)
        with k.loop(0, channels, lanes) as first:
            for i, count in k.strips(pixels, lanes):
                rows = [sums(k.opaque(i) + n).load(first, lanes) for n in range(lanes)]
                for n, vector in enumerate(transpose(rows)):
                    square.store(n * lanes, vector)
                with k.loop(first, channels.min(first + lanes)) as c:
                    vector, at = square.load((c - first) * lanes, lanes), c * stride + i * step
                    finisher.pixels(channel + c * spec.channel_step, vector, offset + at, count)
        return
    with k.loop(pixels) as i:
        if spec.contiguous == "channels":
            for c, count in k.strips(channels, lanes):
                end = finisher.channels(channel + c, lanes, count)
                end(sums(i).load(c, lanes), offset + i * step + c * stride)
        else:
            with k.loop(channels) as c:
                at = offset + i * step + c * stride
                finisher.pixels(channel + c * spec.channel_step, sums(i)[c], at, None)
