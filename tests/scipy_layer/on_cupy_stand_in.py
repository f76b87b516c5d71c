"""`ndimage` and `dask` on an imitation of CuPy. test_cupy_arrays.py runs these on the stand-in.

SciPy is the reference here, where cupyx agrees with it. tests/gpu/test_ndimage.py has cupyx itself.
"""

import pickle
import re
import sys
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
from support.gpu_arrays import CupyArray, to_cupy
from support.ndimage_calls import NAMES, assert_alike, drawn_call

import halotile.dask
from halotile import ndimage

pytestmark = pytest.mark.usefixtures("driver")
IMAGE = np.random.default_rng(0).integers(0, 200, (12, 20)).astype(np.float32)


@pytest.fixture
def cupyx(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupyx.scipy.ndimage", module := mock.Mock())
    return module


@pytest.mark.parametrize("name", NAMES)
def test_a_drawn_call_gives_scipys_floats(name):
    x, arguments, options = drawn_call(name, seed=3, types=["float32"], ranks=(2, 2, 3))
    x = np.nan_to_num(x)
    on_gpu = [to_cupy(a) if isinstance(a, np.ndarray) else a for a in (x, *arguments)]
    result = getattr(ndimage, name)(*on_gpu, **options)
    assert type(result) is CupyArray
    assert_alike(result.get(), getattr(scipy.ndimage, name)(x, *arguments, **options), x)


def test_floats_share_a_pass_and_integers_are_truncated_after_each(driver):
    ndimage.uniform_filter(to_cupy(IMAGE), 4).get()
    assert len(driver.launches) == 1
    x = IMAGE.astype(np.uint8)
    assert np.array_equal(
        ndimage.uniform_filter(to_cupy(x), 4).get(), scipy.ndimage.uniform_filter(x, 4)
    )
    assert np.array_equal(ndimage.sobel(to_cupy(x)).get(), scipy.ndimage.sobel(x))


def test_each_axis_is_padded_with_cval_itself():
    options = {"axis": 0, "mode": "constant", "cval": 5.0}
    assert np.array_equal(
        ndimage.sobel(to_cupy(IMAGE), **options).get(), scipy.ndimage.sobel(IMAGE, **options)
    )


@pytest.mark.parametrize("place", [to_cupy, np.asarray])
def test_a_weight_of_zero_hides_a_nan(place):
    x, weights = np.array([1, np.nan, 2, 4], np.float32), np.array([1, 0, 1], np.float32)
    result = ndimage.correlate1d(to_cupy(x), place(weights)).get()
    assert np.array_equal(result, [np.nan, 3, np.nan, 6], equal_nan=True)


def test_a_warm_call_only_launches_and_may_work_in_place(driver):
    x = to_cupy(IMAGE)
    ndimage.uniform_filter(x, [4, 4], x)
    driver.calls.clear()
    assert ndimage.uniform_filter(input=x, size=[4, 4], output=x) is x
    assert not [name for name in driver.calls if re.search("Mem|Module|Synchronize", name)]
    twice = scipy.ndimage.uniform_filter(scipy.ndimage.uniform_filter(IMAGE, 4), 4)
    assert_alike(x.get(), twice, IMAGE)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"mode": "periodic"}, RuntimeError, "boundary mode not supported"),
        ({"size": (3, 3, 3)}, RuntimeError, "length equal to input rank"),
        ({"origin": 2}, ValueError, "invalid origin"),
        ({"axes": (0, 2)}, np.exceptions.AxisError, "out of bounds"),
        ({"output": np.zeros((12, 20))}, TypeError, "output must be a CuPy array or a type"),
        ({"output": "int16", "mode": "constant", "cval": np.inf}, NotImplementedError, "cval"),
    ],
)
def test_bad_arguments_raise_the_errors_of_cupyx(options, error, words):
    with pytest.raises(error, match=words):
        ndimage.uniform_filter(to_cupy(IMAGE), **options)


def test_rare_forms_and_other_names_go_to_cupyx(cupyx):
    x, complex_x = to_cupy(IMAGE), to_cupy(IMAGE * 1j)
    assert ndimage.sobel(complex_x, 0) is cupyx.sobel.return_value
    cupyx.sobel.assert_called_once_with(complex_x, 0, None, "reflect", 0.0)
    assert ndimage.zoom(x, 2, order=1) is cupyx.zoom.return_value
    cupyx.zoom.assert_called_once_with(x, 2, order=1)
    assert np.array_equal(ndimage.zoom(IMAGE, 2), scipy.ndimage.zoom(IMAGE, 2))
    assert pickle.loads(pickle.dumps(ndimage.zoom)) is ndimage.zoom


def test_dask_filters_chunks_where_they_are(driver, monkeypatch):
    def assign(array, index, source):
        array.cells[index] = source.get()

    for name, method in {
        "ndim": property(lambda array: array.cells.ndim),
        "__getitem__": lambda array, index: array.view(lambda cells: cells[index]),
        "__setitem__": assign,
    }.items():
        monkeypatch.setattr(CupyArray, name, method, raising=False)
    graph = {("x", n, 0): to_cupy(part) for n, part in enumerate(np.split(IMAGE, 2))}
    chunked = da.Array(graph, "x", ((6, 6), (20,)), meta=to_cupy(IMAGE[:0, :0]))
    lazy = halotile.dask.box_blur(chunked, 4)
    assert type(lazy._meta) is CupyArray
    blocks = dask.get(lazy.dask, [(lazy.name, n, 0) for n in range(2)])
    assert not driver.copies
    assert_alike(np.vstack([each.get() for each in blocks]), halotile.box_blur(IMAGE, 4), IMAGE)
