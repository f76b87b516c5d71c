"""float32 on Hopper's tensor cores: at its own accuracy, and rounded to TF32."""

import numpy as np
import pytest
from support.hopper import error, expected, integers, normal, on_each_hopper, tiled

import halotile

NHWC = {"layout": "NHWC"}
ACCURATE = tiled((128, 32), "box", split=1)
LARGEST = np.finfo(np.float32).max


def both_ways(x, weight, device, algorithm=ACCURATE, **options):
    """A layer cuts its weights on the host and one call does so on the GPU, into the same parts."""
    options |= {"algorithm": algorithm, "device": device}
    got = halotile.Conv2d(weight, **options)(x)
    np.testing.assert_array_equal(got, halotile.conv2d(x, weight, **options))
    return got


@on_each_hopper
@pytest.mark.parametrize(
    ("x_scale", "weight_scale"), [(1, 1), (1e-38, 1), (1e30, 1e-38), (1e36, 1e-3), (1e-30, 1e36)]
)
def test_it_keeps_the_accuracy_of_float32_at_any_scale(x_scale, weight_scale, device):
    x = normal((1, 4, 5, 32)) * np.float32(x_scale)
    weight = normal((32, 32, 2, 1), seed=1) * np.float32(weight_scale)
    assert error(both_ways(x, weight, device, **NHWC), expected(x, weight, **NHWC)) < 3e-6


@on_each_hopper
def test_a_long_sum_of_one_sign_does_not_drift(device):
    """Tensor cores truncate as they add."""
    x, weight = abs(normal((1, 2, 1, 1024))), abs(normal((8, 1024, 2, 1), seed=1))
    got = halotile.conv2d(x, weight, algorithm=ACCURATE, device=device, **NHWC)
    assert error(got, expected(x, weight, **NHWC)) < 1e-6


@on_each_hopper
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38, LARGEST, -LARGEST])
@pytest.mark.parametrize("among", ["inputs", "weights"])
def test_extreme_values_give_what_plain_float32_gives(special, among, device):
    x, weight = normal((1, 3, 3, 32)) / 5, normal((8, 32, 2, 1), seed=1) / 5
    weight[:2, 5, 0], x[0, :2, 0, 5] = [[0], [0.5]], [0, 0.5]  # with no low part
    (x if among == "inputs" else weight.transpose(0, 2, 3, 1)[2:])[
        0, 1 - (among != "inputs"), -1, 5
    ] = special
    got = both_ways(x, weight, device, **NHWC)
    np.testing.assert_allclose(got, expected(x, weight, **NHWC), rtol=1e-5, atol=1e-6)


@on_each_hopper
def test_a_nan_with_only_low_bits_is_not_taken_for_an_infinity(device):
    x, weight = np.ones((1, 2, 1, 32), np.float32), np.ones((8, 32, 2, 1), np.float32)
    x.view(np.uint32)[0, 0, 0, 0] = 0x7F800001
    assert np.isnan(both_ways(x, weight, device, **NHWC)).all()


@on_each_hopper
@pytest.mark.parametrize("split", [1, 3])
@pytest.mark.parametrize("name", ["wgmma", "tf32"])
def test_planes_with_odd_channels_and_a_residual(name, split, device):
    x, weight = integers((2, 37, 5, 6), np.float32), integers((35, 37, 3, 3), np.float32, 1)
    bias, residual = integers(35, np.float32), integers((2, 35, 5, 6), np.float32, 2)
    options = {"padding": 1, "activation": "relu"}
    algorithm = tiled((128, 32), "box", name, images=2, split=split, blocks=1)
    layer = halotile.Conv2d(weight, bias, algorithm=algorithm, device=device, **options)
    want = expected(x, weight, bias, residual, **options)
    np.testing.assert_array_equal(layer(x, residual=residual), want)


@on_each_hopper
def test_tf32_rounds_its_operands_to_the_nearest(device):
    x = np.zeros((1, 1, 2, 32), np.float32)
    x[0, 0, :, 0] = 1 + 0.75 * 2.0**-10, 1 + 0.25 * 2.0**-10
    weight = np.zeros((32, 32, 1, 1), np.float32)
    weight[:2, 0, 0, 0] = 1, 1 + 0.75 * 2.0**-10
    residual = integers((1, 1, 2, 32), np.float32)
    algorithm = tiled((128, 32), "run", "tf32")
    got = halotile.Conv2d(weight, algorithm=algorithm, device=device, **NHWC)(x, residual=residual)
    up = 1 + 2.0**-10
    assert (got - residual)[0, 0, :, :2].tolist() == [[up, up * up], [1, up]]


@pytest.mark.parametrize(
    ("device", "dtype", "reason"),
    [("emulator:sm_86", "f4", "needs a Hopper GPU"), ("emulator:sm_90", "f2", "must be float32")],
)
def test_tf32_says_what_it_needs(device, dtype, reason):
    x, weight = np.ones((1, 8, 4, 4), dtype), np.ones((8, 8, 1, 1), dtype)
    with pytest.raises(ValueError, match=reason):
        halotile.conv2d(x, weight, algorithm="tf32", device=device)


@on_each_hopper
def test_volumes(device):
    x, weight = integers((1, 3, 3, 4, 32), np.float32), integers((8, 32, 2, 3, 2), np.float32, 1)
    want = halotile.conv3d(x, weight, layout="NDHWC", algorithm="implicit_gemm", device="cpu")
    got = halotile.conv3d(x, weight, layout="NDHWC", algorithm=ACCURATE, device=device)
    np.testing.assert_array_equal(got, want)


@on_each_hopper
@pytest.mark.parametrize("name", ["wgmma", "tf32"])
def test_a_pointwise_layer_reads_planes_in_place(name, device):
    x, weight = integers((2, 43, 10, 14), np.float32), integers((35, 43, 1, 1), np.float32, 1)
    layer = halotile.Conv2d(weight, algorithm=tiled((128, 32), "run", name), device=device)
    assert len(halotile.explain(layer, x).launches) == 1
    np.testing.assert_array_equal(layer(x), expected(x, weight))
