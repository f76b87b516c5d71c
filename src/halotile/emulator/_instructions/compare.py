"""Comparisons and selections."""

from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._decoder import Decoder, typed
from halotile.emulator._instructions import rounding
from halotile.emulator._instructions.packed import pack, unpack
from halotile.emulator._state import Group, Step
from halotile.emulator._types import BITS, HALVES, INTEGERS, PRED, SCALARS, WIDE_FLOATS, Type

Test = Callable[[Array, Array], Array]
_ORDERED: dict[str, Test] = {
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_INTEGER = _ORDERED | {"ne": np.not_equal}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_FLOAT: dict[str, Test] = _ORDERED | {
    "ne": lambda a, b: (a < b) | (a > b),
    "neu": np.not_equal,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_JOIN = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_SELECTABLE = (*BITS, *INTEGERS, *WIDE_FLOATS)


def _test(op: Decoder, t: Type) -> Test:
    if t.kind != "f":
        name = op.require(*_INTEGER, *_UNSIGNED)
        return _INTEGER[_UNSIGNED.get(name, name)]
    test, form = _FLOAT[op.require(*_FLOAT)], rounding.format_of(t)
    if op.option("ftz"):
        return lambda *pair: test(*[rounding.flushed(rounding.widen(x, form), form) for x in pair])
    return lambda a, b: test(rounding.widen(a, form), rounding.widen(b, form))


def _outcomes(op: Decoder, t: Type, count: int) -> Callable[[Group], list[Array]]:
    """For a pair, each half's outcome. Otherwise the outcome and, if `count` is 2, its opposite."""
    test, join, is_pair = _test(op, t), op.option(*_JOIN), t.name.endswith("x2")
    a, b = op.source(t), op.source(t)
    c = op.source(PRED) if join else None

    def outcomes(group: Group) -> list[Array]:
        if is_pair:
            found = [*map(test, unpack(a(group)), unpack(b(group)))]
        else:
            found = [test(a(group), b(group))]
            if count == 2:
                found.append(~found[0])
        return [_JOIN[join](each, c(group)) for each in found] if c else found

    return outcomes


@typed("setp", SCALARS)
def set_predicate(op: Decoder, t: Type) -> Step:
    targets = [op.writer(each, PRED) for each in op.items(bracket="|")]
    outcomes = _outcomes(op, t, len(targets))
    op.cost = 2

    def step(group: Group) -> None:
        for write, outcome in zip(targets, outcomes(group), strict=False):
            write(group, outcome)

    return step


@typed("set", SCALARS)
def set_number(op: Decoder, t: Type) -> Step:
    """True is 1.0 in a float, and all ones in an integer."""
    result = op.type(("u16", "s16", "u32", "s32", "f32", *HALVES))
    write, outcomes, is_pair = op.target(result), _outcomes(op, t, 1), t.name.endswith("x2")
    if result.name.endswith("x2") > is_pair or (is_pair and result.name in ("f16", "bf16", "f32")):
        op.unknown()
    bits = f"u{result.size // (1 + is_pair)}"
    true = ~np.zeros((1, 1), bits)
    if result.kind == "f":
        true = rounding.narrow(np.ones((1, 1)), rounding.format_of(result)).view(bits)
    op.cost = 8

    def step(group: Group) -> None:
        numbers = [true * outcome for outcome in outcomes(group)]
        write(group, pack(numbers) if is_pair else numbers[0])

    return step


def _choose(a: Array, b: Array, condition: Array) -> Array:
    if condition.size == 1:
        return a if condition.item() else b
    return np.where(condition, a, b)


@typed("selp", _SELECTABLE)
def select(op: Decoder, t: Type) -> Step:
    op.cost = 2
    return op.compute(_choose, t, t, t, PRED)


@typed("slct", ("s32", "f32"))
def select_by_sign(op: Decoder, t: Type) -> Step:
    result = op.type(_SELECTABLE)
    least = np.nextafter(np.float32(-(2.0**-126)), 0) if op.option("ftz") else 0
    return op.compute(lambda a, b, c: _choose(a, b, c >= least), result, result, result, t)
