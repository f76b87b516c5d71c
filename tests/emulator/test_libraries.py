"""Kernels that lean on PyTorch's headers, other libraries' types, or a cooperative launch."""

import numpy as np
import pytest

from halotile import emulator

EXTENSION = """
#include <torch/extension.h>
template <typename scalar_t> __global__ void row_sums(
    const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> a,
    at::PackedTensorAccessor64<scalar_t, 1> sums) {
    for (int j = 0; j < a.size(1); ++j) sums[threadIdx.x] += a[threadIdx.x][j];
}
torch::Tensor forward(torch::Tensor a) { return a.sum(1); }
"""


def test_an_array_fills_a_packed_accessor():
    module, a = emulator.Module.from_cuda(EXTENSION), np.arange(24, dtype=np.float32).reshape(4, 6)
    for view in a, a.T, a[:, ::2]:
        sums = np.zeros(len(view), np.float32)
        module.launch("row_sums<float>", 1, len(view), [view, sums])
        np.testing.assert_array_equal(sums, view.sum(axis=1))
    with pytest.raises(ValueError, match="2 dimensions, not of 1"):
        module.launch("row_sums<float>", 1, 1, [sums, sums])
    with pytest.raises(ValueError, match="float32, not of float64"):
        module.launch("row_sums<float>", 1, 1, [a.astype(float), sums])


def test_old_shuffles_platform_tests_and_types_of_libraries_load(tmp_path):
    (tmp_path / "vector").write_bytes(b"\0a program that was compiled here")
    (tmp_path / "old.cu").write_text("""
        #include <cuda.h>
        #include <cufft.h>
        #include <vector>
        #if !defined(__linux__) && !defined(_WIN32)
        #error Unsupported system
        #endif
        __global__ void other(CUtexObject texture, const __grid_constant__ CUtensorMap map) {}
        __global__ void k(cufftComplex* x) {
            x[threadIdx.x].y = __shfl_xor(cuCrealf(x[threadIdx.x]), 1) + __popc(__ballot(1));
        }""")
    x = np.complex64([1, 2, 3, 4])
    emulator.Module.from_file(tmp_path / "old.cu").launch("k", 1, 4, [x])
    assert x.imag.tolist() == [6, 5, 8, 7]


GRID = """
#include <cooperative_groups.h>
__global__ void reverse(int* x, int syncs) {
    auto grid = cooperative_groups::this_grid();
    const int value = x[grid.size() - 1 - grid.thread_rank()];
    if (syncs) grid.sync();
    x[grid.thread_rank()] = value;
}
__device__ int* kept;
__global__ void make() { kept = new int(7); }
__global__ void take(int* x) { *x = *kept; delete kept; }
"""


@pytest.fixture(scope="module")
def module():
    return emulator.Module.from_cuda(GRID)


def test_a_whole_grid_synchronises(module):
    x = np.arange(40 * 1024, dtype=np.int32)
    assert module.launch("reverse", 40, 1024, [x, 1]).warnings == []
    np.testing.assert_array_equal(x[::-1], np.arange(len(x)))
    with pytest.raises(emulator.KernelFault, match=r"^race"):
        module.launch("reverse", 40, 1024, [x, 0])
    with pytest.raises(ValueError, match="cooperative launch"):
        module.launch("reverse", 300, 1024, [x, 1])


def test_what_a_kernel_allocates_lasts_until_it_is_freed(module):
    x = np.zeros(1, np.int32)
    module.launch("make", 1, 1)
    module.launch("take", 1, 1, [x])
    assert x[0] == 7
    with pytest.raises(emulator.KernelFault, match=r"^out-of-bounds"):
        module.launch("take", 1, 1, [x])
