import mmap

import numpy as np
import pytest
from support.checks import assert_close, guarded, small_integers

import halotile
from halotile import Algorithm
from halotile._cpu import compiler
from halotile._ops.filters import api, reference
from halotile._ops.filters.boundary import BOUNDARIES

FFTS = ["auto", Algorithm("fft", length=0)]


def test_an_even_kernel_is_centred_as_in_ndimage():
    assert halotile.correlate([1, 10, 100, 1000], [1, 2]).tolist() == [2, 21, 210, 2100]
    assert halotile.convolve([1, 10, 100, 1000], [1, 2]).tolist() == [12, 120, 1200, 2000]


@pytest.mark.parametrize("algorithm", ["auto", "direct", "separable", "fft"])
def test_a_box_keeps_no_running_sum(algorithm):
    holed = halotile.box_blur(np.float32([3, np.nan, 3, 3, 3, 3, 3]), 3, algorithm=algorithm)
    np.testing.assert_array_equal(holed, [np.nan] * 3 + [3] * 4)
    assert halotile.box_blur([1e17, *[3] * 6], 3, algorithm=algorithm)[2:].tolist() == [3] * 5


@pytest.mark.parametrize("size", [3, 12, 49, 101])
@pytest.mark.parametrize("algorithm", ["auto", "fft"])
def test_zeros_after_large_values_are_exactly_zero(size, algorithm):
    x = np.zeros((200, 210), np.float32)
    x[:40, :50] = np.random.default_rng(0).random((40, 50)) * 1e12
    result = halotile.box_blur(x, size, algorithm=algorithm)
    assert (result >= 0).all()
    assert not result[40 + size // 2 :].any()
    assert not result[:, 50 + size // 2 :].any()


@pytest.mark.parametrize("size", [7, 49, 500])
@pytest.mark.parametrize("value", [3, 2.0**127])
def test_the_mean_of_equal_cells_is_that_value_and_does_not_overflow(size, value):
    assert (halotile.box_blur(np.full((30, 40), value, np.float32), size) == value).all()


def test_skipped_cells_leave_the_mean_of_the_rest():
    def blurred(boundary):
        return halotile.box_blur(
            [2, np.nan, 4, 6], 3, boundary=boundary, nan_policy="omit"
        ).tolist()

    assert blurred("renormalize") == [2, 3, 5, 5]
    assert blurred("constant") == [1, 3, 5, 10 / 3]


@pytest.mark.parametrize("algorithm", FFTS, ids=str)
def test_holes_are_filled_accurately_from_faint_weights_and_empty_windows_give_nan(algorithm):
    x = np.random.default_rng(0).random((500, 70), np.float32) + 1
    x[20:50, 20:50], x[400, 30] = np.nan, np.nan
    distance = np.hypot(*np.ogrid[-12:13, -12:13])
    kernel, options = np.exp(-distance) * (distance < 12), {"boundary": "renormalize"}
    assert api.describe_correlate(x, kernel, nan_policy="omit", **options).algorithm.name == "fft"
    result = halotile.correlate(x, kernel, nan_policy="omit", algorithm=algorithm, **options)
    assert np.isnan(result[35, 35])
    np.testing.assert_allclose(
        result, reference.correlate(x, kernel, nan_policy="omit", **options), rtol=1e-5
    )


def test_bytes_are_summed_as_floats_and_saturate_only_if_asked():
    x = np.uint8([200, 100, 250, 0])
    assert halotile.correlate(x, [1, 1, 1]).tolist() == [300, 550, 350, 250]
    assert halotile.correlate(x, [1, 1, 1], dtype=np.uint8).tolist() == [255, 255, 255, 250]


@pytest.mark.parametrize("algorithm", FFTS, ids=str)
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("special", [np.nan, np.inf, 1e20, 1e7])
def test_one_wild_cell_reaches_only_its_own_windows_through_an_fft(algorithm, dtype, special):
    rng = np.random.default_rng(0)
    x, kernel = rng.random((420, 400)).astype(dtype) + 0.5, rng.random((41, 41))
    assert api.describe_correlate(x, kernel).algorithm.name == "fft"
    expected = halotile.correlate(x, kernel, algorithm="direct")
    x[200, 300] = special
    result = halotile.correlate(x, kernel, algorithm=algorithm)
    reached = np.s_[180:221, 280:321]
    rest = halotile.correlate(np.where(x == x[200, 300], 0, x), kernel, algorithm="direct")
    np.testing.assert_allclose(result[reached], rest[reached] + special * kernel[::-1, ::-1], 1e-4)
    result[reached] = expected[reached]
    assert_close(result, expected)


@pytest.mark.parametrize("algorithm", FFTS, ids=str)
def test_an_fft_does_not_overflow_where_the_result_is_finite(algorithm):
    kernel = np.random.default_rng(0).random((31, 31)) / 961
    for value in (np.float32(3e37), np.float64(1e307)):
        result = halotile.correlate(
            np.full((250, 90), value), kernel, mode="valid", algorithm=algorithm
        )
        np.testing.assert_allclose(result, value * kernel.sum(), rtol=1e-5)


@pytest.mark.parametrize("algorithm", ["direct", "separable", "fft"])
def test_nan_under_a_zero_weight_still_counts(algorithm):
    x = np.ones((9, 40), np.float32)
    x[4, 20] = np.nan
    kernel = np.outer([0, 1, 0], [1, 0, 0])
    assert np.isnan(halotile.correlate(x, kernel, algorithm=algorithm)).sum() == 9


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shape", [(2, 2), (1, 2), (1, 1)])
def test_a_kernel_longer_than_the_axis(boundary, shape):
    x, kernel = small_integers(shape) + 4, np.arange(17.0 * 17).reshape(17, 17)
    expected = reference.correlate(x, kernel, boundary=boundary, cval=2)
    assert_close(halotile.correlate(guarded(x), kernel, boundary=boundary, cval=2), expected)


@pytest.mark.parametrize("target", [np.s_[1:-1], np.s_[2:], np.s_[-3::-1]])
def test_out_may_overlap_x(target):
    memory = small_integers((60, 50))
    expected = halotile.gaussian_blur(memory[1:-1], 2)
    out = memory[target]
    assert halotile.gaussian_blur(memory[1:-1], 2, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_indices_are_right_past_two_to_the_31():
    size = 2**31 + 100
    x = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)  # one shared page of zeros
    x[-2:] = 5, 7
    result = halotile.correlate(x, [1, 2, 1], boundary="wrap", dtype=np.uint8)
    assert [result[0], *result[-4:]] == [7, 0, 5, 17, 19]


def test_a_new_sigma_compiles_nothing():
    x = np.ones((40, 50), np.float32)
    for sigma in np.linspace(0.2, 30, 200):
        halotile.gaussian_blur(x, sigma)
        if sigma < 3:  # kernels shorter than the register tile have code of their own
            compiled = len(compiler._addresses)
    assert len(compiler._addresses) == compiled


def test_a_kernel_edited_in_place_is_seen_by_the_next_call():
    x, kernel = small_integers(20), np.ones(3)
    halotile.correlate(x, kernel)
    kernel[0] = 5
    np.testing.assert_array_equal(halotile.correlate(x, kernel), reference.correlate(x, kernel))


def test_a_very_long_sum_keeps_the_accuracy_of_float32():
    x = np.random.default_rng(0).random((40, 60), np.float32)
    for function, window, algorithm in [
        (halotile.gaussian_blur, (0, 20_000), "separable"),
        (halotile.box_blur, 20_001, "auto"),
        (halotile.correlate, np.random.default_rng(1).random((301, 301)), "direct"),
    ]:
        result = function(x, window, boundary="wrap", algorithm=algorithm)
        assert result.dtype == np.float32
        assert_close(result, function(x.astype(float), window, boundary="wrap"), 1e-6)


@pytest.mark.parametrize("hole", [1, np.nan])
def test_a_large_fft_keeps_that_accuracy_also_where_it_sums_directly(hole):
    x, kernel = np.ones((270, 300), np.float32), np.full((255, 255), 0.1)
    x[0, 0], kernel[0, 0] = hole, 0.2  # equal terms, whose rounding errors do not cancel
    result = halotile.correlate(x, kernel, mode="valid", algorithm=Algorithm("fft", length=512))
    np.testing.assert_allclose(result.ravel()[1:], kernel.sum(), rtol=1e-5)
