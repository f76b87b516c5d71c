"""The CPU kernels' special forms, on layers large enough to reach them."""

import numpy as np
import pytest
from support.checks import guarded, small_integers

import halotile
from halotile._ops.conv import reference


def operands(weight_shape, groups=1):
    draw = np.random.default_rng(0)
    x = draw.standard_normal((2, 19, 23, weight_shape[1] * groups), np.float32)
    return x, draw.standard_normal(weight_shape, np.float32), np.arange(weight_shape[0]) / 8


@pytest.mark.parametrize(
    ("kernel", "stride", "tile"),
    [
        ((5, 5), 1, 2),
        ((3, 3), 2, 2),
        ((3, 3), 2, 4),
        ((2, 4), 1, 4),
        ((7, 4), (2, 3), 2),
        ((5, 5), 2, 4),
    ],
)
def test_winograd_keeps_its_accuracy_at_other_sizes_and_strides(kernel, stride, tile):
    x, weight, bias = operands((20, 40, *kernel))
    options = {"stride": stride, "padding": 2, "layout": "NHWC"}
    algorithm = halotile.Algorithm("winograd", tile=tile)
    expected = reference.conv2d(x, weight, bias, **options)
    result = halotile.conv2d(x, weight, bias, **options, algorithm=algorithm)
    assert np.abs(result - expected).max() < 2.5e-6 * np.abs(expected).max()


@pytest.mark.parametrize(("channels", "multiplier"), [(300, 2), (5, 4), (3, 16), (7, 3)])
def test_a_channel_multiplier_gives_the_same_bits_in_either_layout(channels, multiplier):
    x, weight, bias = operands((channels * multiplier, 1, 3, 3), channels)
    options = {"padding": 1, "groups": channels, "algorithm": "depthwise"}
    result = halotile.conv2d(x, weight, bias, **options, layout="NHWC")
    planar = halotile.conv2d(x.transpose(0, 3, 1, 2).copy(), weight, bias, **options)
    expected = reference.conv2d(x, weight, bias, padding=1, groups=channels, layout="NHWC")
    np.testing.assert_allclose(result, expected, atol=2e-5)
    np.testing.assert_array_equal(result, planar.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("channels", "width"), [(5, 3), (24, 263), (512, 19)])
def test_a_3x3_depthwise_layer_is_exact_at_every_height(channels, width, stride):
    weight = small_integers((channels, 1, 3, 3), seed=0)
    options = {"stride": stride, "padding": 1, "groups": channels, "layout": "NHWC"}
    layer = halotile.Conv2d(weight, **options)
    for height in range(1, 10):
        x = small_integers((1, height, width, channels), seed=height)
        np.testing.assert_array_equal(layer(guarded(x)), reference.conv2d(x, weight, **options))


@pytest.mark.parametrize("width", [1, 3, 15, 17, 31, 33, 63, 69])
def test_every_other_pixel_of_a_plane_is_read_with_none_beyond_the_last(width):
    x, weight = small_integers((1, 19, 3, width), seed=0), small_integers((4, 19, 1, 1), seed=1)
    result = halotile.conv2d(guarded(x), weight, stride=2)
    np.testing.assert_array_equal(result, reference.conv2d(x, weight, stride=2))
