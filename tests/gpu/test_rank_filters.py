"""The rank filters and the morphology of `halotile.ndimage` on CuPy arrays, against SciPy."""

import numpy as np
import pytest
import scipy.ndimage
from support.ranks import disk, noise

from halotile import ndimage

BYTES, MASK = noise((70, 90), np.uint8), noise((70, 90), np.uint8, seed=1) < 230
CALLS = [
    ("median_filter", BYTES, {"size": 3, "origin": (1, 0), "mode": "nearest"}),
    ("percentile_filter", BYTES, {"percentile": 20, "size": 15}),
    ("maximum_filter1d", BYTES, {"size": 4, "axis": 0, "output": np.float32}),
    ("grey_dilation", BYTES, {"footprint": disk(2)[1:], "mode": "constant", "cval": 200}),
    ("white_tophat", BYTES, {"size": (5, 9)}),
    ("morphological_gradient", BYTES, {"size": 3}),
    ("binary_opening", MASK, {"structure": disk(2)}),
    ("binary_dilation", BYTES > 250, {"iterations": 0, "mask": BYTES > 120}),
    ("grey_erosion", BYTES / 4, {"footprint": disk(1), "structure": np.eye(3)}),  # to cupyx
]


@pytest.mark.parametrize(("name", "x", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_a_cupy_array_gives_scipys_result_on_its_gpu(name, x, options):
    import cupy

    moved = {k: cupy.asarray(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    result = getattr(ndimage, name)(cupy.asarray(x), **moved)
    expected = getattr(scipy.ndimage, name)(x, **options)
    np.testing.assert_array_equal(result.get(), expected, strict=True)
