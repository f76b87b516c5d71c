"""The host's side of cells.cuh."""

import math
from typing import NamedTuple

import numpy as np

from halotile._core.plan import Unsuitable
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.views import View, dense_strides
from halotile._ops.filters.boundary import BOUNDARIES
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.rank.keys import keys_of
from halotile._ops.rank.layout import Layout
from halotile._ops.rank.problem import RankProblem

THREADS = 256
_BATCH_AXES = 4  # three roles cut the other axes into at most so many groups


class Axis(NamedTuple):
    size: np.int64
    stride: np.int64
    before: int
    boundary: int


class BatchAxis(NamedTuple):
    size: Divisor
    stride: np.int64


class Arrays(NamedTuple):
    source: View
    target: View
    z: Axis
    y: Axis
    x: Axis
    batch: tuple[BatchAxis, ...]
    fill: np.int64
    nan: np.int64
    channels: int


def kernel_for(problem: RankProblem, stem: str, **defines: object) -> launch.Kernel:
    keys = keys_of(problem)
    infinity = hex(keys.infinity) if problem.x.kind == "float" else 0
    return launch.kernel(
        __file__, stem, f"rank_{stem}", CELL=keys.element, INFINITY_BITS=infinity, **defines
    )


def check_batch(layout: Layout) -> None:
    if layout.images >= 1 << 31:
        raise Unsuitable(f"it has {layout.images:,} images, and the limit is 2³¹ − 1")


def arrays_of(
    call: Recorder, problem: RankProblem, layout: Layout, x: View, fill: int, out: View
) -> Arrays:
    """Both in C order."""
    strides = dense_strides(problem.shape)
    z, y, columns = (
        Axis(
            np.int64(span.size),
            np.int64(strides[axes[-1]] if axes else 0),
            span.before,
            BOUNDARIES.index(span.boundary),
        )
        for span, axes in zip(layout.spans, layout.roles, strict=True)
    )
    groups = np.split(layout.batch, np.flatnonzero(np.diff(layout.batch) > 1) + 1)
    batch = [
        BatchAxis(divisor(math.prod(problem.shape[a] for a in axes)), np.int64(strides[axes[-1]]))
        for axes in reversed(groups)
        if len(axes)
    ]
    batch += [BatchAxis(divisor(1), np.int64(0))] * (_BATCH_AXES - len(batch))
    nan = keys_of(problem).nan if problem.x.kind == "float" else 0
    source, target = call.dense(x, problem.x), call.result(out)
    keys = np.int64(fill), np.int64(nan)
    return Arrays(source, target, z, y, columns, tuple(batch), *keys, layout.channels)
