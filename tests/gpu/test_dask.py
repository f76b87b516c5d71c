"""`halotile.dask` on chunks that are CuPy arrays."""

import numpy as np
import pytest
from support.checks import assert_close, small_integers

import halotile

X = small_integers((3, 40, 70))
CALLS = {
    "correlate": lambda module, x: module.correlate(x, np.eye(3), axes=(1, 2), boundary="wrap"),
    "gaussian_blur": lambda module, x: module.gaussian_blur(x, 1.0),
    "conv2d": lambda module, x: module.conv2d(x, small_integers((5, 3, 3, 3)), padding=1),
    "matvec": lambda module, x: module.matvec(x[0], X[1, 0]),
    "matvec of chunks": lambda module, x: module.matvec(x[0].astype("float16"), x[1, :2]),
}


@pytest.mark.parametrize("name", CALLS)
def test_chunks_stay_on_the_gpu_and_give_the_result_in_memory(name):
    import cupy

    da = pytest.importorskip("dask.array", reason="GPU machines need not have Dask")
    from halotile import dask

    chunks = (3,), (17, 0, 2, 21), (32, 38)
    lazy = CALLS[name](dask, da.from_array(cupy.asarray(X), chunks, asarray=False))
    assert type(lazy._meta) is cupy.ndarray
    result = lazy.compute(scheduler="threads")
    assert type(result) is cupy.ndarray
    assert_close(result.get(), CALLS[name](halotile, X))


def test_a_large_chunk_sends_its_faces_and_an_array_in_memory_is_one_chunk():
    import cupy

    da = pytest.importorskip("dask.array", reason="GPU machines need not have Dask")
    from halotile import dask

    x = cupy.asarray(small_integers((1200, 1400)))
    for lazy in (da.from_array(x, (600, 700), asarray=False), x):
        assert cupy.array_equal(dask.box_blur(lazy, 5).compute(), halotile.box_blur(x, 5))
    with pytest.raises(ValueError, match="the chunks are CuPy arrays"):
        dask.box_blur(x, 5, device="cpu")
