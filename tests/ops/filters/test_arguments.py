import tracemalloc

import numpy as np
import pytest
import torch
from support.checks import small_integers

import halotile
from halotile import Algorithm, box_blur, correlate, gaussian_blur
from halotile._ops.filters import api

X, K = np.ones((4, 5), np.float32), np.array([[1, 2], [4, 3]])


@pytest.mark.parametrize(
    ("function", "window", "options", "error", "message"),
    [
        (correlate, [1, 2], {}, ValueError, r"kernel has shape \(2,\).*axes=\(0, 1\)"),
        (correlate, np.ones((0, 2)), {}, ValueError, "must hold 1 to"),
        (correlate, K * 1j, {}, TypeError, "kernel must hold real numbers"),
        (correlate, np.ones((5, 1)), {"mode": "valid"}, ValueError, "5 taps and x has 4 cells"),
        (correlate, K, {"mode": "reflect"}, ValueError, "mode must be one of 'same'"),
        (correlate, K, {"boundary": ["wrap"]}, ValueError, "boundary must be one of"),
        (correlate, K, {"nan_policy": "raise"}, ValueError, "nan_policy must be one of"),
        (correlate, K - 2, {"nan_policy": "omit"}, ValueError, "both signs"),
        (correlate, K - 2, {"boundary": "renormalize"}, ValueError, "both signs"),
        (correlate, K, {"cval": "1"}, TypeError, "cval must be a real number"),
        (correlate, K, {"dtype": complex}, TypeError, "dtype must be a real type"),
        (correlate, K, {"dtype": np.uint8}, TypeError, "out has type float32"),
        (correlate, K, {"mode": "full"}, ValueError, r"result has shape \(5, 6\)"),
        (correlate, K, {"algorithm": "separable"}, ValueError, "not the outer product"),
        (correlate, K, {"algorithm": Algorithm("direct", rows=12, vectors=8)}, ValueError, "regis"),
        (box_blur, 3, {"axes": (0, -2)}, ValueError, "different axes"),
        (box_blur, 3, {"axes": 2}, ValueError, "axes .* at most 1, not 2"),
        (box_blur, 2.5, {}, TypeError, "size must be an integer"),
        (box_blur, 0, {}, ValueError, "size must be at least 1"),
        (box_blur, (3, 3, 3), {}, ValueError, "one for each of the 2 filtered axes"),
        (box_blur, 10**12, {}, ValueError, "the limit is 100,000"),
        (gaussian_blur, -1, {}, ValueError, "sigma must be finite and at least 0"),
        (gaussian_blur, np.nan, {}, ValueError, "sigma must be finite"),
        (gaussian_blur, 1e9, {}, ValueError, "the limit is 100,000"),
        (gaussian_blur, 1e308, {}, ValueError, "the limit is 100,000"),
        (gaussian_blur, 1, {"truncate": 1e9}, ValueError, "the limit is 100,000"),
        (gaussian_blur, 2000, {"algorithm": "direct"}, ValueError, "tap by tap"),
    ],
)
def test_a_bad_argument_is_named_at_no_cost_and_out_is_untouched(
    function, window, options, error, message
):
    out = np.full_like(X, 5)
    tracemalloc.start()
    try:
        with pytest.raises(error, match=message):
            function(X, window, out=out, **options)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert (out == 5).all()


def test_four_axes_must_be_narrowed_down():
    with pytest.raises(ValueError, match=r"x has 4 axes.*axes="):
        box_blur(np.ones((2, 2, 2, 2)), 3)


def test_a_result_that_cannot_fit_is_refused_before_any_work():
    with pytest.raises(MemoryError):
        box_blur(np.broadcast_to(np.float32(1), (10**7, 10**7)), 3)


@pytest.mark.parametrize("algorithm", ["direct", "separable", "fft"])
def test_empty_arrays(algorithm):
    assert box_blur(np.ones((0, 5)), 3, algorithm=algorithm).shape == (0, 5)
    assert box_blur(np.ones((4, 5, 0)), 3, axes=(0, 1), algorithm=algorithm).shape == (4, 5, 0)
    ghosts = correlate(np.ones(0), [1, 2, 4], mode="full", cval=1, algorithm=algorithm)
    np.testing.assert_allclose(ghosts, [7, 7])


def test_tensors_give_tensors_and_a_kernel_never_widens_the_result():
    x = torch.from_numpy(small_integers((6, 40))).to(torch.bfloat16)
    result = correlate(x, torch.ones(1, 2, dtype=torch.float64))
    assert result.dtype == torch.bfloat16
    assert torch.equal(result[:, 1:], x[:, 1:] + x[:, :-1])
    assert box_blur(x, 3, dtype=torch.uint8).dtype == torch.uint8


def test_a_tensor_kernel_edited_in_place_is_seen_by_the_next_call():
    kernel = torch.ones(1, 1)
    correlate(X, kernel)
    assert (correlate(X, kernel.mul_(3)) == 3).all()


def test_a_sigma_of_zero_leaves_its_axis_alone():
    x = small_integers((9, 30))
    np.testing.assert_array_equal(gaussian_blur(x, 0), x)
    np.testing.assert_array_equal(gaussian_blur(x, (0, 2)), gaussian_blur(x, 2, axes=-1))


def test_the_plan_described_is_the_one_that_runs():
    plan = api.describe_gaussian_blur(np.ones((17, 19), np.float32), 1.5, boundary="wrap")
    assert "runner" not in vars(plan)
    halotile.gaussian_blur(np.ones((17, 19), np.float32), 1.5, boundary="wrap")
    assert "runner" in vars(plan)
