"""Single instructions against Python's exact integers and fractions, and CUDA's math library."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from halotile import emulator

COUNT = 192
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def execute(code, result, *operands):
    """Run `code`, which sets d from a, b, c and e, once for each element of the operands."""
    arrays = [np.zeros(len(operands[0]), result), *operands]
    head, body = [], [".reg .b64 at, i; .reg .pred p, q; cvt.u64.u32 i, %tid.x;"]
    for name, array in zip("dabce", arrays, strict=False):
        bits = 8 * array.itemsize
        head.append(f".param .u64 array_{name}")
        body.append(f".reg .b{bits} {name}; .reg .b64 at_{name}; ld.param.u64 at, [array_{name}];")
        body.append(f"mad.lo.u64 at_{name}, i, {bits // 8}, at; ld.b{bits} {name}, [at_{name}];")
    body.append(f"{code}; st.b{8 * arrays[0].itemsize} [at_d], d;")
    ptx = f".version 8.0 .target sm_90 .entry k({', '.join(head)}) {{ {' '.join(body)} }}"
    emulator.Module.from_ptx(ptx).launch("k", 1, len(arrays[0]), arrays)
    return arrays[0]


def integers(dtype, seed):
    """Edge cases, and numbers of every length."""
    random, info = np.random.default_rng(seed), np.iinfo(dtype)
    values = random.integers(info.min, info.max, COUNT, dtype, endpoint=True)
    values >>= random.integers(0, info.bits, COUNT).astype(dtype) * (np.arange(COUNT) % 2 == 0)
    edges = np.array([info.min, info.max, 0, 1, -1 if info.min else 2], dtype)
    values[:25] = np.tile(edges, 5) if seed % 2 else edges.repeat(5)
    return values


def quotient(a, b):
    return math.trunc(Fraction(a, b)) if b else -1


INTEGER_RULES = {
    "mul.hi.T d, a, b": lambda a, b, c, n: a * b >> n,
    "mad.lo.T d, a, b, c": lambda a, b, c, n: a * b + c,
    "mad.hi.T d, a, b, c": lambda a, b, c, n: (a * b >> n) + c,
    "div.T d, a, b": lambda a, b, c, n: quotient(a, b),
    "rem.T d, a, b": lambda a, b, c, n: a - b * quotient(a, b) if b else -1,
    "min.T d, a, b": lambda a, b, c, n: min(a, b),
    "sad.T d, a, b, c": lambda a, b, c, n: abs(a - b) + c,
    "shr.T d, a, 7": lambda a, b, c, n: a >> 7,
    "shr.T d, a, 65537": lambda a, b, c, n: a >> n,
    "shl.T d, a, 64": lambda a, b, c, n: 0,
    "setp.lt.T p|q, a, b; selp.T d, c, 5, q": lambda a, b, c, n: 5 if a < b else c,
    "add.cc.T d, a, b; addc.T d, c, 0": lambda a, b, c, n: c + (a % 2**n + b % 2**n >> n),
    "sub.cc.T d, a, b; subc.T d, c, 0": lambda a, b, c, n: c - (a % 2**n < b % 2**n),
}


@pytest.mark.parametrize("rule", INTEGER_RULES)
def test_integer_arithmetic(rule):
    for kind in ("s16", "u16", "s32", "u32", "s64", "u64"):
        bits = int(kind[1:])
        operands = [integers(f"{'iu'[kind[0] == 'u']}{bits // 8}", seed) for seed in range(3)]
        rows = zip(*(each.tolist() for each in operands), strict=True)
        expected = [INTEGER_RULES[rule](*row, bits) % 2**bits for row in rows]
        assert execute(rule.replace("T", kind), f"u{bits // 8}", *operands).tolist() == expected


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def permuted(a, b, c):
    cells = (b << 32 | a).to_bytes(8, "little")
    nibbles = [c >> 4 * i & 15 for i in range(4)]
    picked = [255 * (cells[n - 8] >> 7) if n > 7 else cells[n] for n in nibbles]
    return int.from_bytes(bytes(picked), "little")


def fields(word, bits):
    return [word >> at & 2**bits - 1 for at in range(0, 32, bits)]


WORD_RULES = {
    "popc.b32 d, a": lambda a, b, c: a.bit_count(),
    "clz.b32 d, a": lambda a, b, c: 32 - a.bit_length(),
    "bfind.u32 d, a": lambda a, b, c: a.bit_length() - 1,
    "bfind.s32 d, a": lambda a, b, c: max(signed(a), ~signed(a)).bit_length() - 1,
    "bfind.shiftamt.u32 d, a": lambda a, b, c: 32 - a.bit_length() if a else -1,
    "brev.b32 d, a": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "bfe.u32 d, a, b, c": lambda a, b, c: a >> b % 256 & 2 ** (c % 256) - 1,
    "bfe.s32 d, a, 27, 9": lambda a, b, c: signed(a) >> 27,
    "bfe.s32 d, a, 3, 9": lambda a, b, c: signed(a >> 3, 9),
    "bfi.b32 d, a, b, 8, 12": lambda a, b, c: b & ~0xFFF00 | a % 4096 << 8,
    "szext.wrap.s32 d, a, 37": lambda a, b, c: signed(a, 5),
    "bmsk.clamp.b32 d, 28, 9": lambda a, b, c: 0xF0000000,
    "fns.b32 d, a, 4, 2": lambda a, b, c: [*(i for i in range(4, 32) if a >> i & 1), -1, -1][1],
    "shf.l.wrap.b32 d, a, b, c": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "shf.r.clamp.b32 d, a, b, c": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "lop3.b32 d, a, b, c, 0xCA": lambda a, b, c: a & b | ~a & c,
    "prmt.b32 d, a, b, c": permuted,
    "prmt.b32 d, a, b, 0x5B07": lambda a, b, c: permuted(a, b, 0x5B07),
    "mul24.hi.s32 d, a, b": lambda a, b, c: signed(a, 24) * signed(b, 24) >> 16,
    "add.sat.s32 d, a, b": lambda a, b, c: max(-(2**31), min(signed(a) + signed(b), 2**31 - 1)),
    "cvt.sat.s8.s32 d, a": lambda a, b, c: max(-128, min(signed(a), 127)),
    "cvt.s32.s8 d, a": lambda a, b, c: signed(a, 8),
    "dp4a.s32.u32 d, a, b, c": lambda a, b, c: (
        c + sum(signed(x, 8) * y for x, y in zip(fields(a, 8), fields(b, 8), strict=True))
    ),
    "vabsdiff4.u32.u32.u32.add d, a, b, c": lambda a, b, c: (
        c + sum(abs(x - y) for x, y in zip(fields(a, 8), fields(b, 8), strict=True))
    ),
    "max.s16x2.relu d, a, a": lambda a, b, c: sum(
        max(signed(a >> at, 16), 0) << at for at in (0, 16)
    ),
    "{.reg .b16 x, y; mov.b32 {x, y}, a; mov.b32 d, {y, x};}": lambda a, b, c: a << 16 | a >> 16,
}


@pytest.mark.parametrize("rule", WORD_RULES)
def test_bit_instructions(rule):
    operands = [integers("u4", seed) for seed in range(3)]
    rows = zip(*(each.tolist() for each in operands), strict=True)
    assert execute(rule, "u4", *operands).tolist() == [WORD_RULES[rule](*r) % 2**32 for r in rows]


def rounded(exact, dtype, mode):
    info = ml_dtypes.finfo(dtype)
    power = exact.numerator.bit_length() - exact.denominator.bit_length()
    power -= abs(exact) < Fraction(2) ** power
    unit = Fraction(2) ** (max(power, info.minexp) - info.nmant)
    whole = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode]
    value = whole(exact / unit) * unit
    if abs(value) <= float(info.max):
        return float(value)
    is_towards_zero = mode in ("rz", "rm" if exact > 0 else "rp")
    return (float(info.max) if is_towards_zero else math.inf) * (1 if exact > 0 else -1)


def floats(kind, seed):
    """Finite and not zero. Half have few digits, which makes ties."""
    random, dtype = np.random.default_rng(seed), FLOATS[kind]
    values = random.uniform(1, 2, COUNT) * random.choice([-1, 1], COUNT)
    digits = 2.0 ** (ml_dtypes.finfo(dtype).nmant // 2 + 1)
    values[::2] = np.round(values[::2] * digits) / digits
    values = np.ldexp(values, random.integers(-13, 13, COUNT))
    values[0] = ml_dtypes.finfo(dtype).max
    return values.astype(dtype)


def fractions(array):
    return [Fraction(float(x)) if array.dtype.kind not in "iu" else Fraction(int(x)) for x in array]


FLOAT_RULES = {
    "add d, a, b": lambda a, b, c: a + b,
    "sub d, a, b": lambda a, b, c: a - b,
    "mul d, a, b": lambda a, b, c: a * b,
    "fma d, a, b, c": lambda a, b, c: a * b + c,
    "div d, a, b": lambda a, b, c: a / b,
}


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.parametrize("rule", FLOAT_RULES)
def test_float_arithmetic_rounds_once_in_each_direction(rule, kind):
    operands = [floats(kind, seed) for seed in range(3)]
    exact = [*map(FLOAT_RULES[rule], *map(fractions, operands))]
    for mode in ("rn", "rz", "rm", "rp") if kind in ("f32", "f64") else ["rn"]:
        result = execute(rule.replace(" ", f".{mode}.{kind} ", 1), FLOATS[kind], *operands)
        assert result.astype(float).tolist() == [rounded(x, FLOATS[kind], mode) for x in exact]


def extremes(kind, seed):
    """Numbers whose products, quotients and sums underflow or overflow."""
    random, info = np.random.default_rng(seed), ml_dtypes.finfo(FLOATS[kind])
    least, most = info.minexp - info.nmant, info.maxexp
    powers = [least + 3, info.minexp, info.minexp // 2, least // 2, 0, most // 2, most - 1]
    values = random.uniform(1, 1.9, COUNT) * random.choice([-1, 1], COUNT)
    values = np.ldexp(values, random.choice(powers, COUNT) - random.integers(0, 3, COUNT))
    return values.astype(FLOATS[kind])


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.parametrize("rule", FLOAT_RULES)
def test_float_arithmetic_rounds_once_at_the_ends_of_the_range(rule, kind):
    operands = [extremes(kind, seed) for seed in range(3)]
    operands[2][::8] = 0
    exact = [*map(FLOAT_RULES[rule], *map(fractions, operands))]
    for mode in ("rn", "rz", "rm", "rp") if kind in ("f32", "f64") else ["rn"]:
        result = execute(rule.replace(" ", f".{mode}.{kind} ", 1), FLOATS[kind], *operands)
        assert result.astype(float).tolist() == [rounded(x, FLOATS[kind], mode) for x in exact]


def test_fma_has_no_overflow_on_the_way():
    a, b = np.float64([2.0**512]), np.float64([-(2.0**1023)])
    assert execute("fma.rn.f64 d, a, a, b", "f8", a, b).tolist() == [2.0**1023]


def test_directed_square_roots_enclose_the_root():
    a = np.abs(extremes("f64", 0))
    below, above = (execute(f"sqrt.{mode}.f64 d, a", "f8", a) for mode in ("rm", "rp"))
    assert (above <= np.nextafter(below, INF)).all()
    for low, square, high in zip(*map(fractions, (below, a, above)), strict=True):
        assert low**2 <= square <= high**2


def test_fma_is_not_fooled_by_a_tie_in_float64():
    a, c = np.float32([1 + 2**-12] * 2), np.float32([2**-70, -(2**-70)])
    result = execute("fma.rn.f32 d, a, a, b", "f4", a, c)
    assert result.tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11]


@pytest.mark.parametrize("steps", [2**22, 2**22 + 1, 2**23 - 1, -(2**22)])
def test_fma_is_not_fooled_by_a_tie_between_subnormals(steps):
    # The products are ±2⁻¹⁵⁰·(1 + 2⁻³⁶) and ±2⁻¹⁵⁰·(1 − 2⁻⁴⁶): half a step, all but exactly.
    a = np.float32([1 + 2**-12, -1 - 2**-12, 1 + 2**-23, -1 - 2**-23]) * np.float32(2**-75)
    b = np.float32([1 - 2**-12 + 2**-24] * 2 + [1 - 2**-23] * 2) * np.float32(2**-75)
    c = np.float32([steps * 2**-149] * 4)
    result = execute("fma.rn.f32 d, a, b, c", "f4", a, b, c).astype(float) * 2**149
    assert result.tolist() == [steps + 1, steps - 1, steps, steps]


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
def test_conversions_to_floats(mode):
    sources = {
        "f64": floats("f64", 0) * 2.0**-8,
        "s64": integers("i8", 0),
        "u32": integers("u4", 0),
    }
    for kind, dtype in FLOATS.items():
        for source, values in sources.items():
            result = execute(f"cvt.{mode}.{kind}.{source} d, a", dtype, values).astype(float)
            assert result.tolist() == [rounded(x, dtype, mode) for x in fractions(values)]


NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("code", "given", "result", "expected"),
    [
        ("cvt.rni.s32.f32 d, a", [0.5, 1.5, -2.5, 3e9, NAN], "i4", [0, 2, -2, 2**31 - 1, 0]),
        ("cvt.rmi.u32.f32 d, a", [-0.5, 1.9, INF], "u4", [0, 1, 2**32 - 1]),
        ("cvt.rzi.s64.f32 d, a", [-1.9, 1e30, -INF], "i8", [-1, 2**63 - 1, -(2**63)]),
        ("cvt.rpi.f32.f32 d, a", [-0.5, 1.1], "f4", [-0.0, 2.0]),
        ("cvt.sat.f32.f32 d, a", [-1, 0.25, 7, NAN], "f4", [0.0, 0.25, 1.0, 0.0]),
        ("cvt.rna.tf32.f32 d, a", [1 + 2**-11], "f4", [1 + 2**-10]),
        ("cvt.rn.f16x2.f32 d, a, 0f3F800000", [2], "u4", [0x40003C00]),
        ("cvt.rn.satfinite.e4m3x2.f32 d, a, 0f3F800000", [-1e9], "u2", [0xFE38]),
        ("mul.ftz.f32 d, a, 0.5", [-(2**-126), 1], "f4", [-0.0, 0.5]),
        ("sub.rm.f32 d, a, a", [1], "f4", [-0.0]),
        ("sqrt.rp.f32 d, a", [2, 4], "f4", [1.4142136573791504, 2.0]),
        ("max.f32 d, a, 0f80000000", [NAN, 0, -1], "f4", [-0.0, 0.0, -0.0]),
        ("min.NaN.f32 d, a, 1.0", [NAN, 0], "f4", [NAN, 0.0]),
        ("set.ltu.f32.f32 d, a, 1.0", [NAN, 0, 1], "f4", [1.0, 1.0, 0.0]),
        ("set.ne.u32.f32 d, a, 1.0", [NAN, 0], "i4", [0, -1]),
    ],
)
def test_special_values(code, given, result, expected):
    assert repr(execute(code, result, np.float32(given)).tolist()) == repr(expected)


def test_float32_in_pairs_and_mixed_with_halves():
    a, b, h = floats("f32", 0), floats("f32", 1), floats("f16", 2)
    pairs = execute("fma.rn.f32x2 d, a, b, b", "u8", a.view("u8"), b.view("u8"))
    assert pairs.tobytes() == execute("fma.rn.f32 d, a, b, b", "f4", a, b).tobytes()
    mixed = execute("fma.rn.f32.f16 d, a, a, b", "f4", h, b)
    np.testing.assert_array_equal(mixed, h.astype("f4") ** 2 + b)


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_a_packed_pair_is_two_single_instructions(kind):
    a, b, c = (floats(kind, seed) for seed in range(3))
    for code in ("fma.rn.relu.T d, a, b, c", "max.T d, a, b", "neg.T d, a", "set.gt.T.T d, a, b"):
        pairs = execute(code.replace("T", f"{kind}x2"), "u4", *(x.view("u4") for x in (a, b, c)))
        assert pairs.tobytes() == execute(code.replace("T", kind), "u2", a, b, c).tobytes()


LIBRARY = {
    "exp(x)": np.exp,
    "sqrt(x)": np.sqrt,
    "tanh(x)": np.tanh,
    "sin(x)": np.sin,
    "log(x)": np.log,
    "3 / x": lambda x: 3 / x,
    "pow(x, T(1.5))": lambda x: np.abs(x) ** 1.5 * np.where((x < 0) & (x > -INF), NAN, 1),
    "fmod(x, T(3))": lambda x: np.fmod(x, 3),
}


@pytest.mark.parametrize("arch", ["sm_75", "sm_120"])
@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_the_math_library_is_as_accurate_as_cuda_says(name, dtype, arch):
    calls = "".join(f"out[{i} * blockDim.x] = {call};" for i, call in enumerate(LIBRARY))
    source = (
        f"__global__ void k(T* in, T* out) {{ T x = in[threadIdx.x]; out += threadIdx.x; {calls} }}"
    )
    x = np.random.default_rng(0).normal(0, 1, COUNT) * np.logspace(-6, 12, COUNT)
    x = np.append(x, [0, INF, -INF, NAN, 1e-42]).astype(dtype)
    out = np.zeros((len(LIBRARY), len(x)), dtype)
    emulator.Module.from_cuda(source, arch, defines={"T": name}).launch("k", 1, len(x), [x, out])
    with np.errstate(all="ignore"):
        expected = np.array([function(x.astype(float)) for function in LIBRARY.values()], dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(out, expected, 4 * info.eps, 2 * info.smallest_subnormal)
