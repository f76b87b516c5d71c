"""Arguments, types, errors and pickles of `conv2d` and `Conv2d`."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from support.checks import assert_close, small_integers

import halotile
from halotile._ops.conv import api, reference

X, WEIGHT = small_integers((2, 3, 8, 9)), small_integers((4, 3, 3, 3), seed=1)
EXPECTED = reference.conv2d(X, WEIGHT)


@pytest.mark.parametrize(
    ("x", "weight", "result"),
    [
        (np.uint8, np.float32, np.float32),
        (np.int32, np.float32, np.float64),
        (np.bool_, np.int64, np.float32),
        (np.float32, np.float64, np.float64),
        (np.float32, np.float16, np.float32),
        (np.float16, ml_dtypes.bfloat16, np.float32),
        (np.float16, list, np.float16),
    ],
)
def test_result_type(x, weight, result):
    x, weight = np.abs(X).astype(x), WEIGHT.tolist() if weight is list else WEIGHT.astype(weight)
    found = halotile.conv2d(x, weight, np.ones(4, np.float64))
    assert found.dtype == result
    assert_close(found, reference.conv2d(x, weight) + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tensor_gives_a_tensor(dtype):
    result = halotile.conv2d(torch.tensor(X, dtype=dtype), torch.tensor(WEIGHT, dtype=dtype))
    assert result.dtype == dtype
    assert_close(result.float().numpy(), EXPECTED)


def test_the_batch_axis_may_be_missing():
    out = np.empty(EXPECTED.shape[1:], np.float32)
    assert halotile.conv2d(X[1], WEIGHT, out=out) is out
    assert_close(out, EXPECTED[1])


def test_out_may_be_the_input():
    x, weight = X.copy(), WEIGHT[:3]
    halotile.conv2d(x, weight, padding=1, out=x)
    assert_close(x, reference.conv2d(X, weight, padding=1))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"x": X.transpose(0, 2, 3, 1)}, ValueError, 'pass layout="NHWC"'),
        ({"x": X[0, 0]}, ValueError, r"x must have the axes NCHW or CHW.*\(8, 9\)"),
        ({"x": X.astype(complex)}, TypeError, "x must hold real numbers"),
        ({"dilation": 5, "padding": 1}, ValueError, "spans 11×11.*only 10×11"),
        ({"weight": WEIGHT[0]}, ValueError, r"weight must have the shape.*\(3, 3, 3\)"),
        ({"weight": WEIGHT[:, :, :0]}, ValueError, "each at least 1"),
        ({"weight": torch.ones(4, 3, 3, 3, requires_grad=True)}, TypeError, "needs gradients"),
        (
            {"bias": [1, 2]},
            ValueError,
            r"bias must have one value per output channel, shape \(4,\)",
        ),
        ({"groups": 3}, ValueError, "groups must divide weight's 4 outputs"),
        ({"stride": 0}, ValueError, "stride must be at least 1, not 0"),
        ({"stride": 1.5}, TypeError, "stride must be an integer"),
        ({"stride": (1, 1, 1)}, ValueError, "stride must be one value or a pair"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"padding": 10**6}, ValueError, "padding must be at most 65,536"),
        ({"padding": 60000}, MemoryError, "GiB"),
        ({"padding": "full"}, ValueError, "'same', 'valid', not 'full'"),
        ({"layout": "HWC"}, ValueError, "layout must be one of"),
        ({"activation": "gelu"}, ValueError, "activation must be None, 'relu'"),
        ({"activation": "leaky_relu"}, ValueError, r"\('leaky_relu', slope\)"),
        ({"activation": ("leaky_relu", [1, 2])}, ValueError, "one value per output channel"),
        (
            {"algorithm": "fft"},
            ValueError,
            "'depthwise', 'implicit_gemm', 'winograd', 'planar', 'im2col'",
        ),
        ({"algorithm": "winograd", "stride": 3}, ValueError, "more taps than the stride"),
        ({"algorithm": "depthwise"}, ValueError, "one input channel per group, and there are 3"),
        ({"algorithm": halotile.Algorithm("winograd", tile=6)}, ValueError, "2, 4, not 6"),
        ({"device": "tpu"}, ValueError, "device must be"),
    ],
)
def test_a_refusal_names_its_cause(change, error, words):
    with pytest.raises(error, match=words):
        halotile.conv2d(**{"x": X, "weight": WEIGHT, **change})


def test_a_refused_call_leaves_out_untouched():
    out = np.full(EXPECTED.shape, 5, np.float32)
    with pytest.raises(ValueError, match="depthwise"):
        halotile.conv2d(X, WEIGHT, algorithm="depthwise", out=out)
    assert (out == 5).all()


@pytest.mark.parametrize(
    ("size", "weight", "options", "name"),
    [
        (56, (64, 64, 3, 3), {}, "winograd"),
        (56, (64, 16, 3, 3), {"stride": 2}, "implicit_gemm"),
        (19, (96, 128, 5, 5), {}, "winograd"),
        (224, (64, 3, 3, 3), {}, "implicit_gemm"),
        (56, (144, 1, 3, 3), {"groups": 144}, "depthwise"),
        (512, (1, 1, 5, 5), {}, "planar"),
        (256, (3, 128, 3, 3), {}, "planar"),
        (128, (32, 32, 3, 3), {"dilation": 4}, "implicit_gemm"),
    ],
)
def test_auto_picks_the_evident_winner(size, weight, options, name):
    layer = halotile.Conv2d(np.ones(weight, np.float32), padding=1, **options)
    x = np.ones((1, weight[1] * options.get("groups", 1), size, size), np.float32)
    assert api.describe_layer(layer, x).algorithm.name == name


def test_auto_counts_the_weight_transform_only_for_a_single_call():
    x, weight = np.ones((1, 512, 8, 8), np.float32), np.ones((512, 512, 3, 3), np.float32)
    once = api.describe_conv2d(x, weight, padding=1, algorithm="winograd")
    kept = api.describe_layer(halotile.Conv2d(weight, padding=1, algorithm="winograd"), x)
    assert once.schedule.seconds > 1.5 * kept.schedule.seconds


def stored_layer():
    """The layer in layer_format_1.pickle."""
    weight = np.arange(-36, 36).reshape(4, 2, 3, 3).astype(ml_dtypes.bfloat16)
    options = {"stride": (1, 2), "padding": ((1, 0), (2, 1)), "dilation": (2, 1), "groups": 2}
    activation = ("leaky_relu", [0.5, 0.25, 2, -1])
    return weight, [1, 2, 3, 4], {**options, "layout": "NHWC", "activation": activation}


def test_a_pickle_of_format_1_opens_whole():
    layer = pickle.loads(Path(__file__).with_name("layer_format_1.pickle").read_bytes())
    x, (weight, bias, options) = small_integers((2, 9, 8, 4)), stored_layer()
    np.testing.assert_array_equal(layer(x), reference.conv2d(x, weight, bias, **options))
    assert api.describe_layer(layer, x).algorithm.name == "im2col"


@pytest.mark.parametrize("weight", [WEIGHT, WEIGHT.astype(">f8"), WEIGHT.tolist()])
def test_a_pickle_holds_plain_weights_and_gives_the_same_bits(weight):
    layer = halotile.Conv2d(weight, [1, 2, 3, 4], padding="same", algorithm="winograd")
    unused, result = pickle.dumps(layer), layer(X)
    assert pickle.dumps(layer) == unused
    np.testing.assert_array_equal(pickle.loads(unused)(X), result, strict=True)


def test_a_pickle_from_a_later_release_is_refused():
    layer = halotile.Conv2d(WEIGHT)
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        layer.__setstate__({**layer.__getstate__(), "version": 99})
