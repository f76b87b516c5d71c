"""Windows far longer than the array, weights far below float32's range, and arrays of no cells."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
from support.checks import assert_close

import halotile
from halotile import ndimage
from halotile._core.machine import this_cpu
from halotile._ops.filters import api, reference
from halotile._ops.filters.boundary import BOUNDARIES
from halotile._scipy import engine

each_device = pytest.mark.parametrize("device", ["cpu", "emulator"])


@each_device
@pytest.mark.parametrize("shape", [(0, 40), (40, 0), (0, 5, 300), (5, 0, 3)])
def test_an_array_with_no_cells_gives_none_along_any_axes(device, shape):
    x = np.zeros(shape, np.float32)
    for axes in (a for n in (1, 2) for a in itertools.combinations(range(x.ndim), n)):
        options = {"axes": axes, "device": device}
        assert halotile.gaussian_blur(x, 1.0, **options).shape == shape
        assert halotile.box_blur(x, 15, **options).shape == shape
        assert halotile.convolve(x, np.ones([3] * len(axes)), **options).shape == shape
        assert ndimage.gaussian_filter(x, 1.0, axes=axes).shape == shape
    assert ndimage.sobel(x).shape == ndimage.laplace(x).shape == shape


@each_device
def test_skipping_may_leave_only_weights_that_float32_cannot_hold(device):
    x = np.full((61, 61), np.nan, np.float32)
    x[30, 30] = 7
    blurred = halotile.gaussian_blur(x, 3.0, truncate=10, nan_policy="omit", device=device)
    assert blurred.dtype == np.float32
    assert_close(blurred, np.full(x.shape, 7.0))
    options = {"mode": "full", "boundary": "renormalize", "device": device}
    assert halotile.correlate(np.float32([7]), [1e-50, 1], **options).tolist() == [7, 7]


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("size", [1, 2, 7])
def test_a_blur_far_longer_than_its_axis_is_wrapped_up(boundary, size):
    x, options = np.random.default_rng(0).random((size, 3)), {"boundary": boundary, "cval": 2.0}
    for name, window in (("box_blur", (4100, 1)), ("gaussian_blur", (520, 0))):
        assert (
            getattr(api, f"describe_{name}")(x, window, **options).problem.taps[0] <= 2 * size + 1
        )
        result = getattr(halotile, name)(x, window, **options)
        assert_close(result, getattr(reference, name)(x, window, **options))


def test_a_box_far_wider_than_a_small_image_needs_little_memory():
    x = np.ones((64, 64), np.float32)
    assert halotile.explain(halotile.box_blur, x, 60001).scratch_bytes < 1 << 20
    assert_close(halotile.box_blur(x, 60001), np.ones(x.shape))


def _scipy_plan(shape, line):
    return engine._plan(shape, engine.float64, engine.float64, [line], this_cpu())


def test_scipys_order_of_sums_keeps_scratch_small_and_tasks_short_under_the_widest_windows():
    mean = engine.Line(0, 60001, None, 30000, "reflect")
    assert _scipy_plan((64, 64), mean).schedule.scratch_bytes < 32 << 20
    for shape in ((1500, 1500), (1500, 200)):
        tile = _scipy_plan(shape, mean._replace(taps=80001, weights=b"")).schedule.tiling.tile
        assert np.prod(tile) * 80001 < 1e9  # multiply-adds that Ctrl-C cannot interrupt
    x = np.random.default_rng(0).random((5, 20))
    assert np.array_equal(*(m.gaussian_filter1d(x, 2000, 0) for m in (ndimage, scipy.ndimage)))


def test_a_long_double_kernel_past_the_limit_is_refused_before_it_is_converted():
    kernel = np.broadcast_to(np.longdouble(1), (10_000, 10_000))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="must hold 1 to 67,108,864 taps"):
            halotile.correlate(np.ones((3, 3)), kernel)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_boundary_given_as_the_mode_is_pointed_to_its_argument():
    with pytest.raises(ValueError, match="pass boundary='reflect'"):
        halotile.correlate([1.0], [1.0], mode="reflect")
