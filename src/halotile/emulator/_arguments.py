"""A launch's arguments, checked against the kernel's parameters and laid out in memory."""

import contextlib
import ctypes
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arrays, elements
from halotile._core.elements import Array
from halotile.emulator._layout import Layout
from halotile.emulator._memory import Memory
from halotile.emulator._regions import FIRST_ARGUMENT, PARAMETERS, Extent, Region, base_of
from halotile.emulator._signatures import Parameter, Signature


class Pointer(NamedTuple):
    """An argument that points `offset` bytes into an array, all of which the kernel may use."""

    array: Array
    offset: int


class _Slot(NamedTuple):
    """Eight bytes that are to hold the address of an array."""

    holder: Array
    at: int
    data: Array  # the array's bytes
    offset: int
    name: str


@contextlib.contextmanager
def bind(args: Any, signature: Signature, layout: Layout, memory: Memory) -> Iterator[None]:
    """Make the arguments the kernel's memory, for the length of a `with` block."""
    if not isinstance(args, Sequence) or isinstance(args, str | bytes):
        raise TypeError(
            f"args must be a list with one value a parameter, not {type(args).__name__}"
        )
    if len(args) != len(signature.parameters):
        raise ValueError(
            f"{signature} takes {len(signature.parameters)} arguments, not {len(args)}"
        )
    binder = _Binder()
    block = np.zeros(layout.parameters.size, np.uint8)
    for value, parameter in zip(args, signature.parameters, strict=True):
        binder.put(value, parameter, block, layout.parameters.offsets[parameter.variable])
    extents = [Extent(0, len(block), "the parameters")]
    memory.add(PARAMETERS, Region("param", block, extents, writable=False))
    binder.allocate(memory)
    try:
        yield
    finally:
        for original, copy in binder.copies.values():
            if original.flags.writeable:
                original[...] = copy


