import dask.array as da
import numpy as np
import pytest
from support.checks import small_integers
from support.chunked import computed

import halotile
import halotile.dask
from halotile import emulator

X = small_integers((2, 6, 8))
CALLS = {
    "correlate": lambda module, x, **options: module.correlate(
        x, np.ones((3, 3)), axes=(1, 2), boundary="wrap", **options
    ),
    "conv2d": lambda module, x, **options: module.conv2d(
        x, small_integers((3, 2, 3, 3)), padding=1, **options
    ),
    "matvec": lambda module, x, **options: module.matvec(x[0], x[1, 0], **options),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_tile_goes_to_the_device_that_is_named(name):
    lazy = CALLS[name](halotile.dask, da.from_array(X, (2, 6, 4)), device="emulator")
    with emulator.record() as reports:
        result = computed(lazy)
    assert len(reports) >= 2
    np.testing.assert_array_equal(result, CALLS[name](halotile, X))


@pytest.mark.parametrize("name", CALLS)
def test_a_gpu_is_looked_for_where_the_tasks_run(name):
    lazy = CALLS[name](halotile.dask, da.from_array(X, 4), device="cuda:99")
    with pytest.raises(RuntimeError, match="cuda:99"):
        computed(lazy)
