"""Memory with lasting addresses, and launches that take packed parameters."""

import struct

import numpy as np
import pytest

from halotile.emulator import KernelFault, Module, _packed, record
from halotile.emulator._heap import Heap

SOURCE = """
struct Params { const float *x; float *out; int n; };
__global__ void twice(const __grid_constant__ Params params) {
    if (threadIdx.x < params.n) params.out[threadIdx.x] = 2 * params.x[threadIdx.x];
}
"""


@pytest.fixture(scope="module")
def twice():
    module = Module.from_cuda(SOURCE)

    def launch(heap, x, out, n):
        return _packed.launch(module, "twice", 1, 32, struct.pack("QQi4x", x, out, n), heap)

    return launch


def test_kernels_work_in_place_at_any_offset(twice):
    heap, x, out = Heap(), np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    source, target = heap.add(x.view(np.uint8), "x"), heap.add(out.view(np.uint8), "out")
    with record() as reports:
        twice(heap, source + 8, target, 6)
    assert out.tolist() == [4, 6, 8, 10, 12, 14, 0, 0]
    assert heap.bytes_at(target + 4, 4).view(np.float32) == 6
    assert source % 256 == target % 256 == 0
    assert [each.kernel for each in reports] == ["twice"]


def test_overruns_freed_memory_and_read_only_memory_are_faults(twice):
    heap = Heap()
    x, out = heap.add(np.frombuffer(bytes(32), np.uint8), "x"), heap.add(np.zeros(32, "u1"), "out")
    with pytest.raises(KernelFault, match=r"offset 32 of x \(32 bytes\)"):
        twice(heap, x, out, 9)
    with pytest.raises(KernelFault, match="read-only"):
        twice(heap, out, x, 8)
    with pytest.raises(ValueError, match="leave out"):
        heap.bytes_at(out + 30, 4)
    heap.remove(out)
    assert heap.add(np.zeros(32, np.uint8), "next") != out
    with pytest.raises(KernelFault, match="outside all arrays"):
        twice(heap, x, out, 8)
    with pytest.raises(ValueError, match="no allocation"):
        heap.remove(out)
