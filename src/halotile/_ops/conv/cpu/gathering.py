"""A dense copy of the taps of one phase of a transposed layer, made on all threads.

Their inputs and outputs change places, and their runs are a few taps long. NumPy takes longer over
such a copy than a layer on a small image takes over its products.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array, Element, element_of, int64
from halotile._core.integers import ceil_div
from halotile._core.machine import this_cpu
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Kernel
from halotile._cpu.pool import Job

_OUTPUTS = 16  # in a task
_INPUTS = 8  # at a time: their rows may all fall into one set of the first-level cache
_LEAST = 1024  # weights; NumPy copies fewer before a job has begun
_SECONDS = 5e-10  # for a weight


class _Params(NamedTuple):
    rows: int  # (group, joined phase, output)
    in_channels: int
    taps: int
    in_stride: int  # bytes


def dense(taps: Array) -> Array:
    """`taps` has the axes (group, joined phase, output, input, *taps)."""
    if taps.size < _LEAST:
        return np.ascontiguousarray(taps)
    job, rows, places = _job(taps.shape, taps.strides, taps.itemsize)
    job(taps, copy := np.empty(taps.shape, taps.dtype), rows, places)
    return copy


@functools.lru_cache(maxsize=256)
def _job(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[Job, Array, Array]:
    rows, places = _offsets(shape[:3], strides[:3]), _offsets(shape[4:], strides[4:])
    kernel = compiled(gather_rows, element_of(np.dtype(f"u{size}")), this_cpu().target)
    params = _Params(len(rows), shape[3], len(places), strides[3])
    tasks, seconds = ceil_div(len(rows), _OUTPUTS), math.prod(shape) * _SECONDS
    return Job(kernel, params, tasks=tasks, seconds=seconds), rows, places


def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """Of each element, in C order."""
    return np.array(strides, np.int64) @ np.indices(shape, np.int64).reshape(len(shape), -1)


def gather_rows(k: Kernel, bits: Element) -> None:
    source, copy, rows, places = k.arrays(bits, bits, int64, int64)
    params, first_row = k.params(_Params), k.task * _OUTPUTS
    with (
        k.loop(0, params.in_channels, _INPUTS) as first,
        k.loop(first_row, params.rows.min(first_row + _OUTPUTS)) as row,
        k.loop(params.taps) as tap,
    ):
        start = source.plus_bytes(rows[row] + places[tap])
        to = copy + (row * params.in_channels * params.taps + tap)
        with k.loop(first, params.in_channels.min(first + _INPUTS)) as c:
            to[c * params.taps] = start.plus_bytes(c * params.in_stride)[0]
