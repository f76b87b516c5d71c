from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import FLOATS, FORMS, assert_close, small_integers
from support.gpus import assert_launched, emulating, on_each_device, sector_use, total

import halotile
from halotile import Algorithm, emulator
from halotile._core.elements import cast, element_of
from halotile._ops.matvec import reference
from halotile._ops.matvec.api import describe_matvec

NAMES = ["shared", "ilp2", "shuffle", "warp_per_row"]
each_algorithm = pytest.mark.parametrize("name", NAMES)


def run(matrix, x, **options):
    with emulator.record() as reports:
        result = halotile.matvec(matrix, x, **options)
    assert_launched(describe_matvec(matrix, x, **options), reports)
    return result, reports


def exact(matrix, x, dtype):
    return cast(reference.matvec(matrix, x), element_of(dtype))


@on_each_device
@each_algorithm
@pytest.mark.parametrize(("dtype", "capability"), list(zip(FLOATS, (80, 120, 80, 75), strict=True)))
@settings(max_examples=8)
@given(data=st.data())
def test_any_shape_order_and_block_gives_the_exact_product(device, name, dtype, capability, data):
    def one(*choices):
        return data.draw(st.sampled_from(choices))

    rows, cols, batch = one(131, 1, 33, 257), one(77, 1, 7, 300, 1100), one((), (2,), (2, 1))
    block = one(64, 32, 96, 1024) if name in ("shuffle", "warp_per_row") else one(48, 7, 128, 1024)
    matrix = np.asarray(small_integers((rows, cols), dtype), order=one("C", "F"))
    x = small_integers((*batch, cols), dtype, seed=1)
    with emulating(capability):
        result, _ = run(matrix, x, algorithm=Algorithm(name, block=block), device=device)
    assert result.dtype == dtype
    assert np.array_equal(result, exact(matrix, x, dtype))


@on_each_device
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array_gives_the_result_of_a_copy(device, form):
    matrix, x = small_integers((37, 70)), small_integers((2, 70), seed=1)
    out = FORMS["strided" if form == "read-only" else form](np.zeros((2, 37), np.float32))
    assert halotile.matvec(FORMS[form](matrix), FORMS[form](x), device=device, out=out) is out
    assert np.array_equal(out, x @ matrix.T)


@on_each_device
def test_mixed_types_and_tensors_follow_the_common_rules(device):
    matrix, x = small_integers((5, 40), np.int8), small_integers(40, np.uint8, seed=1)
    result = halotile.matvec(matrix, x, device=device)
    assert result.dtype == np.float32
    assert np.array_equal(result, reference.matvec(matrix, x))
    halves = torch.from_numpy(matrix).bfloat16()
    result = halotile.matvec(halves, halves[0], device=device)
    assert torch.equal(result, (halves.float() @ halves[0].float()).bfloat16())


@on_each_device
@each_algorithm
def test_no_product_or_sum_is_rounded_to_16_bits(device, name):
    options = {"algorithm": name, "device": device}
    matrix, x = np.float16([[300, 300]]), np.float16([300, -299])
    assert halotile.matvec(matrix, x, **options) == 300
    ones = np.ones((1, 4096), np.float16)
    assert halotile.matvec(ones, ones[0], **options) == 4096


@on_each_device
@each_algorithm
def test_nan_and_inf_reach_their_own_rows_even_under_a_zero(device, name):
    matrix, x = np.ones((40, 35), np.float32), np.ones(35, np.float32)
    matrix[3, 34], matrix[39, 0], matrix[7, 5], x[5] = np.nan, np.inf, np.inf, 0
    result = halotile.matvec(matrix, x, algorithm=name, device=device)
    assert np.array_equal(result, reference.matvec(matrix, x), equal_nan=True)


@on_each_device
@pytest.mark.parametrize("block", [1, 32])
def test_ilp2_computes_the_last_of_two_blocks_and_one_rows(device, block):
    matrix, x = small_integers((2 * block + 1, 9)), small_integers(9, seed=1)
    result, _ = run(matrix, x, algorithm=Algorithm("ilp2", block=block), device=device)
    assert np.array_equal(result, matrix @ x)


