"""The lazy rank filters give what the eager ones do, whatever the chunks."""

import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.chunked import chunks_of, computed, with_unknown_sizes
from support.ranks import STATISTICS, disk, noise

import halotile
import halotile.dask
from halotile._ops.filters.boundary import BOUNDARIES


@settings(max_examples=80)
@given(st.data())
def test_any_chunks_give_the_eager_result(data):
    shape = data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    taps = [data.draw(st.integers(1, 12)) for _ in axes]
    statistic, x = data.draw(st.sampled_from(STATISTICS)), noise(shape, np.float32, nans=0.02)
    footprint = noise(taps, bool) | data.draw(st.booleans())
    footprint.flat[0] = True
    options = {
        "footprint": footprint,
        "axes": axes,
        "boundary": data.draw(st.sampled_from(BOUNDARIES)),
        "cval": 2.5,
        "nan_policy": data.draw(st.sampled_from(["propagate", "omit"])),
        "algorithm": "histogram" if statistic == "median" else "auto",
    }
    lazy, eager = (getattr(module, f"{statistic}_filter") for module in (halotile.dask, halotile))
    chunked = da.from_array(x, data.draw(chunks_of(shape)))
    result = lazy(chunked, **options)
    assert result.chunks == chunked.chunks
    np.testing.assert_array_equal(computed(result), eager(x, **options), strict=True)


def test_a_pickled_graph_runs_with_unknown_sizes_along_another_axis():
    x = noise((5, 12, 14), np.uint8)
    chunked = with_unknown_sizes(da.from_array(x, (2, 5, 6)), 0)
    lazy = pickle.loads(pickle.dumps(halotile.dask.median_filter(chunked, 3, axes=(1, 2))))
    assert (computed(lazy) == halotile.median_filter(x, 3, axes=(1, 2))).all()


def test_each_footprint_has_its_own_name_and_errors_come_at_once():
    x = da.zeros((8, 8), chunks=4, dtype=np.uint8)
    names = {halotile.dask.maximum_filter(x, footprint=f).name for f in (disk(1), ~disk(1))}
    assert len(names) == 2
    with pytest.raises(ValueError, match="uint8 can hold"):
        halotile.dask.minimum_filter(x, 3, boundary="constant", cval=-1)
