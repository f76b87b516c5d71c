"""Float formats, and rounding to them exactly once, in any direction.

An exact result is a pair: the nearest float64, and an error of which only the sign matters.
"""

import math
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._types import Type

MODES = ("rn", "rz", "rm", "rp")
TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}
Exact: TypeAlias = tuple[Array, Array]
_TINY_PRODUCT = 2.0**-960  # below about this, the last of its 106 bits is lost


class Format(NamedTuple):
    name: str
    digits: int  # of the significand, with the hidden one
    smallest: float  # normal
    largest: float


FORMATS = {
    each.name: each
    for each in (
        Format("f64", 53, 2.0**-1022, float(np.finfo(np.float64).max)),
        Format("f32", 24, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
        Format("tf32", 11, 2.0**-126, (2 - 2.0**-10) * 2.0**127),
        Format("bf16", 8, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
        Format("f16", 11, 2.0**-14, 65504.0),
        Format("e4m3", 4, 2.0**-6, 448.0),
        Format("e5m2", 3, 2.0**-14, 57344.0),
    )
}
_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
_E4M3 = _HALVES[np.arange(128) << 7] * 256  # the same fields, with a bias of 7 for 15
_E4M3[127] = np.nan
_BYTES = {"e4m3": np.concatenate([_E4M3, -_E4M3]), "e5m2": _HALVES[::256]}


def format_of(t: Type) -> Format:
    return FORMATS[t.name.removesuffix("x2")]


def widen(bits: Array, form: Format) -> Array:
    """The numbers that an array of a format holds, as float32 or float64."""
    if form.name == "f16":
        return _HALVES.take(bits)
    if form.name == "bf16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    if form.name == "tf32":
        return (bits & 0xFFFFE000).view(np.float32)
    if form.name in _BYTES:
        return _BYTES[form.name].take(bits)
    return bits.view(np.float32 if form.name == "f32" else np.float64)


def narrow(value: Array, form: Format, mode: str = "rn", finite: bool = False) -> Array:
    """The inverse of `widen`. With `finite`, what overflows becomes the largest number."""
    if form.name == "f64":
        return value.astype(np.float64, copy=False)
    if mode != "rn" or finite or form.name not in ("f32", "f16"):
        value = _quantize(value.astype(np.float64, copy=False), form, mode, finite)
    if form.name == "f32":
        return value.astype(np.float32, copy=False)
    if form.name == "f16":
        return np.where(np.isnan(value), 0x7FFF, value.astype(np.float16).view(np.uint16))
    if form.name in _BYTES:
        code = np.searchsorted(_BYTES[form.name][:127], np.abs(value)) | np.signbit(value) << 7
        return np.where(np.isnan(value), 0x7F, code).astype(np.uint8)
    bits = np.where(np.isnan(value), 0x7FFFFFFF, value.astype(np.float32).view(np.uint32))
    return bits & 0xFFFFE000 if form.name == "tf32" else (bits >> 16).astype(np.uint16)


def _quantize(value: Array, form: Format, mode: str, finite: bool) -> Array:
    exponent = np.frexp(np.maximum(np.abs(value), form.smallest))[1] - form.digits
    units = np.ldexp(value, -exponent)
    whole = np.trunc(units + np.copysign(0.5, units)) if mode == "rna" else TO_INTEGER[mode](units)
    rounded = np.ldexp(whole, exponent)
    stops = finite | _is_towards_zero(value, mode) & np.isfinite(value)
    limit = np.copysign(np.where(stops, form.largest, np.inf), value)
    return np.where(np.abs(rounded) > form.largest, limit, rounded)


def _is_towards_zero(value: Array, mode: str) -> Array:
    return value > 0 if mode == "rm" else value < 0 if mode == "rp" else np.array(mode == "rz")


def round_exact(exact: Exact, form: Format, mode: str) -> Array:
    value, error = exact
    if form.name != "f64":
        return narrow(to_odd(exact), form, mode)
    if mode == "rn":
        return value
    direction = {"rm": -np.inf, "rp": np.inf}.get(mode) or -np.sign(value)
    target = 0.0 if mode == "rz" else direction
    return np.where(np.sign(error) * np.sign(direction) > 0, np.nextafter(value, target), value)


def to_odd(exact: Exact) -> Array:
    """The neighbour whose last bit is set, if it is inexact. Rounding that again does no harm."""
    value, error = exact
    moves = (np.abs(error) > 0) & (value.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(value, np.copysign(np.inf, error)), value)


def two_sum(a: Array, b: Array) -> Exact:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def two_product(a: Array, b: Array) -> Exact:
    """Dekker's product, of significands, so that splitting them cannot overflow."""
    (x, x_exponent), (y, y_exponent) = np.frexp(a), np.frexp(b)
    (x1, x0), (y1, y0) = _halves(x), _halves(y)
    error = ((x1 * y1 - x * y) + x1 * y0 + x0 * y1) + x0 * y0
    return a * b, np.ldexp(error, x_exponent + y_exponent)


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def fused(a: Array, b: Array, c: Array) -> Exact:
    """a × b + c in float64, after Boldo and Melquiond."""
    product, low = two_product(a, b)
    total, error = two_sum(product, c)
    value, error = two_sum(total, to_odd(two_sum(low, error)))
    is_plain = ~np.isfinite(total) | (value == 0) & (total == 0)
    value = np.where(is_plain, np.where(np.isinf(c) & np.isfinite(low), c, total), value)
    # Their method needs a product whose error does not underflow, and no overflow on the way.
    is_extreme = (np.abs(product) < _TINY_PRODUCT) & (a != 0) & (b != 0) | np.isinf(total)
    if is_extreme.any():
        a, b, c = np.broadcast_arrays(a, b, c)
        is_finite = np.isfinite(a) & np.isfinite(b) & np.isfinite(c)
        for lane in map(tuple, np.argwhere(is_extreme & is_finite)):
            if exact := Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane]):
                value[lane], error[lane] = _nearest(exact)
    return value, error


def _nearest(exact: Fraction) -> tuple[float, float]:
    try:
        value = float(exact)
    except OverflowError:
        return (math.inf, -1) if exact > 0 else (-math.inf, 1)
    return value, (exact > value) - (exact < value)


def fused_32(a: Array, b: Array, c: Array) -> Array:
    """a × b + c in float32. Only a sum that float64 may round onto a tie needs a second look."""
    product = a.astype(np.float64) * b.astype(np.float64)
    total = product + c
    result: Array = total.astype(np.float32)
    is_tie = ((total.view(np.int64).astype(np.int32) << 3) == -(2**31)).any()
    # Between subnormal numbers, ties lie at other bits. Without its sign, zero wraps to the top.
    if is_tie or ((result.view(np.uint32) << 1) - 1).min() < 1 << 24:
        result = to_odd(two_sum(product, c.astype(np.float64))).astype(np.float32)
    return result


def flushed(value: Array, form: Format) -> Array:
    """With subnormal numbers as zero."""
    return value * (~(np.abs(value) < form.smallest))


def canonical(value: Array) -> Array:
    """Arithmetic in float32 gives one NaN, whatever NaNs went in."""
    if value.dtype != np.float32 or not (is_nan := np.isnan(value)).any():
        return value
    return np.where(is_nan, np.uint32(0x7FFFFFFF), value.view(np.uint32)).view(np.float32)
