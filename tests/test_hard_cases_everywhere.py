"""Inputs that break libraries like this one, through the devices and adapters.

Each operation's own tests hold the CPU algorithms to them.
"""

import dask.array as da
import numpy as np
import pytest
import torch
from support.checks import assert_close, small_integers
from support.gpus import on_each_device

import halotile
from halotile import ndimage, signal
from halotile._cpu import compiler
from halotile._ops.filters import reference

KERNEL = np.random.default_rng(0).random((41, 41))
# Each correlates with zeros outside the array.
ADAPTERS = {
    "ndimage": lambda x, kernel: ndimage.correlate(x, kernel, mode="constant"),
    "signal": lambda x, kernel: signal.correlate2d(x, kernel, "same"),
    "dask": lambda x, kernel: halotile.dask.correlate(da.from_array(x, 37), kernel).compute(),
}
each_adapter = pytest.mark.parametrize("correlate", ADAPTERS.values(), ids=ADAPTERS)


@each_adapter
def test_a_nan_or_a_fill_value_reaches_only_its_windows(correlate):
    x = np.ones((48, 90))
    x[24, 22], x[24, 89] = np.nan, 1e20
    result = correlate(x, KERNEL)
    assert np.isnan(result).sum() == 41 * 41
    assert_close(result[:, 43:69], reference.correlate(x, KERNEL)[:, 43:69])


@each_adapter
@pytest.mark.parametrize("shape", [(2, 1), (20, 30)])
def test_big_endian_cells_under_a_kernel_that_may_be_longer_than_the_axis(correlate, shape):
    x, kernel = small_integers(shape, ">f8"), small_integers((17, 17), ">f8", seed=1)
    assert_close(correlate(x, kernel), reference.correlate(x, kernel))


@pytest.mark.parametrize(
    "mean",
    [ndimage.uniform_filter, lambda x, n: halotile.dask.box_blur(da.from_array(x, 2), n).compute()],
    ids=["ndimage", "dask"],
)
def test_a_box_forgets_the_large_values_that_it_has_passed(mean):
    assert not mean(np.array([1e9, 0.1, 7e5, 0, 0, 0, 0]), 3)[4:].any()
    assert mean(np.array([1e17, 3, 3, 3, 3, 3, 3]), 3)[2:].tolist() == [3] * 5


def test_ndimage_compiles_nothing_for_a_new_sigma():
    x = np.ones((50, 50))
    for sigma in (0.3, 0.5, 0.8, 1, 1.3, 1.5, 2, 4, 9):
        ndimage.gaussian_filter(x, sigma)
    before = len(compiler._addresses)
    for sigma in np.linspace(1, 9, 200):
        ndimage.gaussian_filter(x, sigma)
    assert len(compiler._addresses) == before


def test_ndimage_reads_cells_past_two_to_the_31():
    memory = np.zeros(2**31 + 2**20, np.uint8)  # only the pages that are touched take memory
    x = np.lib.stride_tricks.as_strided(memory, (3, 50), (2**30 + 99, 1))
    x[:] = small_integers(x.shape, np.uint8)
    assert np.array_equal(ndimage.sobel(x), ndimage.sobel(x.copy()))


@on_each_device
def test_a_gpu_sums_bytes_as_floats_and_saturates_only_if_asked(device):
    x = np.uint8([200, 100, 250, 0])
    assert halotile.correlate(x, [1, 1, 1], device=device).tolist() == [300, 550, 350, 250]
    assert halotile.correlate(x, [1, 1, 1], dtype="u1", device=device).tolist() == [255] * 3 + [250]


@on_each_device
def test_a_gpu_keeps_huge_values_finite(device):
    x, weight = np.full((2, 8, 8), 1e37, np.float32), np.ones((3, 2, 3, 3), np.float32)
    assert_close(halotile.conv2d(x, weight, device=device), np.full((3, 6, 6), 1.8e38))


@on_each_device
@pytest.mark.parametrize("name", ["wmma", "mma", "im2col"])
def test_relu_keeps_a_nan_on_the_tensor_cores(device, name):
    x, weight = np.float16([[[np.nan, -1, 2]]]), np.ones((1, 1, 1, 1), np.float16)
    result = halotile.conv2d(x, weight, activation="relu", algorithm=name, device=device)
    assert np.array_equal(result, [[[np.nan, 0, 2]]], equal_nan=True)


def test_an_accelerated_model_keeps_a_nan_in_its_window_and_takes_no_images():
    model = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3, padding=1), torch.nn.ReLU()).eval()
    fast, x = halotile.torch.accelerate(model), torch.ones(1, 16, 20, 20)
    x[0, 3, 9, 9] = torch.nan
    with torch.no_grad():
        spoiled = fast(x).isnan()
        assert fast(x[:0]).shape == (0, 16, 20, 20)
    assert spoiled[0, :, 8:11, 8:11].all()
    assert spoiled.sum() == 16 * 9
