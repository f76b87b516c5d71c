"""Ordinary kernels give the right numbers and no alarm. Counters are worked out in the comments."""

import numpy as np
import pytest
from support.checks import assert_close, small_integers


@pytest.fixture(params=["sm_75", "sm_120"])
def module(kernels, request):
    return kernels("everyday.cu", request.param)


def loads(report):
    return report.global_load_requests, report.global_load_sectors, report.global_load_bytes


def stores(report):
    return report.global_store_requests, report.global_store_sectors, report.global_store_bytes


def test_a_ragged_tail_counts_only_its_own_lanes(module):
    x, y = small_integers(100), np.ones(100, np.float32)
    report = module.launch("saxpy", (2,), (96,), [2.0, x, y, 100])
    np.testing.assert_array_equal(y, 2 * x + 1)
    assert stores(report) == (4, 13, 400)  # three whole warps of 4 sectors, and 4 floats in one
    assert loads(report) == (8, 26, 800)


def test_a_launch_of_several_batches_covers_every_block(module):
    x, y = small_integers(100_001), np.zeros(100_001, np.float32)
    report = module.launch("saxpy", 391, 256, [1.0, x, y, len(x)])
    np.testing.assert_array_equal(y, x)
    assert stores(report) == (3126, 12501, 400_004)


def test_reduction(module):
    x, sums = small_integers(1024), np.zeros(4, np.float32)
    report = module.launch("reduce", 4, 256, [x, sums, 1024], shared_bytes=1024)
    np.testing.assert_array_equal(sums, x.reshape(4, -1).sum(axis=1))
    assert (loads(report), stores(report)) == ((32, 128, 4096), (4, 4, 16))
    # A block: 8 warps store; 4 + 2 + 6 × 1 warps make two loads and a store; one last load.
    assert (report.shared_requests, report.shared_bank_conflicts) == (4 * (8 + 12 * 3 + 1), 0)


def test_interleaved_reduction_conflicts(module):
    x, sums = small_integers(128), np.zeros(2, np.float32)
    report = module.launch("reduce_interleaved", 2, 64, [x, sums])
    np.testing.assert_array_equal(sums, x.reshape(2, -1).sum(axis=1))
    # Steps 1 to 16 touch both halves of the 64 words: 1 extra pass for each of 3 accesses.
    # For sm_75 the assembler merges the two loads of step 1 into one, which has no conflict.
    is_merged = module._programs[0].unit.target == "sm_75"
    assert report.shared_bank_conflicts == 2 * (5 * 3 - 2 * is_merged)


def test_reduction_through_volatile_memory(module):
    x, sums = small_integers(128), np.zeros(2, np.float32)
    module.launch("reduce_volatile", 2, 64, [x, sums])
    np.testing.assert_array_equal(sums, x.reshape(2, -1).sum(axis=1))


@pytest.mark.parametrize("blocks", [5, 600])
def test_a_fence_and_a_counter_order_blocks(module, blocks):
    x, sums = small_integers(blocks * 64, np.int32), np.zeros(blocks, np.int32)
    module.launch("reduce_in_one_pass", blocks, 64, [x, sums])
    assert sums[0] == x.sum()


def test_scan(module):
    x = small_integers((3, 128), np.int32)
    expected = x.cumsum(axis=1)
    report = module.launch("scan", 3, 128, [x])
    np.testing.assert_array_equal(x, expected)
    assert loads(report) == stores(report) == (12, 48, 1536)
    assert report.shared_bank_conflicts == 0


@pytest.mark.parametrize(("pad", "conflicts"), [(0, 128 * 31), (1, 0)])
def test_transpose_through_shared_memory(module, pad, conflicts):
    x, y = small_integers((64, 64)), np.zeros((64, 64), np.float32)
    report = module.launch(f"transpose<{pad}>", (2, 2), (32, 8), [x, y, 64])
    np.testing.assert_array_equal(y, x.T)
    assert loads(report) == stores(report) == (128, 512, 16384)
    assert report.shared_bank_conflicts == conflicts  # a column lies in one bank: 32 passes


def test_counters_belong_to_their_lines(module):
    x, y = small_integers((64, 64)), np.zeros((64, 64), np.float32)
    report = module.launch("transpose_directly", (2, 8), (32, 8), [x, y, 64])
    assert (loads(report), stores(report)) == ((128, 512, 16384), (128, 4096, 16384))
    (line,) = [line for line, counters in report.lines.items() if counters.global_store_requests]
    assert (line.file, line.text) == ("everyday.cu", "out[x * n + y] = in[y * n + x];")
    assert sum(each.instructions for each in report.lines.values()) == report.instructions
    assert sum(report.opcodes.values()) == report.instructions
    assert report.count("st.global") == report.count("ret") == 128


def test_histogram(module):
    x = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
    bins = np.zeros(256, np.uint32)
    report = module.launch("histogram", 4, 128, [x, bins, 4096])
    np.testing.assert_array_equal(bins, np.bincount(x, minlength=256))
    assert (loads(report), stores(report)) == ((128, 128, 4096), (0, 0, 0))
    assert report.atomic_requests == 128 + 4 * 8


