"""Arrays in and arrays out: the rules that every operation shares."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from halotile._core import recording, recycling, resident, system
from halotile._core.elements import (
    BFLOAT16_BITS,
    Array,
    Element,
    cast,
    dtype_of,
    element_of,
)
from halotile._core.libraries import TORCH, has_storage, is_instance, library_of
from halotile._core.overlap import may_overlap
from halotile._core.resident import DeviceArray

CACHE_LINE = 64
# NumPy's C interface puts the data pointer right after the object header. Reading it there takes
# a tenth of the time of `array.ctypes.data`, and generated code can do so too.
DATA_OFFSET = object.__basicsize__
ALIGN_FROM = 32 << 10  # bytes; a smaller result gains less from alignment than it costs
_BYTE = np.dtype(np.uint8)


def as_array(value: Any, name: str) -> Array:
    """A plain NumPy view of the argument `name`, with any strides and byte order."""
    array = value if type(value) is np.ndarray else _view(value, name)
    try:
        element_of(array.dtype)
    except KeyError:
        if array.dtype.type is np.longdouble:
            with np.errstate(all="ignore"):
                return array.astype(np.float64)
        advice = (
            "pass its real and imaginary parts separately"
            if array.dtype.kind == "c"
            else "convert it with .astype('float32')"
        )
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}: {advice}") from None
    return array


def as_operand(value: Any, name: str) -> Any:
    """As `as_array`, but a CuPy array or a CUDA tensor gives a DeviceArray."""
    if type(value) is DeviceArray:
        return value
    if type(value) is np.ndarray or not resident.is_resident(value):
        return as_array(value, name)
    return resident.view(_plain_tensor(value, name) if is_tensor(value) else value, name)


def on_host(value: Any, name: str) -> Array:
    """As `as_array`, but a CuPy array or a CUDA tensor is copied from its GPU."""
    if type(value) is not np.ndarray and resident.is_resident(value):
        array = as_operand(value, name)
        value = array.library.to_host(array.owner)
    return as_array(value, name)


def widening_type(value: Any, array: Array) -> Element | None:
    """The type with which a weight or matrix may widen the result. A list has none."""
    return None if isinstance(value, list | tuple | range) else element_of(array.dtype)


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, getattr(torch, "Tensor", ()))


def address(array: Array) -> int:
    return ctypes.c_size_t.from_address(id(array) + DATA_OFFSET).value


# A job reads nothing of an array but its address, which a ctypes object keeps in the same place.
stand_in_at: Callable[[int], Any] = ctypes.c_char.from_address


def empty(shape: tuple[int, ...], element: Element, *, aligned: bool = False) -> Array:
    """An uninitialised array. A large one starts on a cache line, so that no vector spans two."""
    size = math.prod(shape) * element.size
    if size < ALIGN_FROM and not aligned:
        return np.empty(shape, dtype_of(element))
    if size > system.memory_bytes():
        raise MemoryError(
            f"an array of shape {shape} and type {element} needs {size / 2**30:,.1f} GiB, "
            f"and this process may use {system.memory_bytes() / 2**30:,.1f} GiB"
        )
    block = recycling.block(size + CACHE_LINE)
    return np.ndarray(shape, dtype_of(element), block, -address(block) % CACHE_LINE)


def allocator(shape: tuple[int, ...], element: Element) -> Callable[[], Array]:
    """`empty` for one shape and type, with all that they fix worked out."""
    size, dtype = math.prod(shape) * element.size, dtype_of(element)
    if size < ALIGN_FROM:
        return functools.partial(np.empty, shape, dtype)
    if size + CACHE_LINE >= recycling.LARGE:
        return functools.partial(empty, shape, element)
    pointer_at, padded = ctypes.c_size_t.from_address, size + CACHE_LINE

    def allocate() -> Array:
        block = np.empty(padded, _BYTE)
        skipped = -pointer_at(id(block) + DATA_OFFSET).value % CACHE_LINE
        return np.ndarray(shape, dtype, block, skipped)

    return allocate


def as_output(out: Any) -> Array:
    """A writable view of the argument `out`. On a GPU it is a DeviceArray."""
    if not (isinstance(out, np.ndarray | DeviceArray) or library_of(out)):
        raise TypeError(f"out must be a NumPy array or a tensor, not {type(out).__name__}")
    array: Array = as_operand(out, "out")
    if isinstance(out, np.ndarray) and array.dtype != out.dtype:
        raise TypeError(f"out has type {out.dtype}, which no result has: use float64")
    is_locked = isinstance(array, np.ndarray) and not array.flags.writeable
    if is_locked or (is_tensor(out) and out.is_neg()):
        raise ValueError("out is read-only: pass a writable array")
    if array.size and _overlaps_itself(array):
        raise ValueError(
            f"out is broadcast or overlaps itself (strides {array.strides}): "
            "give each element its own place"
        )
    return array


def check_like_result(array: Any, name: str, shape: tuple[int, ...], element: Element) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but the result has shape {shape}")
    found = element_of(array.dtype)
    if found.native != element:
        raise TypeError(f"{name} has type {found.name}, but the result has type {element}")


def can_fill(out: Array, *inputs: Array | None) -> bool:
    """Whether a CPU kernel may write to `out` while it reads `inputs`."""
    if not (out.dtype.isnative and out.flags.aligned):
        return False
    return not any(each is not None and may_overlap(out, each) for each in inputs)


def deliver(result: Any, out: Any, like: Any) -> Any:
    """What the caller gets once `result`, which may be a view of `out`, is filled."""
    if out is None:
        return as_tensor(result) if type(result) is np.ndarray and is_tensor(like) else result
    if type(result) is np.ndarray and is_tensor(out):
        TORCH.written(out)
    return out


def as_tensor(array: Array) -> Any:
    """A PyTorch tensor on the same memory."""
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":  # bfloat16, in either of its NumPy types
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def contiguous(array: Array, element: Element) -> Array:
    """`array` in C order as the float type `element`, copied only if it has to be."""
    return np.ascontiguousarray(cast(array, element))


def _overlaps_itself(array: Array | DeviceArray) -> bool:
    """Two cells that share memory first differ on some axis, where one may be taken at index 0."""
    if not isinstance(array, np.ndarray):
        return any(n > 1 and not s for n, s in zip(array.shape, array.strides, strict=True))
    for axis, size in enumerate(() if array.flags.forc else array.shape):
        inner = array[(0,) * axis]
        if size > 1 and np.shares_memory(inner[:1], inner[1:]):
            return True
    return False


def _view(value: Any, name: str) -> Array:
    if is_tensor(value):
        return _view_tensor(value, name)
    try:
        is_masked = _has_mask(value)
    except RecursionError:
        raise ValueError(f"{name} must be a rectangular array, but is nested too deeply") from None
    if is_masked:
        raise TypeError(
            f"{name} is or holds a masked array, whose mask would be lost: put NaN in the masked "
            "cells, as .filled(np.nan) does, and filter with nan_policy='omit'"
        )
    if hasattr(type(value), "todense"):
        raise TypeError(f"{name} is sparse, and halotile takes dense arrays: pass {name}.todense()")
    if is_instance(value, "dask.array", "Array"):
        raise TypeError(f"{name} is a Dask array: use halotile.dask, or call {name}.compute()")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be read through DLPack: {error}") from error
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error


def _has_mask(value: Any) -> bool:
    """As `numpy.ma`'s arrays have, and Astropy's."""
    if isinstance(value, list | tuple):
        is_flat = set(map(type, value)) <= {int, float, bool}
        return not is_flat and any(map(_has_mask, value))
    if is_instance(value, "numpy.ma", "MaskedArray"):
        return True
    mask = getattr(value, "mask", None)
    return isinstance(mask, np.ndarray | np.bool_ | bool) and bool(np.any(mask))


def _plain_tensor(tensor: Any, name: str) -> Any:
    """The same values, with no gradient and no pending negation."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not one of layout {tensor.layout}")
    if not has_storage(tensor):
        raise TypeError(
            f"{name} is a {type(tensor).__name__} with no storage of its own: "
            "pass a plain tensor that holds its values"
        )
    recording.refuse_hidden_use(tensor, name)
    if tensor.requires_grad:
        if torch.is_grad_enabled():
            raise TypeError(
                f"{name} needs gradients, which halotile does not compute: "
                f"call under torch.no_grad(), or pass {name}.detach()"
            )
        tensor = tensor.detach()
    return tensor.resolve_neg() if tensor.is_neg() else tensor


def _view_tensor(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or tensor.requires_grad or tensor.is_neg():
        tensor = _plain_tensor(tensor, name)
    else:
        recording.refuse_hidden_use(tensor, name)
    try:
        if tensor.dtype is torch.bfloat16:
            array: Array = tensor.view(torch.int16).numpy().view(BFLOAT16_BITS)
        else:
            array = (tensor.resolve_conj() if tensor.dtype.is_complex else tensor).numpy()
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{name} must be a dense tensor of real numbers: {error}") from error
    return array
