"""Records: NamedTuples that reach generated code as a 64-bit word for each field."""

from __future__ import annotations

import functools
import struct
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from halotile._core.elements import Element, float64, int64
from halotile._cpu.pointers import Pointer
from halotile._cpu.values import Int, Value

if TYPE_CHECKING:
    from halotile._cpu.language import Kernel

R = TypeVar("R", bound=NamedTuple)


def packed(record: tuple[Any, ...]) -> bytes:
    """The words of a record of ints, floats and other such records."""
    return b"".join(
        packed(field)
        if isinstance(field, tuple)
        else struct.pack("d" if kind is float else "q", field)
        for kind, field in zip(_fields_of(type(record)).values(), record, strict=True)
    )


class Fields:
    """A packed record. Each field is read where it is used, so that it holds no register before."""

    def __init__(self, words: Pointer, record: type) -> None:
        self._words, self._fields = words, _fields_of(record)

    def __getattr__(self, name: str) -> Any:
        offset = 0
        for field, kind in self._fields.items():
            if field != name:
                offset += _words_in(kind)
            elif issubclass(kind, tuple):
                return Fields(self._words + offset, kind)
            else:
                return unchanging(self._words.cast(float64 if kind is float else int64)[offset])
        raise AttributeError(name)


def unchanging(loaded: Value) -> Value:
    """Tell LLVM that the memory behind this load stays as it is, so that it may load it again."""
    loaded.node.set_metadata("invariant.load", loaded.k.module.add_metadata([]))
    return loaded


def call_with(k: Kernel, routine: Value, record: tuple[Int | Pointer, ...]) -> None:
    """Call a routine that has too many arguments for registers: it gets (call, their address)."""
    words = k.stack(int64, len(record))
    for n, word in enumerate(record):
        words[n] = word.address if isinstance(word, Pointer) else k.index(word)
    k.call_address(routine, k.call, words)


def received(k: Kernel, kind: type[R], address: Value, **pointers: Element) -> R:
    """The record given to `call_with`. `pointers` gives the element type of each pointer in it."""
    words = {name: k.pointer(address, int64)[n] for n, name in enumerate(kind._fields)}
    typed = {name: k.pointer(words[name], element) for name, element in pointers.items()}
    make: Callable[..., R] = kind
    return make(**words | typed)


@functools.cache
def _fields_of(record: type) -> dict[str, type]:
    return typing.get_type_hints(record)


def _words_in(kind: type) -> int:
    if not issubclass(kind, tuple):
        return 1
    return sum(map(_words_in, _fields_of(kind).values()))
