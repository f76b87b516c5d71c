"""What every convolution job starts with, so that any routine can find it from the call."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from halotile._core.elements import Array, Element, int64, uint8
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.pool import Job
from halotile._ops.conv.problem import ConvProblem, Strides
from halotile._ops.conv.weights import Weights

R = TypeVar("R", bound=NamedTuple)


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


def call_with(k: Kernel, routine: Value, record: tuple[Int | Pointer, ...]) -> None:
    """Call a routine that has too many arguments for registers: it gets (call, their address)."""
    words = k.stack(int64, len(record))
    for n, word in enumerate(record):
        words[n] = word.address if isinstance(word, Pointer) else k.index(word)
    k.call_address(routine, k.call, words)


def received(k: Kernel, kind: type[R], address: Value, **pointers: Element) -> R:
    """The record given to `call_with`. `pointers` gives the element type of each pointer in it."""
    words = {name: k.pointer(address, int64)[n] for n, name in enumerate(kind._fields)}
    typed = {name: k.pointer(words[name], element) for name, element in pointers.items()}
    make: Callable[..., R] = kind
    return make(**words | typed)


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
