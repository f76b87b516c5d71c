"""Launches and arguments: what is taken, and what is refused before anything runs."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.checks import FORMS

from halotile import emulator
from halotile.emulator._arguments import Pointer

SOURCE = """
extern "C" __global__ void scale(float* y, const float* x, float factor, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x ? factor * x[threadIdx.x] : -1;
}
struct Pair { char small; double large; };
__global__ void scalars(double* out, bool a, uint8_t b, long long c, double d, half e, Pair f) {
    double all[] = {double(a), double(b), double(c), d, double(e), f.small + f.large};
    out[threadIdx.x] = all[threadIdx.x];
}
__global__ void rows(int** table) { table[threadIdx.x][0] = threadIdx.x + 1; }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void hungry(volatile float* x) {
    float held[100];
#pragma unroll
    for (int i = 0; i < 100; ++i) held[i] = x[i];
#pragma unroll
    for (int i = 0; i < 100; ++i) x[i] = held[99 - i];
}
__global__ void twice(int*) {}
__global__ void twice(float*) {}
template <int N> __global__ void tile(int* x) { *x = N; }
"""
X = np.arange(8, dtype=np.float32)


@pytest.fixture(scope="module")
def module():
    return emulator.Module.from_cuda(SOURCE, arch="sm_86")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"block": (1025,)}, "block.x must be at most 1,024"),
        ({"block": (64, 32)}, "2,048"),
        ({"block": (1, 1, 65)}, "block.z"),
        ({"block": ()}, "one to three"),
        ({"grid": (0,)}, "grid.x must be at least 1"),
        ({"grid": (1, 65536)}, "grid.y"),
        ({"grid": (2**31 - 1, 65535)}, "the emulator allows"),
        ({"shared_bytes": -1}, "shared_bytes"),
        ({"shared_bytes": 99 * 1024 + 1}, "sm_86 allows at most 101,376"),
        ({"max_steps": 0}, "max_steps"),
        ({"kernel": "bounded", "block": 65, "args": []}, "__launch_bounds__"),
        ({"kernel": "hungry", "block": 1024, "args": [X]}, "registers"),
        ({"kernel": "scael"}, "no kernel named 'scael'.*scale"),
        ({"kernel": "twice"}, r"_Z5twicePi \(int\*\)"),
        ({"kernel": "tile"}, "template"),
        ({"kernel": "tile<float>"}, "does not compile"),
        ({"kernel": "tile<1>; int x"}, "no kernel named"),
    ],
)
def test_impossible_launches_are_refused(module, change, message):
    y = np.zeros(8, np.float32)
    launch = {"kernel": "scale", "grid": 1, "block": 8, "args": [y, X, 2.0, 8]}
    with pytest.raises(ValueError, match=message):
        module.launch(**launch | change)
    assert not y.any()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([X, 2.0], r"scale\(float\* y, const float\* x, float factor, int n\) takes 4"),
        ([X.astype(float), 2.0, 8], "array of float32, not of float64"),
        ([X.astype("i4"), 2.0, 8], "array of float32, not of int32"),
        ([8, 2.0, 8], "an array or None"),
        ([np.int32(8), 2.0, 8], "an array or None"),
        ([X, np.float64(2), 8], "float32, not float64"),
        ([X, np.int32(2), 8], "float32, not int32"),
        ([X, 2.0, np.int64(8)], "int32, not int64"),
        ([X, 2.0, 8.5], "an integer"),
        ([X, 2.0, 2**31], "between"),
        ([X, 2.0, X], "a number, not an array"),
        ([X, None, 8], "not None"),
    ],
)
def test_arguments_must_fit_the_signature(module, args, message):
    with pytest.raises(ValueError, match=message):
        module.launch("scale", 1, 8, [np.zeros(8, np.float32), *args])


@pytest.mark.parametrize("value", [[1.0] * 8, "x", np.ma.masked_all(8, "f4")])
def test_what_is_not_an_array_is_refused(module, value):
    with pytest.raises(TypeError, match="x"):
        module.launch("scale", 1, 8, [X.copy(), value, 2.0, 8])


@pytest.mark.parametrize("form", FORMS)
def test_arrays_in_any_form_are_updated_in_place(module, form):
    y = FORMS[form](np.zeros(8, np.float32))
    if form == "read-only":
        with pytest.raises(emulator.KernelFault, match="read-only"):
            module.launch("scale", 1, 8, [y, X, 2, 8])
        y = y.copy()
    module.launch("scale", 1, 8, [y, FORMS[form](X), 2, 8])
    np.testing.assert_array_equal(y, 2 * X)


def test_null_and_inner_pointers(module):
    y = np.zeros(8, np.float32)
    module.launch("scale", 1, 8, [y, None, 2, 8])
    module.launch("scale", 1, 8, [Pointer(y, 16), X[5:], 2, 3])
    assert y.tolist() == [-1, -1, -1, -1, 10, 12, 14, -1]
    with pytest.raises(emulator.KernelFault, match="out-of-bounds"):
        module.launch("scale", 1, 8, [y, X[:0], 2, 1])


def test_scalars_take_their_parameters_types(module):
    class Pair(ctypes.Structure):
        _fields_ = (("small", ctypes.c_int8), ("large", ctypes.c_double))

    record = np.array((1, 0.5), np.dtype("i1, f8", align=True))
    for pair in (Pair(1, 0.5), record, record[()], record.tobytes()):
        out = np.zeros(6)
        module.launch("scalars", 1, 6, [out, True, 255, -(2**40), 0.1, 0.25, pair])
        assert out.tolist() == [1, 255, -(2**40), 0.1, 0.25, 1.5]
    with pytest.raises(ValueError, match="16 bytes, not 9"):
        module.launch("scalars", 1, 6, [out, 1, 1, 1, 1, 1, np.zeros((), "i1, f8")])


def test_an_array_of_arrays_is_a_table_of_pointers(module):
    table = np.array([np.zeros(1, np.int32), np.zeros(2, np.int32)], object)
    module.launch("rows", 1, 2, [table])
    assert [row[0] for row in table] == [1, 2]


def test_record_collects_the_launches_of_its_own_thread(module):
    def launch(n):
        return module.launch("scale", 1, (8, 1), [np.zeros(8, np.float32), X, 2.0, n], 64)

    with emulator.record() as outer, ThreadPoolExecutor(4) as pool:
        first = launch(1)
        assert [r.global_store_bytes for r in pool.map(launch, range(9))] == [*range(0, 36, 4)]
        with emulator.record() as inner:
            second = launch(2)
    launch(3)
    assert (outer, inner) == ([first, second], [second])
    facts = first.kernel, first.grid, first.block, first.shared_bytes, first.spill_bytes
    assert facts == ("scale", (1, 1, 1), (8, 1, 1), 64, 0)
