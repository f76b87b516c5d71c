"""Calls among streams and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.checks import small_integers
from support.gpu_calls import MASK, NHWC
from support.real_gpu import behind_a_long_kernel, convolved, same, to_torch

import halotile

IMAGE = small_integers((60, 70))


def sparse_weight(channels):
    """Few enough terms that every sum is exact in float16."""
    weight = small_integers((channels, channels, 3, 3), np.float16, 1)
    return weight * (np.random.default_rng(0).random(weight.shape) < 0.02)


def test_a_new_sigma_and_a_kernel_on_the_gpu_do_not_wait():
    x, kernel = to_torch(IMAGE), to_torch(MASK / 2).mul_(2)
    halotile.gaussian_blur(x, 1.0), halotile.convolve(x, kernel)
    with behind_a_long_kernel():
        kernel *= 2
        blurred, convolved = halotile.gaussian_blur(x, 1.05), halotile.convolve(x, kernel)
    assert np.allclose(blurred.cpu(), halotile.gaussian_blur(IMAGE, 1.05), atol=1e-5)
    assert same(convolved, halotile.convolve(IMAGE, 2 * MASK))


def test_a_sigma_of_another_radius_does_not_wait():
    x = to_torch(IMAGE)
    halotile.gaussian_blur(x, 1.0)
    with behind_a_long_kernel(seconds=6):  # ample for compiling a kernel
        blurred = halotile.gaussian_blur(x, 2.6)
    assert np.allclose(blurred.cpu(), halotile.gaussian_blur(IMAGE, 2.6), atol=1e-5)


@pytest.mark.parametrize(("side", "channels"), [(24, 64), (4, 1280)], ids=["whole K", "split K"])
def test_eight_threads_call_one_layer_each_on_its_own_stream(side, channels):
    layer = halotile.Conv2d(weight := sparse_weight(channels), **NHWC)
    inputs = [small_integers((1, side, side, channels), np.float16, seed) for seed in range(8)]

    def work(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = to_torch(x)
            return torch.stack([layer(x) for _ in range(50)]).cpu().numpy()

    with ThreadPoolExecutor(8) as pool:
        for x, results in zip(inputs, pool.map(work, inputs), strict=True):
            assert (results == convolved(x, weight)).all()


def test_a_split_product_on_two_streams_at_once():
    matrix = small_integers((4, 200_000))
    on_gpu, vectors = to_torch(matrix), [small_integers(200_000, seed=seed) for seed in (1, 2)]
    pairs = [(torch.cuda.Stream(), to_torch(each)) for each in vectors]
    torch.cuda.synchronize()
    results = []
    for stream, x in pairs * 50:
        with torch.cuda.stream(stream):
            results.append(halotile.matvec(on_gpu, x))
    torch.cuda.synchronize()
    assert all(same(y, matrix @ x) for y, x in zip(results, vectors * 50, strict=True))


def test_a_hundred_queued_calls_each_read_the_result_of_the_last():
    """Each call moves the data along by one cell or channel, so no stale read can pass."""
    weight = np.zeros((64, 64, 3, 3), np.float16)
    weight[:, :, 1, 1] = shift = np.roll(np.eye(64, dtype=np.float16), 1, axis=0)
    layer, matrix = halotile.Conv2d(weight, **NHWC), to_torch(shift)
    mask = np.zeros((3, 3))
    mask[1, 0] = 1
    steps = [
        layer,
        lambda x: halotile.correlate(x, mask, axes=(2, 3), boundary="wrap"),
        lambda x: halotile.conv2d(x, matrix[:, :, None, None], layout="NHWC"),
        lambda x: halotile.matvec(matrix, x),
    ]
    start = small_integers((2, 40, 40, 64), np.float16)
    for chain in (steps, *([step] for step in steps)):
        x = to_torch(start)
        for step in chain:
            step(x)
        with behind_a_long_kernel(0.2):
            for step in chain * (100 // len(chain)):
                x = step(x)
        assert same(x, np.roll(start, 100, axis=3))


def test_a_call_takes_its_place_in_the_streams_of_both_libraries():
    import cupy

    matrix, vector = small_integers((300, 400)), small_integers(400, seed=1)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        late, x = to_torch(matrix / 4).mul_(2), cupy.asarray(vector)
        halotile.matvec(late, x)
        with behind_a_long_kernel(0.2):
            late *= 2
            result = halotile.matvec(late, x)
        assert same(result, matrix @ vector)
