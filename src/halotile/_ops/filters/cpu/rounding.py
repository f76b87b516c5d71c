"""From a sum to the result's type, by halotile's rule and by SciPy's."""

import numpy as np

from halotile._core.elements import Element, bool_, int32, int64, uint32, uint64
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


def truncated(value: Value, to: Element) -> Value:
    """As SciPy casts on x86-64: the fraction is dropped, and the rest wraps."""
    if to.kind == "float" or value.element.kind != "float":
        return value.to(to)
    if to == uint64:
        high = value >= 2.0**63
        return truncated(high.select(value - 2.0**63, value), int64).to(to) ^ (high.to(to) << 63)
    through = int64 if to in (uint32, int64) else int32
    limit = 2.0 ** (8 * through.size - 1)
    return (abs(value) < limit).select(value, -limit).to(through).to(to)
