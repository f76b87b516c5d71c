"""Dask arrays with awkward chunks."""

import dask.array as da
import numpy as np
from hypothesis import strategies as st


@st.composite
def chunks_of(draw, shape):
    """Uneven, down to one cell, and sometimes empty."""
    chunks = []
    for size in shape:
        edges = sorted(draw(st.lists(st.integers(0, size), max_size=3)))
        chunks.append(tuple(np.diff([0, *edges, size]).tolist()))
    return tuple(chunks)


def with_unknown_sizes(x, axis):
    """The same array, as a boolean index along `axis` leaves it."""
    keep = da.ones(x.shape[axis], dtype=bool, chunks=(x.chunks[axis],))
    return x[(slice(None),) * axis + (keep,)]


def computed(lazy):
    """The result, once each chunk is seen to have the shape and type that the array declares."""
    blocks = lazy.persist(scheduler="sync")
    for place in np.ndindex(lazy.numblocks):
        block = blocks.dask[(blocks.name, *place)]
        assert type(block) is np.ndarray
        assert block.dtype == lazy.dtype
        for size, chunks, n in zip(block.shape, lazy.chunks, place, strict=True):
            assert size == chunks[n] or np.isnan(chunks[n])
    return blocks.compute(scheduler="sync")
