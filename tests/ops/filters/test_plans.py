import math
import tracemalloc

import numpy as np
import pytest
from support.assembly import multiplying_loops, spills

import halotile
from halotile._core.elements import float32, float64
from halotile._core.machine import TARGETS
from halotile._ops.filters import api
from halotile._ops.filters.cpu import boxes, columns, costs, ordered
from halotile._ops.filters.cpu.taps import Taps, weigh

RNG = np.random.default_rng(0)


def image(*shape, dtype=np.float32):
    """It takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (RNG.random((3, 3)), "direct"),
        (RNG.random((9, 9)), "direct"),
        (RNG.random((41, 41)), "fft"),
        (np.outer(RNG.random(15, np.float32), RNG.random(15, np.float32)), "separable"),
        (np.outer(RNG.random(9), RNG.random(9)) + 1e-4, "direct"),
    ],
)
def test_auto_goes_by_the_kernels_size_and_rank(kernel, name):
    assert api.describe_correlate(image(2048, 2048), kernel).algorithm.name == name


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("shape", [(20480, 20480), (1920, 1920, 1920), (10800, 19200, 3), (2**33,)])
def test_scratch_stays_small_however_large_the_array(shape, dtype):
    x, axes = image(*shape, dtype=dtype), tuple(a for a, n in enumerate(shape) if n > 3)
    sizes = (3, 15, 31) if len(axes) < 3 else (3,)
    plans = [
        *(api.describe_correlate(x, RNG.random((n,) * len(axes)), axes=axes) for n in sizes),
        *(api.describe_gaussian_blur(x, sigma, axes=axes) for sigma in (1, 8)),
        api.describe_box_blur(x, 31, axes=axes),
    ]
    for plan in plans:
        assert plan.schedule.scratch_bytes < 8e6
        assert len(plan.schedule.tiling.tile) == x.ndim
        tiles = math.prod(shape) / math.prod(plan.schedule.tiling.tile)
        assert plan.schedule.seconds / tiles < 0.1  # a task cannot be interrupted


@pytest.mark.parametrize("algorithm", ["direct", "separable", halotile.Algorithm("fft", length=0)])
def test_the_array_is_neither_padded_nor_converted_whole(algorithm):
    x, out = np.ones((2500, 2500), ">i2").T, np.empty((2500, 2500), np.uint8)
    halotile.box_blur(x[:99, :99], 3, out=out[:99, :99], algorithm=algorithm)  # compiles
    tracemalloc.start()
    try:
        with halotile._core.threads.using_threads(1):
            halotile.box_blur(x, 3, out=out, algorithm=algorithm)
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()
    assert (out == 1).all()


def test_a_box_thirty_times_as_wide_costs_under_four_times_as_much():
    narrow, wide = (api.describe_box_blur(image(4096, 4096), n).schedule for n in (11, 331))
    assert wide.seconds < 4 * narrow.seconds


@pytest.mark.parametrize("target", TARGETS)
def test_no_inner_loop_spills_a_vector(target):
    fused, unfused = (costs.register_tile(TARGETS[target], f, None, None) for f in (True, False))
    for writer, spec in [
        (weigh, Taps(float32, *fused, fused[0], wide=True)),
        (weigh, Taps(float32, *fused, fused[0], wide=False)),
        (weigh, Taps(float64, *unfused, unfused[0], wide=True, fused=False)),
        (ordered.weigh_in_order, float64),
        (boxes.along_rows, float32),
        (columns.weigh_by_fft, columns.Columns(float32, skips=False)),
    ]:
        loops = multiplying_loops(writer, spec, target)
        assert loops, spec
        assert not any(map(spills, loops)), (writer, spec)


@pytest.mark.parametrize("threads", [2, 3, 4])
def test_a_volume_with_few_tiles_has_as_many_for_each_thread(threads):
    with halotile._core.threads.using_threads(threads):
        plan = api.describe_gaussian_blur(image(192, 192, 192), 2)
    cpu = plan.machine._replace(l2=1 << 20)
    tile = plan.method.schedule(plan.problem, cpu).tiling.tile
    assert math.prod(-(-192 // n) for n in tile) % threads == 0
