"""What every convolution job starts with, so that any routine can find it from the call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from halotile._core.elements import Array, Element, int64, uint8
from halotile._core.plan import Plan
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.pool import Job
from halotile._ops.conv.problem import ConvProblem, Strides
from halotile._ops.conv.weights import Weights

Contiguous: TypeAlias = Literal["channels", "pixels", "neither"]


class Depth(NamedTuple):
    """The z axis. Kernels count *images* over the result's planes, in the whole batch."""

    size: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    source_plane: int = 0  # bytes
    result_plane: int = 0


class Frame(NamedTuple):
    """The first of a job's numbers."""

    source: Strides
    height: int  # of the source
    width: int
    load_patch: int  # the address of a routine, or 0 if the source is read in place
    result: Strides = Strides(0, 0, 0, 0)
    store_row: int = 0  # likewise, or 0 if sums go to the result straight from registers
    z: Depth = Depth()

    @staticmethod
    def of(p: ConvProblem, load_patch: int, store_row: int) -> Frame:
        size, taps, stride, dilation, before, _ = p.z
        planes = p.input_plane, p.result_plane
        z = Depth(size, max(p.z.outputs, 1), taps, stride, dilation, before, *planes)
        return Frame(
            p.input_strides, p.y.size, p.x.size, load_patch, p.result_strides, store_row, z
        )


class Plane(NamedTuple):
    """A plane of the source, at run time."""

    offset: Value
    exists: Value  # or else it is padding

    def hidden(self, row: Value, frame: Frame) -> Value:
        """That row, or in padding one below the image, from which only zeros are loaded."""
        return self.exists.select(row, frame.height)


def source_plane(frame: Frame, image: Value, tap: Int) -> Plane:
    """The plane that an image reads with one tap along z. `frame` is one of the job's numbers."""
    volume = image // frame.z.outputs
    z = (
        (image - volume * frame.z.outputs) * frame.z.stride
        + tap * frame.z.dilation
        - frame.z.before
    )
    offset = volume * frame.source.image + z * frame.z.source_plane
    return Plane(offset, (z >= 0) & (z < frame.z.size))


def result_plane(frame: Frame, image: Value) -> Value:
    """The offset of an image in the result."""
    volume = image // frame.z.outputs
    return volume * frame.result.image + (image - volume * frame.z.outputs) * frame.z.result_plane


class Operands(NamedTuple):
    """A job's arrays, as bytes."""

    source: Pointer
    residual: Pointer  # not to be read if there is none
    result: Pointer
    weights: Pointer
    bias: Pointer
    slope: Pointer
    table: Pointer  # integers of the algorithm's own


def operands(k: Kernel) -> Operands:
    return Operands(*k.arrays(*[uint8] * 6, int64))


def contiguous_axis(
    strides: Strides, element: Element, column_step: int, channel_step: int = 1
) -> Contiguous:
    """The axis along which a vector can be moved whole, if cells are taken in these steps."""
    if strides.channel * channel_step == element.size:
        return "channels"
    return "pixels" if strides.pixel * column_step == element.size else "neither"


def job_of(plan: Plan, kernel: int, params: tuple[Any, ...], tasks: int) -> Job:
    seconds, scratch_bytes = plan.schedule.seconds, plan.schedule.scratch_bytes
    return Job(kernel, params, tasks=tasks, seconds=seconds, scratch_bytes=scratch_bytes)


@dataclass(frozen=True, slots=True)
class JobRunner:
    """A `Runner` that is one job, whose arrays are the `Operands`."""

    job: Job
    sums: Element
    form: str  # of the packed weights
    pack: Callable[[Weights], Array]
    table: Array

    def __call__(self, x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        self.job(x, residual, out, *self.constants(weights))

    def constants(self, weights: Weights) -> tuple[Array, ...]:
        return weights.packed(self.form, self.pack), *weights.terms(self.sums), self.table
