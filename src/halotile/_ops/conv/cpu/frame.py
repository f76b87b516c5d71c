"""What every convolution job starts with, so that any routine can find it from the call."""

from typing import NamedTuple

from halotile._core.elements import Array, int64, uint8
from halotile._cpu.language import Kernel, Pointer
from halotile._cpu.pool import Job
from halotile._ops.conv.problem import ConvProblem, Strides
from halotile._ops.conv.weights import Weights


class Frame(NamedTuple):
    """The first of a job's numbers."""

    source: Strides
    height: int  # of the source
    width: int
    load_patch: int  # the address of a routine
    result: Strides = Strides(0, 0, 0, 0)
    store_row: int = 0


class Operands(NamedTuple):
    """A job's arrays, as bytes."""

    source: Pointer
    weights: Pointer
    result: Pointer
    bias: Pointer
    slope: Pointer
    residual: Pointer  # the result again, if there is none
    table: Pointer  # integers of the algorithm's own


def operands(k: Kernel) -> Operands:
    return Operands(*k.arrays(*[uint8] * 6, int64))


def launch(
    job: Job,
    p: ConvProblem,
    x: Array,
    weights: Weights,
    packed: Array,
    out: Array,
    residual: Array | None,
    table: Array | None = None,
) -> None:
    bias, slope = weights.terms(p.sum_type)
    job(x, packed, out, bias, slope, out if residual is None else residual, table)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple
