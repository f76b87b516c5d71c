"""The launch that finishes a product whose columns were split among blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halotile._core.integers import ceil_div, power_above
from halotile._cuda import launch
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.matvec.problem import MatvecProblem

_THREADS = 256
_IN_FLIGHT = 8  # as in add_parts.cu
_LEAST_ROWS = 8  # a sector of float32


class Params(NamedTuple):
    parts: View
    out: View
    rows: np.int64
    first_vector: np.int64
    spans: int


def launches(problem: MatvecProblem, gpu: Gpu, spans: int) -> tuple[Launch, ...]:
    slices = power_above(ceil_div(spans, _IN_FLIGHT))
    rows = min(max(_THREADS // slices, _LEAST_ROWS), power_above(problem.rows))
    slices = min(slices, _THREADS // rows)
    kernel = launch.kernel(__file__, "add_parts", SUM=problem.sums, RESULT=problem.result)
    grid = ceil_div(problem.rows, rows), 1, problem.batch
    covering = launch.cover(gpu, kernel, grid, (rows, slices, 1), 8 * rows * slices)
    return tuple(each._replace(overlaps=gpu.capability >= 90) for each in covering)


def apart(planned: Sequence[Launch]) -> tuple[list[Launch], list[Launch]]:
    """A schedule's products, and its launches of this kernel."""
    own = [each for each in planned if each.kernel.name == "add_parts"]
    return list(planned[: len(planned) - len(own)]), own


def record(call: Recorder, planned: Sequence[Launch], parts: View, out: View) -> None:
    """`parts` is (vectors, spans, rows)."""
    _, spans, rows = parts.shape
    for each in planned:
        call.launch(each, Params(parts, out, np.int64(rows), np.int64(each.first[1]), spans))
