import numpy as np
import pytest
from support.checks import guarded

from halotile import ndimage, signal


def test_even_kernels_are_centred_as_each_of_scipys_functions_centres_them():
    x, k = [1, 10, 100, 1000], [1, 2]
    assert ndimage.correlate(x, k, mode="constant").tolist() == [2, 21, 210, 2100]
    assert ndimage.convolve(x, k, mode="constant").tolist() == [12, 120, 1200, 2000]
    assert signal.correlate2d([x], [k], "same").tolist() == [[21, 210, 2100, 1000]]
    assert signal.convolve2d([x], [k], "same").tolist() == [[1, 12, 120, 1200]]


def test_integers_wrap():
    x = np.uint8([200, 100, 250, 0])
    assert ndimage.correlate(x, [1, 1, 1], mode="constant").tolist() == [44, 38, 94, 250]


def test_a_mean_keeps_no_running_sum():
    holed = ndimage.uniform_filter([3, np.nan, 3, 3, 3, 3, 3], 3)
    np.testing.assert_array_equal(holed, [np.nan] * 3 + [3] * 4)
    assert ndimage.uniform_filter1d([1e17, 3, 3, 3, 3, 3, 3], 3)[2:].tolist() == [3] * 5


def test_a_kernel_many_times_the_axis_reflects_within_the_array():
    x, kernel = guarded(np.array([[1.0, 2], [4, 8]])), np.arange(17.0 * 17).reshape(17, 17)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 8, "symmetric"), (17, 17))
    np.testing.assert_array_equal(ndimage.correlate(x, kernel), (windows * kernel).sum((2, 3)))


def test_tiny_weights_are_neither_dropped_nor_taken_to_be_symmetric():
    x, weights, tiny = np.array([1.0, 10, 100, 1000]), np.array([1.0, 2, 4]), 2.0**-70
    for function in (ndimage.correlate, ndimage.correlate1d):
        np.testing.assert_array_equal(function(x, weights * tiny), function(x, weights) * tiny)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **out: ndimage.correlate(x, [[1 + 2j, 3], [1j, 1]], **out),
        lambda x, **out: ndimage.convolve1d(x, [1 + 2j, 3, 1j], **out),
        lambda x, **out: ndimage.gaussian_filter(x, 1, **out),
        lambda x, **out: ndimage.laplace(x, **out),
    ],
)
def test_filtering_in_place_gives_the_result_for_a_separate_output(call):
    x = np.arange(30).reshape(5, 6) ** 2 * (1 + 0.5j)
    expected = call(x)
    assert call(x, output=x) is x
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "call", [ndimage.gaussian_filter, ndimage.uniform_filter, ndimage.gaussian_laplace]
)
def test_a_filter_past_the_limit_is_refused_and_the_output_untouched(call):
    out = np.full((4, 4), 5.0)
    with pytest.raises(ValueError, match="the limit is 100,000"):
        call(np.ones((4, 4)), 10**9, output=out)
    assert (out == 5).all()
