"""A transposed layer, as one ordinary layer for each phase of its stride.

    stride 2, taps a b c:    result[2q]     = c·x[q − 1] + a·x[q]
                             result[2q + 1] = b·x[q]

A phase has its own taps, and writes every `stride`-th output. Nothing is stuffed with zeros. With
the channels last, neighbouring phases of a row that read the same cells are one layer with more
channels, whose result is contiguous.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from halotile._core.integers import ceil_div
from halotile._ops.conv.problem import Axis, ConvProblem, Strides

MAX_PHASES = 4096


class Phase(NamedTuple):
    """Along one axis."""

    axis: Axis  # of the ordinary layer
    first_cell: int
    first_output: int
    first_tap: int | None  # its taps run backwards from here. None if no tap reaches its outputs.
    tap_step: int
    count: int = 1  # type: ignore[assignment]  # of neighbouring phases that it stands for


class Part(NamedTuple):
    """One ordinary layer."""

    phases: tuple[Phase, ...]  # along each of `problem.axes`
    problem: ConvProblem

    @property
    def is_unreached(self) -> bool:
        """Its outputs hold only the epilogue's terms. It has one tap, of zero, over no cell."""
        return any(phase.first_tap is None for phase in self.phases)


def parts_of(p: ConvProblem) -> list[Part]:
    """For a result in C order."""
    if (count := math.prod(min(axis.stride, axis.outputs) for axis in p.axes)) > MAX_PHASES:
        raise ValueError(
            f"a transposed layer runs each phase of its stride apart, and the limit is "
            f"{MAX_PHASES:,} phases, not {count:,}: use a smaller stride"
        )
    *outer, inner = (list(_phases(axis)) for axis in p.axes)
    if p.groups == 1 and p.x.dilation == 1 and (p.layout == "NHWC" or p.out_channels == 1):
        inner = list(_joined(inner))
    return [_part(p, phases) for phases in itertools.product(*outer, inner)]


def _phases(axis: Axis) -> Iterator[Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    tap_step = axis.stride // common
    for first in range(min(axis.stride, axis.outputs)):
        outputs, place = ceil_div(axis.outputs - first, axis.stride), first + axis.before
        # The first tap t for which t·dilation and `place` leave one remainder.
        tap = place // common * pow(axis.dilation // common, -1, tap_step) % tap_step
        taps = 0 if place % common else max(0, ceil_div(axis.taps - tap, tap_step))
        last = tap + (taps - 1) * tap_step
        dilation = axis.dilation // common if taps > 1 else 1
        start = (place - last * axis.dilation) // axis.stride  # the first cell that it reads
        stop = start + outputs + (taps - 1) * dilation
        low, high = max(start, 0), min(stop, axis.size)
        if taps and low < high:
            ordinary = Axis(high - low, taps, 1, dilation, low - start, stop - high)
            yield Phase(ordinary, low, first, last, tap_step)
        else:
            yield Phase(Axis(0, before=outputs), 0, first, None, 0)


def _joined(phases: list[Phase]) -> Iterator[Phase]:
    def kind(phase: Phase) -> tuple[object, ...]:
        shift = None if phase.first_tap is None else phase.first_tap - phase.first_output
        return phase.axis, phase.first_cell, shift

    for _, (first, *others) in itertools.groupby(phases, kind):
        yield first._replace(count=1 + len(others))


def _part(p: ConvProblem, phases: tuple[Phase, ...]) -> Part:
    part, count = Part(phases, p), phases[-1].count
    axes = [phase.axis for phase in phases]
    if part.is_unreached:
        axes = [Axis(0, before=axis.outputs) for axis in axes]
    z, y, x = (p.z, *axes)[-3:]
    image, row, pixel, channel = (dense := p.writing(None)).result_strides
    strides = (
        image,
        row * p.y.stride,
        pixel * p.x.stride,
        pixel if count > p.out_channels == 1 else channel,
    )
    ordinary = p._replace(
        kind=p.kind._replace(transposed=False),
        z=z,
        y=y,
        x=x,
        in_channels=1 if part.is_unreached else p.in_channels,
        out_channels=p.out_channels * count,
        result_strides=Strides(*strides),
        result_plane=dense.result_plane * p.z.stride,
    )
    return part._replace(problem=ordinary)
