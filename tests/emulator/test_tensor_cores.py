from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.checks import small_integers

from halotile import emulator

TYPES = {
    "__half": np.float16,
    "__nv_bfloat16": bfloat16,
    "signed char": np.int8,
    "int": np.int32,
    "float": np.float32,
    "double": np.float64,
}


@pytest.fixture(params=["sm_80", "sm_120"])
def module(kernels, request):
    return kernels("tensor_cores.cu", request.param)


@pytest.mark.parametrize(
    ("given", "sums", "m", "n", "k"),
    [
        ("__half", "float", 16, 16, 16),
        ("__half", "__half", 16, 16, 16),
        ("__half", "float", 32, 8, 16),
        ("__half", "float", 8, 32, 16),
        ("__nv_bfloat16", "float", 16, 16, 16),
        ("__nv_bfloat16", "float", 8, 32, 16),
        ("signed char", "int", 16, 16, 16),
        ("double", "double", 8, 8, 4),
        ("float", "float", 16, 16, 8),
    ],
)
def test_wmma_in_each_shape_and_type(module, given, sums, m, n, k):
    a, b = small_integers((m, k), TYPES[given]), small_integers((n, k), TYPES[given], seed=1)
    c, transposed = small_integers((m, n), TYPES[sums], seed=2), np.zeros((n, m), TYPES[sums])
    expected = a.astype(float) @ b.astype(float).T + c
    held = "nvcuda::wmma::precision::tf32" if given == "float" else given
    name = f"wmma_tile<{given}, {sums}, {m}, {n}, {k}, {held}>"
    report = module.launch(name, 1, 32, [a, b, c, transposed])
    np.testing.assert_array_equal(c, expected)
    np.testing.assert_array_equal(transposed, expected.T)
    assert report.global_load_bytes == a.nbytes + b.nbytes + c.nbytes
    assert report.global_store_bytes == 2 * c.nbytes


def staged(module, threads=128, pitch=24, first=0):
    a, b = small_integers((16, 16), np.float16), small_integers((16, 16), np.float16, seed=1)
    c = np.zeros((2, 16, 16), np.float32)
    report = module.launch("wmma_staged", 1, threads, [a, b, c, pitch, first])
    np.testing.assert_array_equal(c, [2 * a.T @ b] * 2)
    return sum(n.shared_bank_conflicts for at, n in report.lines.items() if "load_" in at.text)


def test_padding_frees_wmma_loads_of_bank_conflicts(module):
    assert staged(module, pitch=24) == 0
    assert staged(module, pitch=64) == 2 * 2 * 4 * 7  # warps, operands, cores, extra passes


@pytest.mark.parametrize(
    ("change", "kind"),
    [({"pitch": 20}, "misaligned"), ({"first": 4}, "misaligned"), ({"threads": 80}, "barrier")],
)
def test_wmma_needs_alignment_and_whole_warps(module, change, kind):
    with pytest.raises(emulator.KernelFault, match="load_matrix_sync") as fault:
        staged(module, **change)
    assert fault.value.kind == kind


def test_mma_follows_the_manual(module):
    a, b = small_integers((16, 16), bfloat16), small_integers((8, 16), bfloat16, seed=1)
    c = np.zeros((16, 8), np.float32)
    report = module.launch("mma_by_the_manual", 1, 32, [a.view(np.uint32), b.view(np.uint32), c])
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float).T)
    assert report.count("mma.sync") == 1


@pytest.mark.parametrize(("pitch", "conflicts"), [(8, 0), (24, 0), (64, 2 * 2 * 7)])
def test_ldmatrix_hands_out_rows_or_columns(module, pitch, conflicts):
    out = np.zeros((4, 32), np.uint32)
    report = module.launch("load_cores", 1, 32, [out, pitch])
    cores = (np.arange(16)[:, None] * pitch + np.arange(8)).reshape(2, 8, 8)
    np.testing.assert_array_equal(out.view(np.uint16).reshape(4, 8, 8), [*cores, *cores.mT])
    assert report.shared_bank_conflicts == conflicts


@pytest.mark.parametrize("n", [2048, 1024, 1500, 7])
def test_cp_async_fills_with_zeros_and_reads_no_further(module, n):
    x, y = (np.arange(n) % 100 + 1).astype(np.int8), np.ones(2048, np.int8)
    report = module.launch("staged_copy<1, true>", 1, 64, [x, y, n])
    np.testing.assert_array_equal(y, np.pad(x, (0, 2048 - n)))
    assert report.global_load_bytes == n


@pytest.mark.parametrize(
    ("name", "reason"),
    [("staged_copy<2, true>", "still copying"), ("staged_copy<1, false>", "no barrier")],
)
def test_cp_async_needs_its_wait_and_then_a_barrier(module, name, reason):
    with pytest.raises(emulator.KernelFault, match=reason) as fault:
        module.launch(name, 1, 64, [np.ones(2048, np.int8), np.ones(2048, np.int8), 2048])
    assert fault.value.kind == "race"


def test_a_matmul_from_another_compiler_is_exact():
    """Triton chose every layout here, so it cannot share a misreading with our own kernels."""
    module = emulator.Module.from_file(Path(__file__).parent / "triton" / "matmul.ptx")
    m, n, k = 128, 192, 160
    a, b = small_integers((m, k), np.float16), small_integers((k, n), np.float16, seed=1)
    c = np.full((m, n), np.nan, np.float32)
    args = [a, b, c, n, k, None, None]
    report = module.launch("matmul", (m // 64, n // 64), 128, args, shared_bytes=16384)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert report.count("mma.sync") == m * n * k // 2048
    assert report.count("ldmatrix") > 0
    assert report.count("cp.async.cg") > 0
