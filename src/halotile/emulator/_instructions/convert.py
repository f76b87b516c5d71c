"""Moves, and conversions between types and between address spaces."""

from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._decoder import Decoder, assignment, instruction, typed
from halotile.emulator._instructions import rounding
from halotile.emulator._instructions.floating import clamped
from halotile.emulator._instructions.packed import pack, unpack
from halotile.emulator._regions import FIRST_ARGUMENT, PARAMETERS, REGION_SHIFT, WINDOWS, base_of
from halotile.emulator._state import Group, Step
from halotile.emulator._syntax import Several
from halotile.emulator._types import FLOATS, INTEGERS, PRED, SCALARS, TYPES, U64, Type

_WHOLE = ("rni", "rzi", "rmi", "rpi")
_NUMBERS = ("u8", "s8", *INTEGERS, *FLOATS, "e4m3x2", "e5m2x2")
Conversion = Callable[[Array], Array]


def _part_type(op: Decoder, t: Type, count: int) -> Type:
    if count not in (1, 2, 4) or t.bits < 8 * count:
        op.fail(f"cannot split .{t.name} into {count} parts")
    return TYPES[f"b{t.bits // count}"]


@typed("mov", (*SCALARS, "pred", "b128"))
def move(op: Decoder, t: Type) -> Step:
    if isinstance(op.peek(), Several):
        items = op.items()
        targets = [op.writer(each, _part_type(op, t, len(items))) for each in items]
        read = op.source(t)
        op.cost = 3

        def split(group: Group) -> None:
            word = read(group)
            parts = unpack(word, len(targets)) if len(targets) > 1 else [word]
            for write, part in zip(targets, parts, strict=True):
                write(group, part)

        return split
    write, items = op.target(t), op.items()
    if len(items) == 1:
        read = op.reader(items[0], t)
        return lambda group: write(group, read(group))
    part = _part_type(op, t, len(items))
    op.cost = 4
    return assignment(write, lambda *parts: pack(parts), [op.reader(x, part) for x in items])


def _between_integers(op: Decoder, result: Type, source: Type) -> Conversion:
    if not op.option("sat"):
        return lambda a: a.astype(result.dtype)
    ranges = np.iinfo(result.dtype), np.iinfo(source.dtype)
    low, high = max(each.min for each in ranges), min(each.max for each in ranges)
    return lambda a: np.clip(a, low, high).astype(result.dtype)


def _to_integer(op: Decoder, result: Type, source: Type) -> Conversion:
    """It saturates. NaN gives zero, or the top bit alone where either type has 64 bits."""
    whole, form = rounding.TO_INTEGER[op.require(*_WHOLE)[:2]], rounding.format_of(source)
    flushes, _ = op.option("ftz"), op.option("sat")
    info = np.iinfo(result.dtype)
    top_bit = np.array(1 << result.bits - 1, f"u{result.size}").view(result.dtype)
    for_nan = top_bit if 64 in (result.bits, source.bits) else result.dtype.type(0)

    def convert(a: Array) -> Array:
        value = rounding.widen(a, form)
        value = whole(rounding.flushed(value, form) if flushes else value).astype(np.float64)
        number = np.maximum(value, info.min).astype(result.dtype)
        number = np.where(value >= float(info.max), result.dtype.type(info.max), number)
        return np.where(np.isnan(value), for_nan, number)

    return convert


def _exactly(a: Array) -> rounding.Exact:
    if a.itemsize < 8:
        return a.astype(np.float64), np.zeros((1, 1))
    return rounding.two_sum((a >> 32).astype(np.float64) * 2.0**32, (a & 0xFFFFFFFF).astype(float))


def _to_float(op: Decoder, result: Type, source: Type) -> Conversion:
    form, single = rounding.format_of(result), rounding.FORMATS["f32"]
    mode, whole = op.option(*rounding.MODES, "rna") or "rn", op.option(*_WHOLE)
    flushes, limit, finite = op.option("ftz"), op.option("sat", "relu"), op.option("satfinite")
    if mode == "rna" and form.name != "tf32":
        op.unknown()

    def convert(a: Array) -> Array:
        if source.kind != "f":
            if mode == "rn" and form.digits >= 24 and not limit:
                return a.astype(result.dtype)
            exact = _exactly(a)
            if form.name == "f64" and not limit:
                return rounding.round_exact(exact, form, mode)
            value = rounding.to_odd(exact)
        else:
            value = rounding.widen(a, rounding.format_of(source))
        value = rounding.flushed(value, single) if flushes and source.name == "f32" else value
        value = rounding.TO_INTEGER[whole[:2]](value) if whole else value
        value = clamped(value) if limit == "sat" else np.maximum(value, 0) if limit else value
        value = rounding.narrow(value, form, mode, bool(finite))
        if mode == "rna":  # which only drops the low bits of a NaN
            return np.where(np.isnan(a), a.view(np.uint32) & 0xFFFFE000, value)
        value = rounding.flushed(value, form) if flushes and form is single else value
        return value if source.name in ("f64", "bf16") else rounding.canonical(value)

    return convert


@typed("cvt", _NUMBERS)
def convert(op: Decoder, source: Type) -> Step:
    result = op.type((*_NUMBERS, "tf32"))
    is_pair, from_pair = result.name.endswith("x2"), source.name.endswith("x2")
    if from_pair > is_pair or (is_pair and not from_pair and source.name != "f32"):
        op.unknown()
    if result.kind == "f":
        function, op.cost = _to_float(op, result, source), 10
    elif source.kind == "f":
        function, op.cost = _to_integer(op, result, source), 10
    else:
        function = _between_integers(op, result, source)
    write, a = op.target(result, wider=True), op.source(source, wider=True)
    if from_pair:
        return assignment(write, lambda a: pack([*map(function, unpack(a))]), [a])
    if is_pair:  # the first source goes to the upper half
        sources = [a, op.source(source)]
        return assignment(write, lambda a, b: pack([function(b), function(a)]), sources)
    return assignment(write, function, [a])


@typed("cvta", ("u64", "u32"))
def convert_address(op: Decoder, t: Type) -> Step:
    is_to, name = op.option("to"), op.space()
    window = base_of(WINDOWS[name]) % 2**t.bits if name in WINDOWS else 0
    if not window:
        return op.compute(np.asarray, t, t)
    return op.compute(lambda a: a - window if is_to else a + window, t, t)


@instruction("isspacep")
def is_in_space(op: Decoder) -> Step:
    name = op.space()
    if name in WINDOWS or name == "param":
        number = WINDOWS.get(name, PARAMETERS)
        return op.compute(lambda a: a >> REGION_SHIFT == number, PRED, U64)
    if name != "global":
        op.unknown()
    return op.compute(lambda a: a >> REGION_SHIFT >= FIRST_ARGUMENT, PRED, U64)
