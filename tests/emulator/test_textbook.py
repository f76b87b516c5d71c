"""The known faults of textbook convolution and matrix-vector kernels are caught or counted."""

import numpy as np
import pytest
from support.checks import small_integers

from halotile import emulator


@pytest.fixture
def module(kernels):
    return kernels("textbook.cu")


def matvec(module, form, matrix, blocks):
    x, y = small_integers(matrix.shape[1], seed=1), np.full(len(matrix), np.nan, np.float32)
    steps = [stride // 4 for stride in matrix.strides]
    report = module.launch(f"matvec<{form}>", blocks, 64, [matrix, x, y, *matrix.shape, *steps])
    return report, y == matrix @ x


def test_whole_fragments_run_past_49_pixels(module):
    with pytest.raises(emulator.KernelFault, match=r"out-of-bounds.*offset 3136 of out"):
        module.launch("store_whole_fragments", (4, 1), 32, [np.zeros((49, 16), np.float32), 16])


def test_whole_fragments_overwrite_their_neighbours_with_24_channels(module):
    out = np.zeros((17, 24), np.float32)  # with room to spare, so that only the overlap is wrong
    with pytest.raises(emulator.KernelFault, match="race"):
        module.launch("store_whole_fragments", (1, 2), 32, [out, 24])


def test_ordering_k_by_channel_scatters_the_loads(module):
    image, columns = np.zeros((8, 8, 64), np.float32), np.zeros(576, np.float32)
    good, bad = (
        module.launch("gather_columns", 18, 32, [image, columns, b]) for b in (True, False)
    )
    assert good.global_load_sectors == 18 * 4
    # Each request has all 9 taps. Channels enter a new sector at every 72nd k, which costs a second
    # sector for each tap that the request holds on both sides of that point.
    crossings = [min(9, k % 32, -k % 32) for k in range(72, 576, 72)]
    assert bad.global_load_sectors == 18 * 9 + sum(crossings)


def test_padding_x_does_not_excuse_reading_past_the_matrix(module):
    assert matvec(module, "1, true, true", small_integers((50, 70)), 1)[1].all()
    with pytest.raises(emulator.KernelFault, match=r"out-of-bounds.*of matrix"):
        matvec(module, "1, false, true", small_integers((50, 70)), 1)


def test_a_grid_sized_from_half_the_rows_drops_the_last(module):
    rows = 2 * 64 + 1
    report, is_right = matvec(
        module, "2, true, true", small_integers((rows, 8)), -(-(rows // 2) // 64)
    )
    assert report.global_store_bytes == 4 * (rows - 1)
    assert is_right.tolist() == [True] * (rows - 1) + [False]


@pytest.mark.parametrize(("order", "sectors"), [("C", 32), ("F", 4)])
def test_a_thread_per_row_coalesces_only_by_columns(module, order, sectors):
    matrix = np.asarray(small_integers((64, 64)), order=order)
    report, is_right = matvec(module, "1, true, true", matrix, 1)
    assert is_right.all()
    (line,) = [counters for line, counters in report.lines.items() if "+= matrix" in line.text]
    assert (line.global_load_requests, line.global_load_sectors) == (128, 128 * sectors)


def test_a_missing_barrier_is_found_although_the_numbers_would_be_right(module):
    with pytest.raises(emulator.KernelFault, match=r"race.*shared tile.* read "):
        matvec(module, "1, true, false", small_integers((64, 128)), 1)


def test_a_full_size_product(module):
    assert matvec(module, "1, true, true", small_integers((1024, 1024)), 16)[1].all()
