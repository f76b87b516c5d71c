import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.checks import small_integers
from support.chunked import chunks_of, computed, with_unknown_sizes

import halotile
import halotile.dask


@given(st.data())
def test_any_chunks_give_the_result_in_memory(data):
    rows, cols = data.draw(st.integers(0, 9)), data.draw(st.integers(0, 9))
    batch = data.draw(st.sampled_from([(), (0,), (2,), (2, 1)]))
    matrix, x = small_integers((rows, cols)), small_integers((*batch, cols), seed=1)
    operands = [
        da.from_array(each, data.draw(chunks_of(each.shape))) if data.draw(st.booleans()) else each
        for each in (matrix, x)
    ]
    result = computed(halotile.dask.matvec(*operands))
    np.testing.assert_array_equal(result, x @ matrix.T, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_partial_sums_of_16_bit_floats_are_not_rounded(dtype):
    # Each chunk's sum needs more than 16 bits, and the first overflows float16.
    matrix = np.array([[256, 1, 256, 1]], dtype)
    x = np.array([512, 3, -512, 4], dtype)
    result = computed(halotile.dask.matvec(da.from_array(matrix, (1, 2)), x))
    assert (result.dtype, result.tolist()) == (dtype, [7])


def test_a_tree_of_sums_adds_every_chunk_of_columns():
    matrix, x = small_integers((4, 150)), small_integers(150, seed=1)
    result = halotile.dask.matvec(da.from_array(matrix, (3, 2)), da.from_array(x, 64))
    assert result.chunks == ((3, 1),)
    np.testing.assert_array_equal(computed(result), matrix @ x)


@pytest.mark.parametrize(
    ("matrix", "x"),
    [
        (np.ones((2, 4)), np.ones(4, np.float32)),
        (np.ones((2, 4)).tolist(), np.ones(4, np.float32)),
        (np.ones((2, 4), np.float16), np.ones(4, ml_dtypes.bfloat16)),
        (np.ones((2, 4), np.float32), np.ones(4, np.int32)),
    ],
)
def test_the_result_has_the_type_that_it_has_in_memory(matrix, x):
    result = computed(halotile.dask.matvec(matrix, da.from_array(x, 2)))
    np.testing.assert_array_equal(result, halotile.matvec(matrix, x), strict=True)


def test_the_rows_and_the_batch_may_be_of_unknown_size():
    matrix, x = small_integers((7, 6)), small_integers((3, 6), seed=1)
    lazy = (with_unknown_sizes(da.from_array(a, n), 0) for a, n in ((matrix, 4), (x, 2)))
    np.testing.assert_array_equal(computed(halotile.dask.matvec(*lazy)), x @ matrix.T)


def test_one_array_may_be_both_operands():
    matrix = small_integers((6, 6))
    lazy = da.from_array(matrix, (4, 2))
    np.testing.assert_array_equal(computed(halotile.dask.matvec(lazy, lazy)), matrix @ matrix.T)


@pytest.mark.filterwarnings("error")
def test_infinities_in_different_chunks_give_nan_in_their_row_alone():
    matrix = np.array([[np.inf, 0, -np.inf, 0], [1, 1, 1, 1]], np.float32)
    result = halotile.dask.matvec(da.from_array(matrix, 2), np.ones(4, np.float32))
    np.testing.assert_array_equal(computed(result), [np.nan, 4])
