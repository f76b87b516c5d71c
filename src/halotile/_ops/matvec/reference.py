"""The matrix-vector product, written to be obviously right."""

import numpy as np

from halotile._core.elements import Array, cast, float64


def matvec(matrix: Array, x: Array) -> Array:
    """In float64, with no BLAS, which may skip a zero and so lose the NaN that it multiplies."""
    with np.errstate(all="ignore"):
        # Copies, since einsum takes a broadcast factor out of its sum, which loses it too.
        operands = (cast(each, float64).copy() for each in (matrix, x))
        return np.asarray(np.einsum("rc,...c->...r", *operands))