def test_softmax(module):
    x = np.random.default_rng(0).normal(0, 5, (3, 320)).astype(np.float32)
    y = np.zeros_like(x)
    report = module.launch("softmax", 3, 128, [x, y, 320])
    weights = np.exp(x.astype(np.float64))
    assert_close(y, weights / weights.sum(axis=1, keepdims=True), 1e-6)
    assert (loads(report), stores(report)) == ((90, 360, 11520), (30, 120, 3840))


@pytest.mark.parametrize("n", [32, 37])
def test_tiled_matmul(module, n):
    a, b, c = small_integers((n, n)), small_integers((n, n), seed=1), np.zeros((n, n), np.float32)
    report = module.launch("matmul", (-(-n // 16),) * 2, (16, 16), [a, b, c, n])
    np.testing.assert_array_equal(c, a @ b)
    if n == 32:  # 32 warps, 2 tiles, 2 operands; a warp reads two rows of 64 bytes
        assert (loads(report), stores(report)) == ((128, 512, 16384), (32, 128, 4096))
        assert report.shared_bank_conflicts == 0


@pytest.mark.parametrize("n", [1, 45, 64])
def test_threads_may_exit_before_a_barrier(module, n):
    x = np.arange(n, dtype=np.int32)
    module.launch("reverse", 1, 100, [x, n])
    np.testing.assert_array_equal(x, np.arange(n)[::-1])


def test_exiting_threads_may_store_on_their_way_out(module):
    x = np.arange(64, dtype=np.int32)
    module.launch("reverse_and_clear", 1, 64, [x, 45])
    assert x.tolist() == [*range(44, -1, -1), *[0] * 19]
    module.launch("leave_in_turn", 1, 64, [x])
    assert x.tolist() == [*range(-44, 1), *[0] * 19]


def test_barriers_order_global_memory(module):
    x = np.random.default_rng(0).integers(0, 99, (3, 64), np.int32)
    expected = np.sort(x)
    module.launch("sort_in_place", 3, 64, [x])
    np.testing.assert_array_equal(x, expected)


def test_many_threads_may_store_one_value(module):
    found = np.zeros(1, np.int32)
    module.launch("any_negative", 200, 256, [small_integers(51200), found])
    assert found[0] == 1


def test_a_spin_lock_lets_every_thread_through(module):
    count = np.zeros(1, np.int32)
    module.launch("count_under_lock", 3, 40, [np.zeros(1, np.int32), count])
    assert count[0] == 120


def test_a_compare_and_swap_loop(module):
    x, top = np.random.default_rng(0).random(5120, np.float32), np.zeros(1, np.float32)
    module.launch("largest", 40, 128, [x, top])
    assert top[0] == x.max()


def test_blocks_may_wait_for_earlier_ones(module):
    totals = np.zeros(20, np.int32)
    module.launch("chain", 20, 1, [np.zeros(20, np.int32), totals])
    np.testing.assert_array_equal(totals, np.arange(20).cumsum())


def test_neighbouring_bytes_do_not_race(module):
    x = np.arange(64, dtype=np.int8)
    module.launch("neighbours_bytes", 1, 64, [x])
    np.testing.assert_array_equal(x, np.arange(64) ^ 1)


@pytest.mark.parametrize(
    ("stride", "first", "expected"),
    [
        (1, 0, (1, 4, 128)),
        (1, 1, (1, 5, 128)),
        (0, 0, (1, 1, 4)),
        (2, 0, (1, 8, 128)),
        (-1, 31, (1, 4, 128)),
        (9, 0, (1, 32, 128)),
    ],
)
def test_sectors_follow_the_addresses(module, stride, first, expected):
    x, y = np.zeros(301, np.float32)[1:], np.zeros(32, np.float32)  # the view is aligned anew
    assert loads(module.launch("gather", 1, 32, [x, y, stride, first])) == expected


@pytest.mark.parametrize(
    ("kind", "size", "conflicts"),
    [
        ("float", 4, {0: 0, 1: 0, 2: 1, 3: 0, 8: 7, 32: 31}),
        ("char", 1, {1: 0, 4: 0, 8: 1}),
        ("double", 8, {1: 0, 2: 2, 16: 30}),  # two halves of a warp, each with its own passes
        ("float4", 16, {1: 0, 2: 4, 8: 28}),  # four quarters
    ],
)
def test_bank_conflicts_follow_the_stride(kernels, kind, size, conflicts):
    module, y = kernels("everyday.cu", "sm_75"), np.zeros(32 * size, np.uint8)
    reports = {n: module.launch(f"shared_stride<{kind}>", 1, 32, [y, n]) for n in conflicts}
    assert {n: report.shared_bank_conflicts for n, report in reports.items()} == conflicts


def test_a_warp_meets_again_after_uneven_loops(module):
    y = np.zeros(32, np.int32)
    report = module.launch("uneven_work", 1, 32, [np.arange(1, 33, dtype=np.int32), y])
    assert (y == -1).all()
    assert report.global_store_requests == 1