@on_each_device
def test_empty_products(device):
    assert not halotile.matvec(np.ones((3, 0)), np.ones(0), device=device, out=np.ones(3)).any()
    assert halotile.matvec(np.ones((0, 3)), np.ones(3), device=device).shape == (0,)
    assert halotile.matvec(np.ones((2, 3)), np.ones((0, 3)), device=device).shape == (0, 2)


@on_each_device
@pytest.mark.parametrize("name", ["auto", "shared"])
def test_four_million_equal_terms_are_split_and_stay_accurate(device, name):
    matrix, x = np.full((1, 4_000_000), 0.1, np.float32), np.ones(4_000_000, np.float32)
    options = {"algorithm": Algorithm(name, block=32) if name != "auto" else name, "device": device}
    assert describe_matvec(matrix, x, **options).schedule.launches[0].grid[1] > 100
    assert_close(halotile.matvec(matrix, x, **options), reference.matvec(matrix, x), 1e-5)


@on_each_device
def test_eight_threads_call_at_once(device):
    matrix, x = small_integers((99, 300)), small_integers(300, seed=1)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: halotile.matvec(matrix, n * x, device=device), range(16)))
    assert np.array_equal(results, np.outer(range(16), matrix @ x))


@pytest.mark.parametrize(
    "algorithm", [Algorithm("warp_per_row"), Algorithm("stream_rows", split=(5, 1))], ids=repr
)
def test_a_wide_matrix_uses_no_atomic_whose_order_could_vary(algorithm):
    matrix = np.random.default_rng(0).normal(size=(3, 9000)).astype(np.float32)
    result, reports = run(matrix, matrix[0], algorithm=algorithm, device="emulator")
    assert [report.kernel for report in reports] == [f"matvec_{algorithm.name}", "add_parts"]
    assert total(reports, "atomic_requests") == 0
    assert_close(result, reference.matvec(matrix, matrix[0]))


@on_each_device
def test_more_vectors_than_a_grid_is_deep(device):
    matrix, x = small_integers((1, 2)), small_integers((65537, 2), seed=1)
    result, _ = run(matrix, x, algorithm=Algorithm("shared", block=1), device=device)
    assert np.array_equal(result, x @ matrix.T)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(256, 512), (304, 1008), (64, 5000), (2048, 64)])
def test_auto_uses_nine_tenths_of_the_sectors_that_it_loads(order, dtype, shape):
    """On aligned lines. An odd one's loads share sectors through L1, which is not emulated."""
    matrix = np.ones(shape, dtype, order)
    assert sector_use(run(matrix, np.ones(shape[1], dtype), device="emulator")[1]) >= 0.9


@pytest.mark.parametrize(("name", "order"), [("warp_per_row", "C"), ("shared", "F")])
def test_a_textbook_kernel_is_given_a_host_matrix_with_aligned_lines(name, order):
    matrix, x = np.ones((301, 1001), np.float32, order), np.ones(1001, np.float32)
    assert sector_use(run(matrix, x, algorithm=name, device="emulator")[1]) >= 0.9


def test_a_thread_per_row_coalesces_only_on_a_column_major_matrix():
    for order, sectors in (("C", 32), ("F", 4)):
        matrix = np.ones((128, 128), np.float32, order)
        (report,) = run(matrix, matrix[0], algorithm="shared", device="emulator")[1]
        assert report.global_load_sectors == 4 * 128 * sectors + 4 * 4  # the matrix, and x


@pytest.mark.parametrize(
    ("algorithm", "rule"),
    [
        (Algorithm("shared", block=2048), "limit is 1024 threads"),
        (Algorithm("shared", block=0), "at least 1"),
        (Algorithm("ilp2", block=(16, 16)), "one dimension"),
        (Algorithm("shuffle", block=48), "whole warps"),
        ("by_rows", "must be one of"),
    ],
)
def test_an_impossible_request_names_its_rule(algorithm, rule):
    with pytest.raises(ValueError, match=rule):
        describe_matvec(np.ones((4, 4)), np.ones(4), algorithm=algorithm, device="cuda")
