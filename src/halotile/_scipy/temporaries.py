"""Arrays between the passes of one call, whose memory is kept for the next.

The C allocator would return it to the system, and clearing it again takes longer than a pass.
"""

import math
from typing import Any

import numpy as np

from halotile._core import recycling
from halotile._core.elements import Array

MOST_BYTES = 32 << 20  # of an array whose memory is kept


class Temporary:
    """Keeps the memory of its latest array, and gives it out again once that array is gone."""

    def __init__(self) -> None:
        self._store = recycling.Store()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if (size := math.prod(shape) * dtype.itemsize) > MOST_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, self._store.run(recycling.block, size))
