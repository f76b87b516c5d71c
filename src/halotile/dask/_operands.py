"""The arguments of a lazy call: how they are checked before any chunk exists, and named."""

import math
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize

from halotile._core import arrays
from halotile._core.elements import Array, element_of
from halotile._core.libraries import CUPY, library_of
from halotile._core.plan import Algorithm, Operation, as_algorithm
from halotile._ops.devices import machine_for

Lazy: TypeAlias = Any  # a dask.array.Array


def as_lazy(value: Any, name: str) -> Lazy:
    """The argument `name` as a Dask array of NumPy or CuPy chunks, in a type that kernels read."""
    if da.Array is not da.core.Array:
        raise NotImplementedError(
            "halotile.dask does not support Dask's experimental array expressions: "
            "unset array.query-planning"
        )
    if not is_chunked(value):
        return da.from_array(in_memory(value, name), asarray=False if is_cupy(value) else None)
    lazy = da.asarray(value) if not isinstance(value, da.Array) else value
    if not isinstance(lazy._meta, np.ndarray) and not is_cupy(lazy._meta):
        kind = type(lazy._meta)
        raise TypeError(
            f"the chunks of {name} must be NumPy arrays or CuPy arrays, "
            f"not {kind.__module__}.{kind.__name__}: convert them with {name}.map_blocks"
        )
    if isinstance(lazy._meta, np.ma.MaskedArray):
        raise TypeError(
            f"{name} has masked chunks, whose masks would be lost: fill them with NaN "
            f"(dask.array.ma.filled({name}, np.nan)) and filter with nan_policy='omit'"
        )
    return lazy.astype(in_memory(lazy._meta, name).dtype)


def in_memory(value: Any, name: str) -> Array:
    """A NumPy array, or the CuPy array that `value` is."""
    if not is_cupy(value):
        return arrays.as_array(value, name)
    arrays.as_array(np.empty(0, value.dtype), name)  # for its check of the type
    array: Array = value
    return array


def empty_like(model: Any, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """On the host, or on the GPU of a CuPy array."""
    if not is_cupy(model):
        return arrays.empty(tuple(shape), element_of(dtype).native).view(dtype)
    with model.device:
        array: Array = sys.modules["cupy"].empty(tuple(shape), dtype)
    return array


def is_cupy(value: Any) -> bool:
    return library_of(value) is CUPY


def is_chunked(value: Any) -> bool:
    """Whether it is Dask's, or a stored array such as Zarr's, which must not be read whole."""
    return hasattr(value, "chunks") and hasattr(value, "shape")


def require_in_memory(**values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, da.Array):
            raise TypeError(
                f"{name} is a Dask array, but every task needs all of it: pass {name}.compute()"
            )


def require_known(lazy: Lazy, name: str, axes: tuple[int, ...]) -> None:
    for axis in axes:
        if math.isnan(lazy.shape[axis]):
            raise ValueError(
                f"the chunk sizes of {name} are unknown along axis {axis % lazy.ndim}, over which "
                f"sums run: call {name}.compute_chunk_sizes() first"
            )


def choice_of(
    operation: Operation, algorithm: Any, device: Any, *lazies: Lazy
) -> tuple[Algorithm, str | None]:
    """The arguments `algorithm` and `device`. A GPU need exist only where the tasks run."""
    if any(is_cupy(lazy._meta) for lazy in lazies):
        device = "cuda" if device is None else device
        if not str(device).startswith("cuda"):
            raise ValueError(
                f"device is {device!r}, but the chunks are CuPy arrays: leave device as None"
            )
    chosen, machine = as_algorithm(algorithm), machine_for(device)
    if chosen.name != "auto":
        operation.method_for(chosen, machine)
    return chosen, None if device is None else str(device)


def hollow(shape: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    """An array that takes no memory, for the checks of the operations that run in memory."""
    sizes = [1 if math.isnan(size) else int(size) for size in shape]
    return np.broadcast_to(np.zeros((), dtype), sizes)


def as_chunk(chunk: Any, name: str, dtype: np.dtype[Any]) -> Array:
    """Dask does not hold a chunk to its array's type, and a kernel would read it as that type."""
    array = in_memory(chunk, f"a chunk of {name}")
    if array.dtype == dtype:
        return array
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(
            f"{name} is said to hold {dtype}, but one of its chunks holds {array.dtype}: "
            "give the right dtype where the array is made"
        )
    return array.astype(dtype)


def name_for(label: str, *deciding: Any) -> str:
    """The same in every process. The values are arrays, or have a `repr` that tells all."""
    return f"{label}-{tokenize(*map(_fingerprint, deciding))}"


def _fingerprint(value: Any) -> Any:
    if isinstance(value, da.Array):
        return value.name, repr(value.chunks)
    if isinstance(value, np.ndarray):
        # Dask hashes memory as it lies, and so gives a square kernel and its transpose one token.
        return value.dtype.name, np.ascontiguousarray(value)
    return repr(value)
