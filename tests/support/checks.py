"""Comparisons, and arrays that catch a stray access."""

import ctypes
import mmap

import ml_dtypes
import numpy as np

FLOATS = [np.dtype(t) for t in (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)]
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def assert_close(actual, expected, tolerance=None):
    """Within the tolerance of `actual`'s type, relative to the largest output. NaN fails."""
    tolerance = tolerance or TOLERANCE[actual.dtype.name]
    assert actual.shape == expected.shape
    error = np.abs(actual.astype(np.float64) - expected).max(initial=0)
    assert error <= tolerance * np.abs(expected).max(initial=0)


def small_integers(shape, dtype=np.float32, seed=0):
    """Values whose sums are exact, so that every direct algorithm must match to the bit."""
    low = 0 if np.dtype(dtype).kind in "ub" else -3
    return np.random.default_rng(seed).integers(low, 4, shape).astype(dtype)


def guarded(array, side="end"):
    """A C-ordered copy whose "start" or "end" touches a page that may not be accessed."""
    page = mmap.PAGESIZE
    inner = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    for offset in (0, page + inner):
        assert protect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    first = page if side == "start" else page + inner - array.nbytes
    copy = np.ndarray(array.shape, array.dtype, memory, first)
    copy[...] = array
    return copy


def _unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), 1)
    copy[...] = array
    return copy


def _strided(array):
    larger = np.zeros([2 * n + 1 for n in array.shape], array.dtype)
    view = larger[(slice(1, None, 2),) * array.ndim]
    view[...] = array
    return view


def _read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


# The same values, held in each of the ways that users hold them.
FORMS = {
    "guarded start": lambda a: guarded(a, "start"),
    "guarded end": guarded,
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "strided": _strided,
    "unaligned": _unaligned,
    "big-endian": lambda a: a if a.dtype.name == "bfloat16" else a.astype(a.dtype.newbyteorder()),
    "read-only": _read_only,
}
