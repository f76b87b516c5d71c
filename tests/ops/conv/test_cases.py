"""Inputs that have broken other libraries, and the right result for each."""

import tracemalloc

import numpy as np
import pytest
from support.checks import assert_close, guarded, small_integers

import halotile
from halotile._cpu import compiler
from halotile._ops.conv import api, reference

F2, F4 = (halotile.Algorithm("winograd", tile=m) for m in (2, 4))
EVERY = [("implicit_gemm", 1), (F2, 1), (F4, 1), ("depthwise", 16), ("im2col", 1), ("auto", 4)]
every_algorithm = pytest.mark.parametrize(("algorithm", "groups"), EVERY, ids=str)
both_layouts = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def in_layout(x, layout):
    return x if layout == "NCHW" else np.ascontiguousarray(x.transpose(0, 2, 3, 1))


def test_same_padding_puts_the_odd_cell_at_the_end():
    result = halotile.conv2d([[[1, 10, 100, 1000]]], [[[[1, 1, 1]]]], stride=2, padding="same")
    assert result.tolist() == [[[111, 1100]]]


@every_algorithm
def test_no_images_give_an_empty_result(algorithm, groups):
    weight = random(16, 16 // groups, 3, 3)
    result = halotile.conv2d(random(0, 16, 9, 8), weight, groups=groups, algorithm=algorithm)
    assert result.shape == (0, 16, 7, 6)


@both_layouts
@pytest.mark.parametrize("algorithm", ["implicit_gemm", F4], ids=str)
@pytest.mark.parametrize("count", [1, 3, 17, 65])
def test_ragged_tiles_write_nothing_past_the_end(count, algorithm, layout):
    x, weight = in_layout(random(1, 5, 3, count + 2), layout), random(count, 5, 3, 3)
    expected = reference.conv2d(x, weight, layout=layout)
    out = guarded(np.full(expected.shape, np.nan, np.float32))
    halotile.conv2d(guarded(x), weight, layout=layout, algorithm=algorithm, out=out)
    assert_close(out, expected)


@every_algorithm
def test_padding_wider_than_the_kernel_gives_rows_of_bias(algorithm, groups):
    x, weight, bias = random(1, 16, 4, 4), random(16, 16 // groups, 3, 3), random(16)
    result = halotile.conv2d(x, weight, bias, padding=8, groups=groups, algorithm=algorithm)
    assert (result[0, :, :4] == bias[:, None, None]).all()
    assert_close(result, reference.conv2d(x, weight, bias, padding=8, groups=groups))


def test_an_image_of_no_rows_is_all_padding():
    result = halotile.conv2d(random(1, 2, 0, 3), random(1, 2, 1, 1), [7], padding=(1, 0))
    assert result.tolist() == [[[[7, 7, 7], [7, 7, 7]]]]


@both_layouts
@every_algorithm
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("dilation", [1, 2])
def test_one_bad_pixel_spoils_its_window_alone(dilation, bad, algorithm, groups, layout):
    x, weight = random(2, 16, 21, 18), random(16, 16 // groups, 3, 3)
    x[1, :, 8, 7] = bad
    weight[:, :, 0, 0] = 0  # which hides nothing
    options = {"padding": dilation, "dilation": dilation, "groups": groups, "layout": layout}
    result = halotile.conv2d(in_layout(x, layout), weight, **options, algorithm=algorithm)
    spoiled = np.zeros(x.shape, bool)
    spoiled[
        1, :, 8 - dilation : 9 + dilation : dilation, 7 - dilation : 8 + dilation : dilation
    ] = 1
    spoiled = in_layout(spoiled, layout)
    np.testing.assert_array_equal(~np.isfinite(result), spoiled)
    expected = reference.conv2d(in_layout(x, layout), weight, **options)
    assert_close(result[~spoiled], expected[~spoiled])


def test_a_nan_stays_in_its_own_group():
    x = random(1, 32, 6, 9)
    x[0, 9] = np.nan
    result = halotile.conv2d(x, random(32, 4, 3, 3), groups=8)
    assert np.flatnonzero(np.isnan(result).any(axis=(0, 2, 3))).tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize("algorithm", [F2, F4], ids=str)
def test_huge_values_stay_finite_although_the_transforms_overflow(algorithm):
    x, weight = np.sign(random(1, 16, 12, 12)) * np.float32(2e38), random(16, 16, 3, 3) / 100
    assert_close(halotile.conv2d(x, weight, algorithm=algorithm), reference.conv2d(x, weight))


@every_algorithm
@pytest.mark.parametrize("activation", ["relu", "relu6", "silu", ("leaky_relu", 0.0)], ids=str)
def test_activations_keep_a_nan(activation, algorithm, groups):
    x, weight = np.full((1, 16, 3, 3), np.nan, np.float32), random(16, 16 // groups, 3, 3)
    options = {"groups": groups, "activation": activation, "algorithm": algorithm}
    assert np.isnan(halotile.conv2d(x, weight, **options)).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-7), (np.float64, 2e-15)])
def test_silu_is_accurate_for_every_magnitude(dtype, tolerance):
    x = np.r_[np.linspace(-85, 85, 4001), -1e30, -800, 800, 1e30, np.inf].astype(dtype)[None, None]
    result = halotile.conv2d(x, [[[[1]]]], activation="silu")
    np.testing.assert_allclose(result, reference.conv2d(x, [[[[1]]]], activation="silu"), tolerance)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("algorithm", ["implicit_gemm", F2, F4], ids=str)
def test_error_stays_small_at_2048_channels(algorithm, positive):
    x, weight = random(1, 2048, 12, 12), random(32, 2048, 3, 3)
    x = np.abs(x) if positive else x
    for taps in (weight, np.abs(weight)):
        result = halotile.conv2d(x, taps, padding=1, algorithm=algorithm)
        assert_close(result, reference.conv2d(x, taps, padding=1), 1e-5)


def test_error_stays_small_where_every_channel_rounds_alike():
    x, weight = (np.repeat(random(*shape), 384, 1) for shape in [(1, 1, 32, 32), (32, 1, 3, 3)])
    result = halotile.conv2d(x, weight, algorithm=F4)
    expected = reference.conv2d(x, weight)
    assert np.abs(result - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("groups", [1, 32])
def test_new_image_sizes_compile_nothing_and_keep_no_memory(groups):
    layer = halotile.Conv2d(random(32, 32 // groups, 3, 3), padding=1, groups=groups)

    def run(sizes):
        for n in sizes:
            layer(np.ones((1, 32, 2 + n % 20 * 3, 2 + n // 20 * 2), np.float32))

    run(range(0, 1400, 2))  # which fills the bounded caches of plans
    kernels = len(compiler._addresses)
    tracemalloc.start()
    run(range(1, 401, 2))
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(compiler._addresses) == kernels
    assert grown < 2 << 20


def test_conv2d_sees_an_edit_and_a_layer_does_not():
    x, weight = small_integers((1, 4, 6, 6)), small_integers((4, 4, 3, 3))
    layer, before = halotile.Conv2d(weight), halotile.conv2d(x, weight)
    weight *= 2
    assert_close(halotile.conv2d(x, weight), 2 * before)
    assert_close(layer(x), before)


@both_layouts
@pytest.mark.parametrize(("name", "limit"), [("implicit_gemm", 2 << 20), ("auto", 16 << 20)])
@pytest.mark.parametrize(
    ("size", "weight", "options"),
    [
        ((40000, 40000), (320, 320, 3, 3), {}),
        ((7, 1 << 22), (2048, 2048, 3, 3), {}),
        ((9000, 9000), (64, 64, 3, 3), {"dilation": 4000}),
        ((9000, 9000), (64, 3, 32, 32), {"stride": 32}),
        ((9000, 9000), (96, 1, 31, 31), {"groups": 96}),
    ],
)
def test_scratch_is_bounded_at_any_image_size(size, weight, options, name, limit, layout):
    channels = weight[1] * options.get("groups", 1)
    shape = (8, channels, *size) if layout == "NCHW" else (8, *size, channels)
    x, weight = (np.broadcast_to(np.float32(1), s) for s in (shape, weight))
    plan = api.describe_conv2d(x, weight, **options, layout=layout, algorithm=name)
    assert plan.schedule.scratch_bytes < limit


@pytest.mark.parametrize(
    ("algorithm", "groups"), [("implicit_gemm", 1), (F4, 1), ("depthwise", 16)], ids=str
)
def test_cells_past_2_to_the_31_are_found(algorithm, groups):
    memory = np.zeros((5, 1 << 29), np.float32)  # only the pages that are touched take room
    x = memory[:, -160:].reshape(1, 5, 10, 16)
    x[...], weight = random(*x.shape), random(16, 16 // groups, 3, 3)
    options = {"groups": groups, "layout": "NHWC"}
    result = halotile.conv2d(x, weight, **options, algorithm=algorithm)
    assert_close(result, reference.conv2d(x, weight, **options))
