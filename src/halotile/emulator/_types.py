"""The types of PTX, and the NumPy types that hold them."""

from typing import Any, NamedTuple

import numpy as np


class Type(NamedTuple):
    name: str
    kind: str  # "b", "u", "s", "f" or "pred"
    bits: int
    dtype: np.dtype[Any]  # floats narrower than 32 bits, and pairs of them, are held as their bits

    @property
    def size(self) -> int:
        return self.bits // 8


def _type(name: str, kind: str, bits: int, code: str) -> tuple[str, Type]:
    return name, Type(name, kind, bits, np.dtype(f"{code}{bits // 8}"))


TYPES = dict(
    [
        ("pred", Type("pred", "pred", 1, np.dtype(bool))),
        *(_type(f"{k}{n}", k, n, "i" if k == "s" else "u") for k in "bus" for n in (8, 16, 32, 64)),
        *(_type(f"f{n}", "f", n, "f") for n in (32, 64)),
        *(_type(name, "f", 16, "u") for name in ("f16", "bf16", "e4m3x2", "e5m2x2")),
        *(_type(name, "f", 32, "u") for name in ("f16x2", "bf16x2", "tf32")),
        *(_type(name, "b", 32, "u") for name in ("u16x2", "s16x2")),
        _type("f32x2", "f", 64, "u"),
        _type("b128", "b", 128, "V"),
    ]
)
PRED, B32, B64 = (TYPES[name] for name in ("pred", "b32", "b64"))
U32, U64, S32, F32 = (TYPES[name] for name in ("u32", "u64", "s32", "f32"))

BITS = ("b16", "b32", "b64")
SIGNED = ("s16", "s32", "s64")
INTEGERS = (*SIGNED, "u16", "u32", "u64")
BYTES = ("b8", "u8", "s8")
HALVES = ("f16", "bf16", "f16x2", "bf16x2")
WIDE_FLOATS = ("f32", "f64")
FLOATS = (*WIDE_FLOATS, *HALVES)
SCALARS = (*BITS, *INTEGERS, *FLOATS)


def unsigned(of: Type) -> Type:
    return TYPES[f"u{of.bits}"]


def doubled(of: Type) -> Type:
    """The integer type of twice the width."""
    return TYPES[f"{of.kind}{2 * of.bits}"]
