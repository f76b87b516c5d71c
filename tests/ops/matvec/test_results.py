"""Every CPU algorithm against the reference, on every target."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import FLOATS, FORMS, assert_close, guarded, small_integers

import halotile
from halotile._core.elements import cast, dtype_of, element_of
from halotile._core.machine import TARGETS, this_cpu
from halotile._core.threads import using_threads
from halotile._ops.matvec import reference
from halotile._ops.matvec.algorithms import OPERATION
from halotile._ops.matvec.api import describe_matvec

ALGORITHMS = list(OPERATION.methods_on(this_cpu()))
HALVES = [np.float16, ml_dtypes.bfloat16]


def in_order(matrix, order, side="end"):
    return guarded(matrix, side) if order == "C" else guarded(matrix.T, side).T


def assert_exact(result, matrix, x):
    expected = cast(reference.matvec(matrix, x), element_of(result.dtype))
    np.testing.assert_array_equal(result.astype(float), expected.astype(float), strict=True)


def product_on(cpu, matrix, x, algorithm):
    """As another machine would compute it, into an array of NaN that ends at a guard page."""
    problem = describe_matvec(matrix, x).problem
    out = guarded(np.full((*x.shape[:-1], problem.rows), np.nan, dtype_of(problem.result)))
    OPERATION.plan(problem, cpu, algorithm).runner(matrix, guarded(x), out)
    return out


@st.composite
def views(draw):
    """A window of a larger matrix, with NaN in every cell that it leaves out."""
    sizes = st.one_of(st.integers(1, 20), st.integers(21, 300))
    shape = draw(sizes), draw(sizes)
    steps = [draw(st.sampled_from([1, 1, 1, 1, -1, 2, -3, 4, 5])) for _ in shape]
    margins = [draw(st.sampled_from([0, 0, 3])) for _ in shape]
    whole = [(n - 1) * abs(s) + 1 + m for n, s, m in zip(shape, steps, margins, strict=True)]
    larger = np.full(whole, np.nan, draw(st.sampled_from(FLOATS)))
    larger = in_order(larger, draw(st.sampled_from("CF")), draw(st.sampled_from(["start", "end"])))
    view = larger[:: steps[0], :: steps[1]][: shape[0], : shape[1]]
    view[...] = small_integers(shape, larger.dtype)
    return view


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=25)
@given(matrix=views(), data=st.data())
def test_any_view_is_multiplied_exactly_and_nothing_around_it_is_read(target, matrix, data):
    batch = data.draw(st.sampled_from([(), (), (2,), (3, 3), (41,)]))
    dtype = data.draw(st.sampled_from([matrix.dtype, *FLOATS]))
    x = small_integers((*batch, matrix.shape[1]), dtype, seed=1)
    # A tiny cache cuts even these sizes into many tasks.
    cpu = this_cpu()._replace(target=TARGETS[target], l2=data.draw(st.sampled_from([2048, 2**20])))
    method = OPERATION.methods_on(cpu)[data.draw(st.sampled_from(ALGORITHMS))]
    knobs = data.draw(st.sampled_from([{}, *method.variants(None, cpu)]))
    assert_exact(product_on(cpu, matrix, x, halotile.Algorithm(method.name, **knobs)), matrix, x)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_every_ragged_size_is_covered_once(order, dtype):
    for rows, cols in [*((n, 131) for n in range(1, 130)), *((99, n) for n in range(1, 130))]:
        matrix, x = small_integers((rows, cols), dtype), small_integers(cols, dtype, seed=1)
        for side in ("start", "end"):
            result = halotile.matvec(in_order(matrix, order, side), guarded(x, side))
            assert_exact(result, matrix, x)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "batch"), [((37, 70_001), ()), ((70_001, 37), ()), ((1001, 2100), (9,))]
)
def test_large_products_are_accurate_with_the_same_bits_on_any_threads(shape, batch, order):
    random = np.random.default_rng(0)
    matrix = in_order(random.standard_normal(shape, np.float32), order)
    x = random.standard_normal((*batch, shape[1]), np.float32)
    results = []
    for threads in (1, 2, 3, 7):
        with using_threads(threads):
            results.append(halotile.matvec(matrix, x))
    assert_close(results[0], reference.matvec(matrix, x))
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("order", "CF")
def test_a_batch_with_many_partial_sums_runs_in_passes_of_bounded_size(order):
    matrix = in_order(small_integers((1001, 4200)), order)
    x = small_integers((533, 4200), seed=1)
    assert describe_matvec(matrix, x).schedule.scratch_bytes < 6 << 20
    np.testing.assert_array_equal(halotile.matvec(matrix, x), x @ matrix.T)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_no_product_is_rounded_to_16_bits(algorithm):
    result = halotile.matvec(np.float16([[300, 300]]), np.float16([300, -299]), algorithm=algorithm)
    assert (result.dtype, result.tolist()) == (np.float16, [300])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", HALVES)
def test_no_sum_is_kept_in_16_bits(dtype, order):
    result = halotile.matvec(np.ones((99, 4096), dtype, order), np.ones(4096, dtype))
    assert (result.dtype, result.tolist()) == (dtype, [4096] * 99)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("target", ["sse2", "avx512"])
def test_four_million_equal_terms_keep_their_accuracy(algorithm, target):
    cpu, x = this_cpu()._replace(target=TARGETS[target]), np.ones(4_000_000, np.float32)
    for term in np.float32([0.1, 1 / 3, 0.7]):
        matrix = np.full((2, x.size), term, order="C" if algorithm == "by_rows" else "F")
        result = product_on(cpu, matrix, x, halotile.Algorithm(algorithm))
        np.testing.assert_allclose(result, float(term) * x.size, rtol=2e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("cols", [37, 131])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_nan_and_inf_reach_their_own_rows_alone_even_under_a_zero(order, cols, dtype):
    for col in range(cols):
        matrix, x = np.ones((99, cols), dtype, order), np.ones(cols, dtype)
        matrix[[0, 50, 98], col] = np.inf, np.nan, -np.inf
        for factor in (1, 0, np.inf):
            x[col] = factor
            assert_exact(halotile.matvec(matrix, x), matrix, x)


@pytest.mark.parametrize("multiply", [halotile.matvec, reference.matvec])
def test_a_broadcast_inf_under_one_zero_is_nan(multiply):
    matrix = np.broadcast_to([[np.inf], [1.0]], (2, 4))
    np.testing.assert_array_equal(multiply(matrix, np.array([2.0, 1, 0, 1])), [np.nan, 4])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array_gives_the_result_of_a_copy(form):
    matrix, x = small_integers((99, 131)), small_integers((2, 131), seed=1)
    for _ in range(2):  # the second call takes the shortcut, if there is one
        assert_exact(halotile.matvec(FORMS[form](matrix), x), matrix, x)
        assert_exact(halotile.matvec(matrix, FORMS[form](x)), matrix, x)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_broadcast_and_packed_matrices_are_read_in_place(algorithm):
    values, x = small_integers((40, 40)), small_integers(40, seed=1)
    records = np.zeros((40, 40), [("flag", "u1"), ("value", "f4")])
    records["value"] = values
    broadcast = (np.broadcast_to(line, (40, 40)) for line in (values[0], values[:, :1]))
    for matrix in (records["value"], *broadcast):
        assert_exact(halotile.matvec(matrix, x, algorithm=algorithm), matrix, x)


@pytest.mark.parametrize(
    ("dtype", "order"), [("?", "C"), ("i1", "F"), ("u1", "C"), (">i2", "F"), ("i8", "C")]
)
def test_integer_matrices_are_widened_as_they_are_read(dtype, order):
    matrix, x = in_order(small_integers((99, 131), dtype), order), small_integers(131, seed=1)
    assert_exact(halotile.matvec(matrix, x), matrix, x)


@pytest.mark.parametrize("order", "CF")
def test_a_memory_mapped_matrix_is_right_beyond_element_two_to_the_31(tmp_path, order):
    whole = np.memmap(tmp_path / "sparse", np.float16, "w+", shape=(99, 2**25))
    matrix = whole[:, -131:] if order == "C" else whole[:, -131:].T
    matrix[...] = small_integers(matrix.shape)
    x = small_integers(matrix.shape[1], np.float16, seed=1)
    result = halotile.matvec(matrix, x)
    assert type(result) is np.ndarray
    assert_exact(result, np.array(matrix), x)
