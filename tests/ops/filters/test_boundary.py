import numpy as np
import pytest

from halotile._ops.filters.boundary import OUTSIDE, Span, padded_window

PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}


@pytest.mark.parametrize("boundary", PAD_MODES)
@pytest.mark.parametrize("size", [1, 2, 5])
def test_positions_read_the_cells_that_numpy_pads_with(boundary, size):
    span = Span(size, 18, 11, 6, boundary)
    expected = np.pad(np.arange(size), (11, 6), PAD_MODES[boundary]).tolist()
    assert span.cells(0, span.padded).tolist() == expected
    assert span.ghosts().tolist() == expected[:11] + expected[-6:]


def test_the_ghosts_of_a_huge_axis_take_no_memory():
    assert Span(2**40, 3, 1, 1, "wrap").ghosts().tolist() == [2**40 - 1, 0]
    assert Span(2**40, 3, 1, 1, "constant").ghosts().tolist() == [OUTSIDE, OUTSIDE]


def test_a_window_is_a_part_of_the_padded_array():
    x = np.arange(24.0).reshape(4, 2, 3)
    spans = {0: Span(4, 4, 2, 1, "wrap"), 2: Span(3, 3, 1, 1, "constant")}
    padded = np.pad(x, [(2, 1), (0, 0), (0, 0)], "wrap")
    padded = np.pad(padded, [(0, 0), (0, 0), (1, 1)], constant_values=-7)
    for window in [np.s_[:, :, :], np.s_[3:5, 1:, 1:4], np.s_[:3, :1, 2:]]:
        np.testing.assert_array_equal(padded_window(x, spans, window, -7), padded[window])
