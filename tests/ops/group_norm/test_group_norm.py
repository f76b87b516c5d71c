"""The group norm that the PyTorch adapter runs on a GPU."""

import ml_dtypes
import numpy as np
import pytest
from support.gpus import NO_GPU

from halotile._ops.group_norm.api import group_norm

on_each_gpu = pytest.mark.parametrize("device", ["emulator", *["cuda"] * (not NO_GPU)])


def normalised(x, groups):
    cells = x.astype(np.float64).reshape(len(x), -1, groups, x.shape[-1] // groups)
    mean, variance = (f(cells, axis=(1, 3), keepdims=True) for f in (np.mean, np.var))
    return ((cells - mean) / np.sqrt(variance + 1e-5)).reshape(x.shape)


@on_each_gpu
@pytest.mark.parametrize(
    ("shape", "groups"),
    [((2, 23, 29, 40), 20), ((1, 1, 1, 64), 2), ((3, 2, 3, 5, 2568), 3), ((1, 5003, 8), 1)],
    ids=["groups within a pack", "one pixel", "one row of threads", "uneven parts"],
)
def test_it_scales_shifts_and_activates(shape, groups, device):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal(shape) * 3 + rng.standard_normal(shape[-1])).astype(np.float16)
    weight, bias = rng.standard_normal((2, shape[-1])).astype(np.float16)
    sums = normalised(x, groups) * weight + bias
    found = group_norm(x, groups, weight, bias, 1e-5, "silu", device)
    np.testing.assert_allclose(found, sums / (1 + np.exp(-sums)), rtol=1e-3, atol=1e-5)


@on_each_gpu
def test_a_large_mean_and_an_outlying_first_cell_cost_no_digits(device):
    x = np.random.default_rng(0).standard_normal((1, 9000, 8)).astype(np.float32)
    x[..., :4] += 1000
    x[0, 0, 4] = 3000
    found, expected = group_norm(x, 2, None, None, 1e-5, None, device), normalised(x, 2)
    np.testing.assert_allclose(found[..., :4], expected[..., :4], atol=2e-4)  # 1000's last bits
    np.testing.assert_allclose(found[..., 4:], expected[..., 4:], rtol=1e-5, atol=1e-6)


@on_each_gpu
def test_a_nan_stays_in_its_image_and_group(device):
    x = np.random.default_rng(0).standard_normal((2, 70, 16)).astype(ml_dtypes.bfloat16)
    x[1, 69, 5] = np.nan
    found = group_norm(x, 4, np.ones(16, np.float32), None, 1e-5, None, device)
    np.testing.assert_allclose(found.astype(float), normalised(x, 4), rtol=5e-3, atol=1e-5)
