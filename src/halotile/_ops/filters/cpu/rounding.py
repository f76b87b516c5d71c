"""From a sum to the result's type, by halotile's rule and by SciPy's."""

import numpy as np

from halotile._core.elements import Element, bool_, int16, int32, int64, uint16, uint32, uint64
from halotile._cpu.conversions import x86_truncation
from halotile._cpu.values import Value


def saturated(value: Value, to: Element) -> Value:
    """An integer is rounded half to even and clamped, and NaN becomes 0."""
    if to.kind == "float":
        return value.to(to)
    if to == bool_:
        return value > 0.5
    low, high = int(np.iinfo(to.name).min), int(np.iinfo(to.name).max)
    above = (value > 0).select(value, 0) if low == 0 else value.is_nan().select(0, value).max(low)
    # Adding a number whose last place is 1 rounds on every CPU, where some have no instruction.
    whole_from = 2.0 ** np.finfo(value.element.name).nmant
    if to.size < value.element.size:
        bits = int32 if value.element.size == 4 else int64
        return (above.min(high) + 1.5 * whole_from).reinterpret(bits).to(to)
    shift = value.like(whole_from).intrinsic("copysign", above)
    whole = (abs(above) < whole_from).select(above + shift - shift, above)
    fits = whole < high + 1
    return fits.select(fits.select(whole, 0).to(to), high)


def reciprocal_of(count: int) -> int:
    """1 / count in units of 2⁻¹⁶, for a count of 2 or more."""
    return round(2**16 / count)


def mean(total: Value, count: Value, reciprocal: Value) -> Value:
    """total / count in uint16, rounded half to even."""
    # The product errs by under a half, so the result is `near` or the next number.
    near = (total.to(uint32) * total.like(reciprocal).to(uint32) >> 16).to(uint16)
    twice_rest = ((total - near * count) * 2 + (near & 1)).reinterpret(int16)
    return (twice_rest > count.reinterpret(int16)).select(near + 1, near)


def truncated(value: Value, to: Element) -> Value:
    """As SciPy casts on x86-64: the fraction is dropped, and the rest wraps."""
    if to.kind == "float" or value.element.kind != "float":
        return value.to(to)
    if to == uint64:
        high = value >= 2.0**63
        return truncated(high.select(value - 2.0**63, value), int64).to(to) ^ (high.to(to) << 63)
    through = int64 if to in (uint32, int64) else int32
    if through == int32 and (whole := x86_truncation(value)) is not None:
        return whole.to(to)
    limit = 2.0 ** (8 * through.size - 1)
    return (abs(value) < limit).select(value, -limit).to(through).to(to)
