"""Matrix products, summed as the tensor cores of Hopper sum them.

One instruction adds 16 products (8 of tf32) and the earlier sum at once. It aligns them all to the
largest exponent, keeps 25 bits of each one's fraction by truncation, adds exactly, and truncates
the total to float32. A product's exponent is the sum of its factors', with no normalisation.
"""

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._instructions.rounding import FORMATS, Format

_FRACTION = 25
_NONE = -1000  # the exponent of zero
_TILE = 1 << 17  # products that are worked on at once, to stay in cache


def multiply_add(a: Array, b: Array, c: Array, form: Format) -> Array:
    """a @ b.T + c for stacks of float32 matrices. The result is exact, in float64."""
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64).transpose(0, 2, 1)
    plain: Array = wide_a @ wide_b + c
    if _are_small_integers(a, b, c):
        return plain + 0.0  # a sum is never −0
    total = np.empty_like(plain)
    step = max(1, _TILE // (c[0].size * a.shape[2]))
    for start in range(0, len(c), step):
        part = slice(start, start + step)
        total[part] = _aligned_sum(a[part], b[part], c[part], form)
    return np.where(np.isfinite(plain), total, plain)


def truncated(total: Array) -> Array:
    """As float32, rounded towards zero. What overflows becomes infinite."""
    nearest = total.astype(np.float32)
    is_beyond = (np.abs(nearest) > np.abs(total)) & (np.abs(total) < 2.0**128)
    return np.asarray(nearest.view(np.uint32) - is_beyond).view(np.float32)


def _are_small_integers(a: Array, b: Array, c: Array) -> bool:
    """Then no bit is lost, and an ordinary product gives the same."""
    if not all(np.array_equal(np.rint(each), each) for each in (a, b, c)):
        return False
    return bool(
        max(float(np.abs(a).max()) * float(np.abs(b).max()), np.abs(c).max()) < 2**_FRACTION
    )


def _exponents(values: Array, form: Format) -> Array:
    exponents = np.frexp(np.maximum(np.abs(values), form.smallest))[1] - 1
    return np.where(values == 0, _NONE, exponents).astype(np.int16)


def _aligned_sum(a: Array, b: Array, c: Array, form: Format) -> Array:
    # With k outermost, each step below runs over whole matrices.
    left = np.ascontiguousarray(a.transpose(2, 0, 1))[..., None]
    right = np.ascontiguousarray(b.transpose(2, 0, 1))[:, :, None]
    left_exponents, right_exponents = _exponents(left, form), _exponents(right, form)
    top = (left_exponents + right_exponents).max(axis=0)
    top = np.maximum(top, _exponents(c, FORMATS["f32"]))
    top[top < _NONE // 2] = 0
    # Products have at most 22 bits, so float32 holds them unless their exponents are extreme.
    is_narrow = form.name == "f16" or (top.min() > -90 and top.max() < 120)
    dtype = np.float32 if is_narrow and top.min() > -90 else np.float64
    scale = np.ldexp(dtype(1), _FRACTION - top.astype(np.int32))
    products = left.astype(dtype) * right.astype(dtype)
    products *= scale
    units = products.astype(np.int32).sum(axis=0, dtype=np.int32)  # each is under 2^27
    return np.asarray((units + np.trunc(c * scale).astype(np.float64)) / scale)
