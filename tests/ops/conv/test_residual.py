"""`layer(x, residual=...)`."""

import numpy as np
import pytest
import torch
from support import gpu_calls
from support.checks import FORMS, small_integers

import halotile
from halotile._ops.conv import reference

X, WEIGHT = small_integers((2, 3, 6, 7)), small_integers((4, 3, 3, 3), seed=1)
BIAS, RESIDUAL = small_integers(4, seed=2), 9 * small_integers((2, 4, 6, 7), seed=3)
EXPECTED = np.maximum(reference.conv2d(X, WEIGHT, BIAS, padding=1) + RESIDUAL, 0)
on_each_device = pytest.mark.parametrize("device", ["cpu", "emulator"])


def layer(device="cpu", algorithm="implicit_gemm"):
    options = {"activation": "relu", "device": device, "algorithm": algorithm}
    return halotile.Conv2d(WEIGHT, BIAS, padding=1, **options)


@on_each_device
@pytest.mark.parametrize("form", FORMS)
def test_it_is_added_before_the_activation_in_any_form(device, form):
    assert np.array_equal(layer(device)(X, residual=FORMS[form](RESIDUAL)), EXPECTED)


@on_each_device
@pytest.mark.parametrize("form", ["guarded end", "fortran", "reversed", "big-endian"])
def test_it_may_be_out_itself(device, form):
    y = FORMS[form](RESIDUAL)
    assert layer(device)(X, y, residual=y) is y
    assert np.array_equal(y, EXPECTED)


@pytest.mark.parametrize("algorithm", ["winograd", "im2col"])
def test_it_serves_a_strided_out_one_image_and_tensors(algorithm):
    run, out = layer(algorithm=algorithm), FORMS["strided"](0 * RESIDUAL)
    assert np.allclose(run(X, out, residual=RESIDUAL), EXPECTED, atol=1e-4)
    result = run(torch.from_numpy(X[1]), residual=torch.from_numpy(RESIDUAL[1]))
    assert np.allclose(result.numpy(), EXPECTED[1], atol=1e-4)


@pytest.mark.parametrize("name", [name for name in gpu_calls.NAMES if name.startswith("Conv2d")])
def test_every_gpu_algorithm_adds_it(name):
    call = gpu_calls.call_named(name, device := "emulator:sm_90")
    residual = small_integers(call.expected(call.x).shape, call.x.dtype, 4)
    on_cpu, on_gpu = (
        {**call.options, **more} for more in ({"algorithm": "implicit_gemm"}, {"device": device})
    )
    expected = halotile.Conv2d(*call.others, **on_cpu)(call.x, residual=residual)
    assert np.array_equal(
        halotile.Conv2d(*call.others, **on_gpu)(call.x, residual=residual), expected
    )


def test_one_that_is_not_like_the_result_is_refused():
    with pytest.raises(ValueError, match=r"residual has shape \(4, 6, 7\), but the result has"):
        layer()(X, residual=RESIDUAL[0])
    with pytest.raises(TypeError, match="residual has type float64, but the result has type"):
        layer()(X, residual=RESIDUAL.astype(float))
