"""Registers that hold several numbers, such as a pair of halves."""

from collections.abc import Callable, Sequence

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._types import Type


def unpack(word: Array, count: int = 2) -> list[Array]:
    """A register's equal parts, from the lowest."""
    parts = np.ascontiguousarray(word)[..., None].view(f"u{word.itemsize // count}")
    return [parts[..., index] for index in range(count)]


def pack(parts: Sequence[Array]) -> Array:
    size, total = parts[0].itemsize, parts[0].itemsize * len(parts)
    joined = np.empty((*np.broadcast(*parts).shape, len(parts)), f"u{size}")
    for index, part in enumerate(parts):
        joined[..., index] = part.view(joined.dtype)
    return joined.view(f"{'V' if total > 8 else 'u'}{total}")[..., 0]


def pairwise(function: Callable[..., Array], t: Type) -> Callable[..., Array]:
    """A function of single numbers, applied to each half of a packed pair if the type is one."""
    if not t.name.endswith("x2"):
        return function
    return lambda *words: pack([*map(function, *map(unpack, words))])
