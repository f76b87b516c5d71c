"""An array's form: all that a bound call depends on and that can be read in no time."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from halotile._core.libraries import library_of
from halotile._core.resident import DeviceArray

_ABSENT = ()  # the form of an argument that is None
_MOST_KINDS = 64


def _of_foreign(a: DeviceArray) -> Hashable:
    return DeviceArray, a.shape, a.strides, a.dtype, a.ordinal, a.pointer & 15


def _of_other(value: Any) -> Hashable:
    return None


_readers: dict[type, Callable[[Any], Hashable]] = {}


def form_of(value: Any) -> Hashable:
    """Its kind, shape, strides and type, and on a GPU its ordinal and alignment.

    None for a value that must be converted or checked first, such as a list.
    """
    kind = type(value)
    if kind is np.ndarray:
        return value.shape, value.strides, value.dtype
    if value is None:
        return _ABSENT
    return (_readers.get(kind) or _reader_for(value))(value)


def _reader_for(value: Any) -> Callable[[Any], Hashable]:
    kind = type(value)
    if len(_readers) >= _MOST_KINDS:
        _readers.clear()
    if library := library_of(value):
        return _readers.setdefault(kind, library.form_reader(kind))
    return _readers.setdefault(kind, _of_foreign if kind is DeviceArray else _of_other)
