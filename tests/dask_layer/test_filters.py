import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import FORMS, assert_close, small_integers
from support.chunked import chunks_of, computed, with_unknown_sizes

import halotile
import halotile.dask
from halotile._ops.filters import reference
from halotile._ops.filters.boundary import BOUNDARIES, MODES

pytestmark = pytest.mark.usefixtures("faces")


def noise(shape, dtype=np.float32):
    return np.random.default_rng(1).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("name", ["correlate", "convolve"])
def test_every_mode_and_boundary_with_uneven_thin_and_empty_chunks(name, boundary, mode):
    x, kernel = noise((23, 30)), np.abs(noise((7, 4)))
    lazy = da.from_array(x, ((1, 1, 0, 9, 2, 9, 1), (0, 13, 1, 16)))
    options = {"mode": mode, "boundary": boundary, "cval": 2.5}
    result = getattr(halotile.dask, name)(lazy, kernel, **options)
    assert_close(computed(result), getattr(reference, name)(x, kernel, **options))
    assert mode != "same" or result.chunks == lazy.chunks


@settings(max_examples=50)
@given(st.data())
def test_any_chunks_give_the_result_in_memory(data):
    shape = data.draw(st.lists(st.integers(1, 12), min_size=1, max_size=3))
    axes = data.draw(st.permutations(range(len(shape))))[: data.draw(st.integers(1, 3))]
    mode = data.draw(st.sampled_from(MODES))
    sides = st.sampled_from([1, 2, 3, 4, 7, 17])
    taps = [min(data.draw(sides), shape[a] if mode == "valid" else 99) for a in axes]
    x, kernel = small_integers(shape), small_integers(taps, np.uint8, seed=1) + 1
    options = {"mode": mode, "boundary": data.draw(st.sampled_from(BOUNDARIES)), "axes": axes}
    lazy = da.from_array(x, data.draw(chunks_of(shape)))
    result = computed(halotile.dask.convolve(lazy, kernel, cval=1, algorithm="direct", **options))
    assert_close(result, reference.convolve(x, kernel, cval=1, **options))


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(("name", "width"), [("gaussian_blur", (1.0, 0, 0.6)), ("box_blur", 4)])
def test_blurs_of_a_volume(name, width, boundary):
    x = noise((13, 9, 21))
    options = {"boundary": boundary, "cval": -3.0}
    result = getattr(halotile.dask, name)(da.from_array(x, (4, 5, 10)), width, **options)
    assert_close(computed(result), getattr(reference, name)(x, width, **options))


@pytest.mark.parametrize("boundary", ["constant", "wrap", "renormalize"])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_nan_crosses_chunks_as_far_as_the_window_and_no_farther(nan_policy, boundary):
    x = noise((16, 16))
    x[7, 8] = x[0, 0] = x[10:15, 2:7] = np.nan
    options = {"boundary": boundary, "nan_policy": nan_policy}
    result = computed(halotile.dask.box_blur(da.from_array(x, 4), 4, **options))
    np.testing.assert_allclose(result, reference.box_blur(x, 4, **options), atol=1e-5)


def test_skipped_cells_are_those_outside_the_array_and_not_those_outside_a_chunk():
    x = da.from_array(np.array([2, np.nan, 4, 6], np.float32), 1)
    result = halotile.dask.box_blur(x, 3, boundary="renormalize", nan_policy="omit")
    np.testing.assert_allclose(computed(result), [2, 3, 5, 5], rtol=1e-6)


def test_even_kernels_are_centred_as_in_memory():
    x = da.from_array(np.array([1, 10, 100, 1000], np.float32), 1)
    assert computed(halotile.dask.correlate(x, [1, 2])).tolist() == [2, 21, 210, 2100]
    assert computed(halotile.dask.convolve(x, [1, 2])).tolist() == [12, 120, 1200, 2000]


def test_cval_need_not_fit_the_type_of_x_and_an_integer_result_saturates():
    x = da.from_array(np.array([200, 100, 250, 0], np.uint8), 2)
    wide = computed(halotile.dask.correlate(x, [1, 1, 1], cval=-0.5))
    assert (wide.dtype, wide.tolist()) == (np.float32, [299.5, 550, 350, 249.5])
    narrow = computed(halotile.dask.correlate(x, [1, 1, 1], dtype=np.uint8))
    assert (narrow.dtype, narrow.tolist()) == (np.uint8, [255, 255, 255, 250])


@pytest.mark.parametrize("dtype", [bool, np.int32, np.float16, ml_dtypes.bfloat16, np.longdouble])
def test_the_result_has_the_type_that_it_has_in_memory(dtype):
    x = small_integers(12, dtype)
    result = computed(halotile.dask.correlate(da.from_array(x, 5), [1, 2, 1]))
    np.testing.assert_array_equal(result, halotile.correlate(x, [1, 2, 1]), strict=True)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chunks", [(5, 6), (5, -1)])
def test_chunks_may_be_held_in_any_form(form, chunks):
    x = small_integers((10, 12))
    lazy = da.from_array(x, chunks).map_blocks(FORMS[form], meta=FORMS[form](x)[:0, :0])
    result = computed(halotile.dask.correlate(lazy, [1, 2, 1], axes=1))
    np.testing.assert_array_equal(result, reference.correlate(x, [1, 2, 1], axes=[1]))


def test_a_named_algorithm_runs_on_each_tile():
    x, kernel = noise((70, 64)), noise((7, 4))
    lazy = halotile.dask.correlate(
        da.from_array(x, 32), kernel, algorithm=halotile.Algorithm("fft", length=0)
    )
    assert_close(computed(lazy), reference.correlate(x, kernel))


def test_sizes_may_be_unknown_along_axes_that_are_not_filtered():
    x = noise((5, 12, 9))
    lazy = with_unknown_sizes(da.from_array(x, (2, (1, 11), 4)), 0)
    result = halotile.dask.box_blur(lazy, 4, axes=(1, 2))
    assert_close(computed(result), reference.box_blur(x, 4, axes=(1, 2)))


@pytest.mark.parametrize(
    ("chunks", "mode"),
    [(((0,), (2, 3)), "same"), (((0, 0), (2, 3)), "full"), (((0, 0), (0,)), "same")],
)
def test_an_empty_axis(chunks, mode):
    x = np.zeros(tuple(map(sum, chunks)), np.float32)
    options = {"mode": mode, "cval": 1.0}
    result = halotile.dask.correlate(da.from_array(x, chunks), np.ones((3, 3)), **options)
    expected = halotile.correlate(x, np.ones((3, 3)), **options)
    np.testing.assert_array_equal(computed(result), expected, strict=True)


def test_the_far_end_of_an_array_of_ten_billion_cells():
    x = da.concatenate(
        [da.zeros(10**10, dtype=np.float32, chunks=10**8), da.ones(9, dtype=np.float32, chunks=3)]
    )
    end = halotile.dask.correlate(x, [1, 1, 1], boundary="mirror")[-3:]
    assert computed(end).tolist() == [3, 3, 3]