class _Binder:
    def __init__(self) -> None:
        self.slots: list[_Slot] = []
        self.copies: dict[int, tuple[Array, Array]] = {}  # of arrays that a GPU could not address

    def put(self, value: Any, parameter: Parameter, block: Array, at: int) -> None:
        if arrays.is_tensor(value):
            value = arrays.as_array(value, parameter.name)
        if isinstance(value, np.ndarray) and parameter.is_pointer is False:
            if value.ndim and not parameter.variable.is_array:
                raise _misfit(parameter, "a number, not an array")
            value = value if value.ndim else value[()]
        if value is None:
            if parameter.is_pointer is False:
                raise _misfit(parameter, "a value, not None")
        elif isinstance(value, Pointer) and parameter.is_pointer is not False:
            self._point(value.array, parameter.name, block, at, value.offset)
        elif isinstance(value, np.ndarray) and parameter.accessor and not value.dtype.fields:
            self._put_accessor(value, parameter, block, at)
        elif isinstance(value, np.ndarray) and not parameter.variable.is_array:
            _check_elements(value, parameter, parameter.element)
            self._point(value, parameter.name, block, at)
        elif isinstance(value, np.ndarray | np.void | bytes | ctypes.Structure):
            if isinstance(value, bytes | ctypes.Structure):
                value = np.frombuffer(bytes(value), np.uint8)
            record = np.asarray(value)
            if record.nbytes != parameter.variable.size:
                raise _misfit(parameter, f"{parameter.variable.size} bytes, not {record.nbytes}")
            self._pack(record, parameter.name, block, at)
        else:
            self._pack(_scalar(value, parameter), parameter.name, block, at)

    def _put_accessor(self, array: Array, parameter: Parameter, block: Array, at: int) -> None:
        """One of PyTorch's packed accessors: a pointer, then the sizes, then the strides."""
        assert parameter.accessor
        element, axes = parameter.accessor
        if array.ndim != axes:
            raise _misfit(parameter, f"an array of {axes} dimensions, not of {array.ndim}")
        _check_elements(array, parameter, element)
        seen = self._point(array, parameter.name, block, at)
        index = f"i{(parameter.variable.size - 8) // (2 * axes)}"
        numbers = np.array([*seen.shape, *(step // seen.itemsize for step in seen.strides)], index)
        self._pack(numbers, parameter.name, block, at + 8)

    def _pack(self, value: Array, name: str, holder: Array, at: int) -> None:
        """Lay out a value. Fields of type `object` hold arrays, and become pointers to them."""
        dtype = value.dtype
        if not dtype.hasobject:
            native = np.ascontiguousarray(value, dtype.newbyteorder("="))
            holder[at : at + value.nbytes] = native.reshape(-1).view(np.uint8)
            return
        items = value.reshape(-1)
        for index in range(len(items)):
            start = at + index * dtype.itemsize
            if dtype.fields:
                for field, (_, offset, *_) in dtype.fields.items():
                    part = items[index : index + 1][field]
                    self._pack(part, f"{name}.{field}", holder, start + offset)
            elif isinstance(item := items[index], np.ndarray):
                self._point(item, name + f"[{index}]" * (len(items) > 1), holder, start)
            elif item is not None:
                raise TypeError(f"{name} must hold arrays or None, not {type(item).__name__}")

    def _point(self, array: Array, name: str, holder: Array, at: int, offset: int = 0) -> Array:
        """Have `holder[at:]` point to an array. Return the array as the kernel sees it."""
        if isinstance(array, np.ma.MaskedArray) or array.dtype.kind in "UT":
            raise TypeError(f"{name} must be a plain array of numbers or of structs")
        if array.dtype.hasobject:
            data = np.zeros(array.nbytes, np.uint8)
            self._pack(array, name, data, 0)
        else:
            if not (array.flags.forc and array.dtype.isnative):
                order: Any = "F" if array.flags.f_contiguous else "C"
                copy = np.array(array, array.dtype.newbyteorder("="), order=order)
                copy.flags.writeable = array.flags.writeable
                _, array = self.copies.setdefault(id(array), (array, copy))
            data = np.asarray(array).ravel(order="K").view(np.uint8)
        self.slots.append(_Slot(holder, at, data, offset, name))
        return array

    def allocate(self, memory: Memory) -> None:
        """Give each array a region. Arrays that overlap share one, so that their races show."""
        groups: list[list[_Slot]] = []
        end = 0
        for slot in sorted(self.slots, key=lambda slot: arrays.address(slot.data)):
            start = arrays.address(slot.data)
            if start >= end:
                groups.append([])
            groups[-1].append(slot)
            end = max(end, start + len(slot.data))
        for number, group in enumerate(groups, FIRST_ARGUMENT):
            data = group[0].data
            starts = [arrays.address(slot.data) - arrays.address(data) for slot in group]
            size = max(start + len(slot.data) for start, slot in zip(starts, group, strict=True))
            writable = any(slot.data.flags.writeable for slot in group)
            if len(group) > 1:
                span = (ctypes.c_uint8 * size).from_address(arrays.address(data))
                data = np.ctypeslib.as_array(span)
            name = " and ".join(slot.name for slot in group)
            memory.add(number, Region("global", data, [Extent(0, size, name)], writable))
            for start, slot in zip(starts, group, strict=True):
                address = np.array([base_of(number) + start + slot.offset], np.int64)
                slot.holder[slot.at : slot.at + 8] = address.view(np.uint8)


def _misfit(parameter: Parameter, need: str) -> ValueError:
    return ValueError(f"the argument for `{parameter}` must be {need}")


def _kind(dtype: np.dtype[Any]) -> str:
    return "f" if dtype == elements.BFLOAT16_BITS or "float" in dtype.name else dtype.kind


def type_name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if dtype == elements.BFLOAT16_BITS else dtype.name


def _check_elements(array: Array, parameter: Parameter, wanted: np.dtype[Any] | None) -> None:
    """Refuse numbers that the kernel would misread. Raw bytes and bit patterns are let through."""
    given = array.dtype
    if wanted is None or wanted.itemsize == 1 or given == np.uint8 or _kind(given) not in "fiub":
        return
    if _kind(wanted) == _kind(given) == "f":
        fits = type_name(wanted) == type_name(given)
    else:
        is_bits = wanted.itemsize == 2 or wanted.kind == "u"
        fits = wanted.itemsize == given.itemsize and (
            is_bits or "f" not in (wanted.kind, given.kind)
        )
    if not fits:
        raise _misfit(parameter, f"an array of {type_name(wanted)}, not of {type_name(given)}")


def _scalar(value: Any, parameter: Parameter) -> Array:
    variable, wanted = parameter.variable, parameter.element
    is_numpy = isinstance(value, np.generic) and _kind(value.dtype) in "fiubc"
    if not (is_numpy or isinstance(value, numbers.Real)):
        raise TypeError(
            f"the argument for `{parameter}` must be a NumPy array, a number, a NumPy record or "
            f"None, not {type(value).__name__}"
        )
    if parameter.is_pointer:
        if value != 0 or (is_numpy and value.itemsize != 8):
            raise _misfit(parameter, f"an array or None, not {value!r}")
        return np.zeros(1, np.int64)
    if wanted is None or wanted.itemsize != variable.size:
        wanted = None if variable.is_array else variable.type.dtype
    is_typed = wanted is not None and (parameter.element is not None or variable.type.kind != "b")
    if is_numpy:
        is_other_kind = wanted is not None and (_kind(wanted) == "f") != (_kind(value.dtype) == "f")
        if value.itemsize != variable.size or (is_typed and is_other_kind):
            need = type_name(wanted) if wanted is not None else f"{variable.size} bytes"
            raise _misfit(parameter, f"{need}, not {value.dtype.name}")
        return np.asarray(value)
    if wanted is None:
        raise _misfit(parameter, f"a NumPy record of {variable.size} bytes, not {value!r}")
    if isinstance(value, float) and not is_typed and variable.size > 1:
        wanted = np.dtype(f"f{variable.size}")
    if _kind(wanted) == "f":
        return elements.cast(np.array([float(value)]), elements.element_of(wanted))
    if not isinstance(value, numbers.Integral):
        raise _misfit(parameter, f"an integer, not {value!r}")
    bits = 8 * variable.size
    sign = wanted.kind if parameter.element is not None else ""
    least = -(2 ** (bits - 1)) * (sign in ("i", ""))
    most = 1 if sign == "b" else 2 ** (bits - (sign == "i")) - 1
    if not least <= int(value) <= most:
        raise _misfit(parameter, f"between {least} and {most}, not {value}")
    return np.array([int(value) % 2**bits], f"u{variable.size}")
