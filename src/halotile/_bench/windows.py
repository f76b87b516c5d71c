"""The windows of the rank filters' suites."""

import numpy as np

from halotile._core.elements import Array


def footprint_of(kind: str, size: int, rank: int = 2) -> Array:
    """A "disk" is a ball in 3-D. Any other kind is a box."""
    if kind != "disk":
        return np.ones((size,) * rank, bool)
    footprint: Array = ((np.indices((size,) * rank) - size // 2) ** 2).sum(0) <= (size // 2) ** 2
    return footprint
