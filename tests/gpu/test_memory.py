"""Where a call's memory comes from, and views that are not aligned."""

import gc

import numpy as np
import pytest
import torch
from support import gpu_calls
from support.checks import small_integers
from support.gpu_calls import NHWC
from support.real_gpu import convolved, same, to_torch

import halotile


def one_element_in(array):
    flat = to_torch(np.append(array.dtype.type(0), array.ravel(order="K")))
    return flat[1:].as_strided(array.shape, [stride // array.itemsize for stride in array.strides])


@pytest.mark.parametrize("name", gpu_calls.NAMES)
def test_every_array_may_start_one_element_into_its_buffer(name):
    call = gpu_calls.call_named(name)
    expected = call.expected(call.x)
    out = one_element_in(np.full_like(expected, np.nan))
    assert call.on(one_element_in)(one_element_in(call.x), out=out) is out
    assert same(out, expected)


def test_scratch_memory_is_pytorchs_and_so_is_the_error_when_it_runs_out():
    x = torch.ones(1, 512, 512, 64, dtype=torch.float16, device="cuda")
    layer = halotile.Conv2d(np.ones((8, 64, 3, 3), np.float16), algorithm="im2col", **NHWC)
    scratch = halotile.explain(layer, x).scratch_bytes
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    layer(x)
    assert torch.cuda.max_memory_allocated() - before >= scratch
    assert torch.cuda.memory_allocated() == before
    many = x.expand(2000, -1, -1, -1)  # whose column buffer would take 600 GB
    with pytest.raises(torch.cuda.OutOfMemoryError) as caught:
        layer(many)
    assert isinstance(caught.value, MemoryError)
    assert layer(x)[0, 1, 1, 0] == 9 * 64


def test_scratch_memory_is_cupys_and_so_is_the_error_when_it_runs_out():
    import cupy

    x, pool = cupy.ones((1, 256, 256, 64), "float16"), cupy.cuda.MemoryPool()
    layer = halotile.Conv2d(np.ones((8, 64, 3, 3), np.float16), algorithm="im2col", **NHWC)
    with cupy.cuda.using_allocator(pool.malloc):
        layer(x)
        assert pool.total_bytes() >= halotile.explain(layer, x).scratch_bytes
        pool.free_all_blocks()
        pool.set_limit(size=8 << 20)
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            layer(x)


def test_a_layer_that_is_deleted_while_its_kernel_is_queued_gives_its_result():
    x, weight = (
        small_integers((1, 9, 9, 64), np.float16),
        small_integers((64, 64, 3, 3), np.float16),
    )
    layer, on_gpu = halotile.Conv2d(weight, **NHWC), to_torch(x)
    layer(on_gpu)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        result = layer(on_gpu)
        del layer
        gc.collect()
        halotile.Conv2d(-weight, **NHWC)(on_gpu)  # which would be given the same memory
        assert same(result, convolved(x, weight))


def test_a_volume_of_more_than_two_to_the_31_elements_is_right_at_its_far_end():
    x = torch.zeros(1, 130, 512, 512, 64, dtype=torch.float16, device="cuda")
    x[:, -4:, -9:].random_(-2, 3)
    weight = small_integers((64, 64, 3, 3, 3), np.float16, 1)
    options = {"padding": 1, "layout": "NDHWC"}
    found = halotile.Conv3d(weight, **options)(x)
    assert x.numel() > 2**31
    assert not found[:, :-5].any()
    corner = x[:, -5:, -10:, -12:].cpu().numpy()
    expected = halotile.conv3d(corner, weight, algorithm="implicit_gemm", **options)
    assert same(found[:, -5:, -10:, -11:], expected[:, :, :, 1:])
