"""The activations, in generated code. Each keeps a NaN."""

import math

from halotile._core.elements import float32, int32, int64
from halotile._cpu.language import Value
from halotile._ops.conv import gelu

# The coefficients of e⁻ʳ for |r| ≤ ½ ln 2, with relative errors of 9.2e-8 and 6e-18.
_MINIMAX = (1, -0.999999708, 0.499991496, -0.166676362, 0.0418979299, -0.00829031478)
_TAYLOR = tuple((-1) ** power / math.factorial(power) for power in range(14))


def activate(x: Value, name: str | None, slope: Value) -> Value:
    if name == "relu":
        return x.max(0)
    if name == "relu6":
        return x.max(0).min(6)
    if name == "silu":
        return x / _one_plus_decay(x)
    if name == "hardswish":
        return x * x.fma(1 / 6, 0.5).max(0).min(1)
    if name == "gelu_tanh":
        return x / _one_plus_decay(x * (x * x).fma(2 * gelu.CUBIC, 2 * gelu.LINEAR))
    if name == "gelu":
        return _gelu(x)
    return (x < 0).select(x * slope, x) if name == "leaky_relu" else x


def _gelu(x: Value) -> Value:
    distance = abs(x).min(gelu.REACH)
    *lower, highest = [-term * math.log(2) for term in gelu.LOG2_OF_TAIL]
    series = x.like(highest)
    for term in reversed(lower):
        series = series.fma(distance, term)
    mantissa, power = _decay(series)
    return x.max(0) - distance * (mantissa * power)


def _one_plus_decay(x: Value) -> Value:
    mantissa, power = _decay(x)
    return mantissa.fma(power, 1)


def _decay(x: Value) -> tuple[Value, Value]:
    """e⁻ˣ as e⁻ʳ and 2ⁿ, with |r| ≤ ½ ln 2. It overflows to Inf, and never goes below e⁻⁶⁰."""
    single = x.element == float32
    whole, bits, bias = (int32, 23, 127) if single else (int64, 52, 1023)  # of IEEE's format
    x = x.min(60).max(-(bias + 1) * math.log(2))
    shifter = 1.5 * 2**bits + bias  # adding it rounds to an integer, and leaves an exponent's bits
    shifted = x.fma(-1 / math.log(2), shifter)
    n = shifted - shifter
    # ln 2 in two parts, of which the first is so short that its multiples are exact.
    r = n.fma(-2.1219444005469058e-4, n.fma(0.693359375, x))
    *lower, highest = _MINIMAX if single else _TAYLOR
    series = x.like(highest)
    for term in reversed(lower):
        series = series.fma(r, term)
    return series, (shifted.reinterpret(whole) << bits).reinterpret(x.element)
