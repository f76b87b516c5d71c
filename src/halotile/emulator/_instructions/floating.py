"""Float arithmetic, rounded as IEEE 754 says. The approximate instructions are rounded well too."""

from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._decoder import Decoder, typed
from halotile.emulator._instructions import rounding
from halotile.emulator._instructions.packed import pairwise
from halotile.emulator._instructions.rounding import Exact, canonical, flushed, narrow, widen
from halotile.emulator._state import Step
from halotile.emulator._types import F32, FLOATS, PRED, WIDE_FLOATS, Type

# These three find the error among significands, where it cannot underflow.


def _product(a: Array, b: Array) -> Exact:
    (x, x_exponent), (y, y_exponent), value = np.frexp(a), np.frexp(b), a * b
    product, error = rounding.two_product(x, y)
    return value, (product - np.ldexp(value, -x_exponent - y_exponent)) + error


def _quotient(a: Array, b: Array) -> Exact:
    (x, x_exponent), (y, y_exponent), value = np.frexp(a), np.frexp(b), a / b
    product, error = rounding.two_product(np.ldexp(value, y_exponent - x_exponent), y)
    return value, ((x - product) - error) * np.sign(b)


def _root(a: Array) -> Exact:
    value = np.sqrt(a)
    root, exponent = np.frexp(value)
    product, error = rounding.two_product(root, root)
    return value, (np.ldexp(a, -2 * exponent) - product) - error


def _quick_quotient(a: Array, b: Array) -> Array:
    """It multiplies by the reciprocal, which is flushed to zero if it is subnormal."""
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)


# For each: its operands, NumPy's function where that rounds to nearest, and its exact result.
_ARITHMETIC: dict[str, tuple[int, Callable[..., Array] | None, Callable[..., Exact]]] = {
    "add": (2, np.add, rounding.two_sum),
    "sub": (2, np.subtract, lambda a, b: rounding.two_sum(a, -b)),
    "mul": (2, np.multiply, _product),
    "fma": (3, None, rounding.fused),
    "mad": (3, None, rounding.fused),
    "div": (2, np.divide, _quotient),
    "rcp": (1, np.reciprocal, lambda a: _quotient(np.ones_like(a), a)),
    "sqrt": (1, np.sqrt, _root),
}
_APPROXIMATE: dict[str, Callable[[Array], Array]] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rsqrt": lambda a: 1 / np.sqrt(a),
}


def clamped(value: Array) -> Array:
    """Between 0 and 1, with NaN as 0."""
    return np.where(value > 0, np.minimum(value, 1), 0).astype(value.dtype)


def _numeric(op: Decoder, t: Type, function: Callable[..., Array], count: int) -> Step:
    """The step for a function from widened operands to a result in the type's format."""
    form, flushes, limit = rounding.format_of(t), op.option("ftz"), op.option("sat", "relu")
    if t.name in WIDE_FLOATS and not (flushes or limit):
        return op.compute(lambda *values: canonical(function(*values)), t, *[t] * count)
    op.cost += 8 if t.name in WIDE_FLOATS else 30 * t.bits // 16

    def single(*operands: Array) -> Array:
        values = [widen(each, form) for each in operands]
        result = function(*[flushed(each, form) for each in values] if flushes else values)
        if not (flushes or limit):
            return result
        value = flushed(widen(result, form), form) if flushes else widen(result, form)
        value = clamped(value) if limit == "sat" else np.maximum(value, 0) if limit else value
        return canonical(narrow(value, form))

    return op.compute(pairwise(single, t), t, *[t] * count)


@typed(" ".join(_ARITHMETIC), (*FLOATS, "f32x2"))
def arithmetic(op: Decoder, t: Type) -> Step:
    count, native, exact = _ARITHMETIC[op.name]
    if t.bits == 16 and op.option("f32"):  # only the last operand and the result are float32
        op.option("rn")
        half = rounding.format_of(t)
        wide: Callable[..., Array] = native or rounding.fused_32
        types = [t] * (count - 1)
        return op.compute(
            lambda *x: wide(*[widen(h, half) for h in x[:-1]], x[-1]), F32, *types, F32
        )
    form, name, mode = rounding.format_of(t), op.name, op.option(*rounding.MODES) or "rn"
    if op.option("approx", "full") == "approx" and name == "div":
        native = _quick_quotient
    if mode == "rn" and t.name in WIDE_FLOATS and native:
        return _numeric(op, t, native, count)
    if mode == "rn" and t is F32:
        op.cost = 8
        return _numeric(op, t, rounding.fused_32, count)
    if mode == "rn" and native:  # float32 has over twice their digits, so rounding twice is safe
        return _numeric(op, t, lambda *values: narrow(native(*values), form), count)
    op.cost = 50
    if count == 3 and form.name != "f64":
        exact = lambda a, b, c: rounding.two_sum(a * b, c)  # noqa: E731  (the product is exact)

    def function(*operands: Array) -> Array:
        values = [each.astype(np.float64, copy=False) for each in operands]
        value, error = exact(*values)
        if mode != "rn":
            is_regular = np.isfinite(sum(each * 0 for each in values)) & (values[-1] != 0)
            error = np.where(np.isinf(value) & is_regular, -value, error)  # it overflowed
        if mode == "rm" and name in ("add", "sub", "fma", "mad"):  # here x − x is −0
            mirrored = exact(-values[0], *values[1:-1], -values[-1])[0]
            value = np.where(value == 0, -mirrored, value)
        return rounding.round_exact((value, error), form, mode)

    return _numeric(op, t, function, count)


@typed(" ".join(_APPROXIMATE), FLOATS)
def approximate(op: Decoder, t: Type) -> Step:
    op.require("approx")
    function, form = _APPROXIMATE[op.name], rounding.format_of(t)
    op.cost = 8
    return _numeric(op, t, lambda a: narrow(function(a.astype(np.float64)), form), 1)


@typed("abs neg", FLOATS)
def sign(op: Decoder, t: Type) -> Step:
    function, form = np.abs if op.name == "abs" else np.negative, rounding.format_of(t)
    return _numeric(op, t, lambda a: narrow(function(a), form), 1)


@typed("min max", FLOATS)
def extreme(op: Decoder, t: Type) -> Step:
    """A NaN loses unless .NaN is given, and −0 is less than +0."""
    form, is_min, keeps_nan = rounding.format_of(t), op.name == "min", op.option("NaN")
    choose = (np.minimum if is_min else np.maximum) if keeps_nan else np.fmin if is_min else np.fmax
    tie = np.bitwise_or if is_min else np.bitwise_and
    op.cost = 6

    def function(a: Array, *others: Array) -> Array:
        for b in others:
            bits = f"u{a.itemsize}"
            a = np.where(a == b, tie(a.view(bits), b.view(bits)).view(a.dtype), choose(a, b))
        return narrow(a, form)

    return _numeric(op, t, function, 3 if len(op.instruction.operands) == 4 else 2)


@typed("copysign", WIDE_FLOATS)
def copy_sign(op: Decoder, t: Type) -> Step:
    return op.compute(lambda sign, size: np.copysign(size, sign), t, t, t)


@typed("testp", WIDE_FLOATS)
def classify(op: Decoder, t: Type) -> Step:
    smallest = rounding.format_of(t).smallest
    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= smallest) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < smallest) & (a != 0),
    }
    return op.compute(tests[op.require(*tests)], PRED, t)
