"""Types, shapes, `out`, errors and plans."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from support.checks import FORMS, small_integers

import halotile
from halotile._core.threads import using_threads
from halotile._ops.matvec.algorithms import OPERATION
from halotile._ops.matvec.api import describe_matvec

MATRIX, X = small_integers((99, 131)), small_integers(131, seed=1)


@pytest.mark.parametrize(
    ("matrix", "x", "result"),
    [
        ("float16", "float32", "float32"),
        ("float64", "float16", "float64"),
        ("float16", ml_dtypes.bfloat16, "float32"),
        ("int64", "float16", "float16"),
        ("float16", "uint8", "float32"),
        ("float32", "int32", "float64"),
    ],
)
def test_the_result_has_the_type_of_x_unless_the_matrix_has_wider_floats(matrix, x, result):
    product = halotile.matvec(np.array([[1, 2]], matrix), np.array([3, 4], x))
    assert (product.dtype, product.tolist()) == (result, [11])


def test_a_list_widens_nothing():
    assert halotile.matvec([[1.0, 2.0]], np.float32([3, 4])).dtype == np.float32
    assert halotile.matvec([[1, 2]], [3, 4]).tolist() == [11]


def test_a_float64_x_is_summed_in_float64_with_a_narrow_matrix():
    assert halotile.matvec(np.float16([[1, 1]]), [1, 2.0**-40])[0] == 1 + 2.0**-40


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tensor_gives_a_tensor(dtype):
    result = halotile.matvec(torch.tensor(MATRIX, dtype=dtype), torch.tensor(X, dtype=dtype))
    assert result.dtype == dtype
    assert torch.equal(result, torch.tensor(MATRIX @ X, dtype=dtype))
    assert type(halotile.matvec(torch.tensor(MATRIX), X)) is np.ndarray


@pytest.mark.parametrize("algorithm", ["auto", "by_rows", "by_columns"])
@pytest.mark.parametrize(
    ("shape", "batch"), [((5, 0), ()), ((5, 0), (3,)), ((0, 5), (3,)), ((5, 5), (0,)), ((0, 0), ())]
)
def test_empty_operands_give_zeros_or_nothing(shape, batch, algorithm):
    out = np.full((*batch, shape[0]), np.nan)
    halotile.matvec(np.ones(shape), np.ones((*batch, shape[1])), algorithm=algorithm, out=out)
    np.testing.assert_array_equal(out, 0)


@pytest.mark.parametrize("form", sorted(set(FORMS) - {"read-only"}))
def test_out_may_have_any_strides(form):
    x, out = np.stack([X, -X]), FORMS[form](np.full((2, 99), np.nan, np.float32))
    assert halotile.matvec(MATRIX, x, out=out) is out
    np.testing.assert_array_equal(out, x @ MATRIX.T)


def test_out_may_overlap_either_input():
    matrix, x = MATRIX[:, :99].copy(), X[:99].copy()
    expected = matrix @ x
    np.testing.assert_array_equal(halotile.matvec(matrix, x, out=x), expected)
    np.testing.assert_array_equal(halotile.matvec(matrix, X[:99], out=matrix[-1]), expected)


def test_repeated_calls_see_edits_and_return_new_arrays():
    matrix = MATRIX.copy()
    first, second = halotile.matvec(matrix, X), halotile.matvec(matrix, X)
    matrix *= 2
    np.testing.assert_array_equal(halotile.matvec(matrix, X), 2 * first)
    np.testing.assert_array_equal(second, first)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"matrix": X}, ValueError, r"matrix must have shape \(rows, cols\), not \(131,\)"),
        ({"x": X[:7]}, ValueError, r"x must have shape \(..., 131\).*not \(7,\)$"),
        ({"x": X[:99]}, ValueError, r"pass matrix\.T"),
        ({"x": 1.0}, ValueError, r"x must have shape.*not \(\)"),
        ({"matrix": MATRIX * 1j}, TypeError, "matrix must hold real numbers"),
        ({"algorithm": "shared"}, ValueError, "'by_rows', 'by_columns', not 'shared'"),
        ({"algorithm": ["by_rows"]}, TypeError, "algorithm must be a name"),
        ({"algorithm": halotile.Algorithm("by_rows", rows=3)}, ValueError, "2, 4, 8, not 3"),
        ({"device": "tpu"}, ValueError, "device must be"),
        ({"x": X.astype(float)}, TypeError, "out has type float32, but .* float64"),
        ({"matrix": MATRIX[1:]}, ValueError, r"out has shape \(99,\)"),
    ],
)
def test_a_refused_call_says_why_and_leaves_out_alone(arguments, error, message):
    out = np.full(99, 7, np.float32)
    with pytest.raises(error, match=message):
        halotile.matvec(**{"matrix": MATRIX, "x": X, "out": out, **arguments})
    assert (out == 7).all()


def test_a_result_that_cannot_fit_is_refused_before_any_work():
    with pytest.raises(MemoryError):
        halotile.matvec(np.broadcast_to(X, (2**22, 131)), np.broadcast_to(X, (2**22, 131)))


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[:, ::2], np.s_[5:-5, 7:-7]])
@pytest.mark.parametrize("order", "CF")
def test_no_call_copies_or_widens_the_matrix(view, order):
    matrix = np.ones((2048, 2048), np.float16, order)[view]
    x = np.ones(matrix.shape[1], np.float32)
    halotile.matvec(matrix, x)
    OPERATION.forget()
    tracemalloc.start()
    result = halotile.matvec(matrix, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == x.size).all()
    assert peak < matrix.nbytes / 20


@pytest.mark.parametrize("shape", [(300, 200), (10**5, 160), (16, 10**6), (4096, 11008)])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, ::-1], np.s_[:, ::2], np.s_[:, ::9]])
def test_auto_reads_memory_in_order(shape, view):
    matrix = np.empty(shape, np.float32)[view]
    assert describe_matvec(matrix, matrix[0]).algorithm.name == "by_rows"
    assert describe_matvec(matrix.T, matrix[:, 0]).algorithm.name == "by_columns"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("batch", [8, 9, 33, 100, 5000])
def test_a_batch_reads_the_matrix_once_for_eight_vectors_or_more(order, batch):
    plan = describe_matvec(np.empty((4096, 11008), "f2", order), np.empty((batch, 11008), "f2"))
    assert -(-batch // plan.schedule.tiling.vectors) <= batch // 8


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(4096, 4096), (10**6, 16), (16, 10**6)])
def test_tall_and_wide_matrices_give_many_threads_work_and_are_split_alike(shape, order):
    matrix, tilings = np.empty(shape, np.float32, order), []
    for threads in (1, 32):
        with using_threads(threads):
            tilings.append(describe_matvec(matrix, matrix[0]).schedule.tiling)
    alone, shared = tilings
    assert alone.cols == shared.cols
    assert matrix.size / (shared.rows * shared.cols) > 30
