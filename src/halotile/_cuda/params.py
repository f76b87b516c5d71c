"""A kernel's one parameter, a struct, laid out by C's rules from a NamedTuple.

    field                       member
    View, or None               a pointer, or a null one
    int                         int
    NumPy scalar                its own type
    NumPy array, plain tuple    an array
    NamedTuple                  a struct
    TensorMap                   a CUtensorMap

The NamedTuple has the names of the struct's members, in their order.
"""

from typing import Any, NamedTuple

import numpy as np

from halotile._core.integers import round_up
from halotile._cuda import tensor_map
from halotile._cuda.tensor_map import TensorMap
from halotile._cuda.views import View

MOST_BYTES = 32764  # CUDA's limit on a kernel's parameters, which was 4,096 before release 12.1
_POINTER_BYTES = 8


class Member(NamedTuple):
    name: str  # as C would spell it, such as "y.taps" or "axes[2].size"
    offset: int
    size: int
    value: Any


class Packed(NamedTuple):
    """`data` has zeros in the place of each pointer and tensor map."""

    data: bytes
    members: tuple[Member, ...]

    @property
    def pointers(self) -> list[Member]:
        return [member for member in self.members if isinstance(member.value, View)]

    @property
    def tensor_maps(self) -> list[Member]:
        return [member for member in self.members if isinstance(member.value, TensorMap)]


def pack(params: tuple[Any, ...]) -> Packed:
    members, size, _ = _lay_out(params, "")
    if size > MOST_BYTES:
        raise AssertionError(f"{type(params).__name__} has {size:,} bytes")
    data = bytearray(size)
    for name, offset, length, value in members:
        if isinstance(value, np.generic | np.ndarray):
            data[offset : offset + length] = value.tobytes()
        elif isinstance(value, View) and value.on_host:
            raise AssertionError(f"{name} is on the host")
    return Packed(bytes(data), tuple(members))


def _lay_out(value: Any, name: str) -> tuple[list[Member], int, int]:
    """The members that are not themselves structs, the size and the alignment."""
    if value is None or isinstance(value, View):
        return [Member(name, 0, _POINTER_BYTES, value)], _POINTER_BYTES, _POINTER_BYTES
    if isinstance(value, TensorMap):
        return [Member(name, 0, tensor_map.SIZE, value)], tensor_map.SIZE, tensor_map.ALIGNMENT
    if isinstance(value, int):
        value = np.int32(value)  # which refuses one that is too large
    if isinstance(value, np.generic | np.ndarray):
        return [Member(name, 0, value.nbytes, value)], value.nbytes, value.itemsize
    if not isinstance(value, tuple):
        raise AssertionError(f"{name} is a {type(value).__name__}, whose size in C is unknown")
    fields = getattr(value, "_fields", None)
    members, end, alignment = [], 0, 1
    for index, each in enumerate(value):
        inner = f"{name}.{fields[index]}".removeprefix(".") if fields else f"{name}[{index}]"
        parts, size, aligned = _lay_out(each, inner)
        start = round_up(end, aligned)
        members += [Member(n, start + offset, length, v) for n, offset, length, v in parts]
        end, alignment = start + size, max(alignment, aligned)
    return members, round_up(end, alignment), alignment
