"""`halotile.ndimage` on CuPy arrays gives what `cupyx.scipy.ndimage` gives, on drawn arguments."""

import pickle

import numpy as np
import pytest
from support.ndimage_calls import NAMES, assert_alike, drawn_call

from halotile import ndimage

CALLS = 2  # of each function. cupyx compiles a kernel for each axis of each.


@pytest.fixture(scope="module")
def cupy():
    import cupy

    return cupy


@pytest.fixture(scope="module")
def cupyx():
    from cupyx.scipy import ndimage

    return ndimage


def compare(cupy, cupyx, name, seed):
    x, arguments, options = drawn_call(name, seed)
    arguments = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in (x, *arguments)]
    ours, theirs = (getattr(each, name)(*arguments, **options) for each in (ndimage, cupyx))
    assert type(ours) is cupy.ndarray
    assert_alike(ours.get(), theirs.get(), x)


@pytest.mark.parametrize("seed", range(CALLS))
@pytest.mark.parametrize("name", NAMES)
def test_drawn_arguments_give_the_result_of_cupyx(cupy, cupyx, name, seed):
    compare(cupy, cupyx, name, seed)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "int32", "uint64"])
def test_a_result_that_does_not_fit_is_cast_as_cupyx_casts_it(cupy, cupyx, dtype):
    x = cupy.array([-7e4, -300.5, -129, -1.5, -0.5, 0, 0.5, 1.9, 128, 255.9, 256, 7e4], "float32")
    ours, theirs = (
        m.correlate1d(x, cupy.ones(1), output=np.dtype(dtype)) for m in (ndimage, cupyx)
    )
    assert ours.tolist() == theirs.tolist()


def test_rare_forms_and_other_names_go_to_cupyx(cupy, cupyx):
    x = cupy.arange(30.0).reshape(5, 6) % 7
    assert cupy.array_equal(ndimage.sobel(x * 1j), cupyx.sobel(x * 1j))
    assert cupy.array_equal(ndimage.gaussian_filter(x, 0), x)
    assert cupy.array_equal(ndimage.median_filter(x, 3), cupyx.median_filter(x, 3))
    eroded = ndimage.binary_erosion(x > 0, ndimage.generate_binary_structure(2, 1))
    assert cupy.array_equal(eroded, cupyx.binary_erosion(x > 0))
    assert type(ndimage.median_filter(x.get(), 3)) is np.ndarray
    assert pickle.loads(pickle.dumps(ndimage.zoom)) is ndimage.zoom


def test_a_warm_call_is_captured_in_a_graph(cupy, cupyx):
    x, out, stream = (
        cupy.zeros((70, 90), "float32"),
        cupy.empty((70, 90), "float32"),
        cupy.cuda.Stream(),
    )
    with stream:
        ndimage.gaussian_filter(x, 2, output=out)
        stream.begin_capture()
        ndimage.gaussian_filter(x, 2, output=out)
        graph = stream.end_capture()
        x[30, 40] = 1
        graph.launch(stream)
        assert cupy.allclose(out, cupyx.gaussian_filter(x, 2), atol=1e-7)
