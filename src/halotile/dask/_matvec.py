"""`matvec`, split by rows and columns: a product for each chunk, then a tree of sums."""

import functools
import sys
from typing import Any

import dask.array as da
import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast, dtype_of, element_of
from halotile._core.plan import Algorithm
from halotile._core.threads import using_threads
from halotile._ops.matvec import api
from halotile._ops.matvec.algorithms import OPERATION
from halotile._ops.matvec.problem import problem_of
from halotile.dask._operands import (
    Lazy,
    as_chunk,
    as_lazy,
    choice_of,
    empty_like,
    hollow,
    is_chunked,
    is_cupy,
    name_for,
    require_known,
)

_FAN_IN = 8  # partial sums that one task adds. It is fixed, and so is the order of the sum.


def matvec(matrix: Any, x: Any, *, algorithm: str | Algorithm = "auto", device: Any = None) -> Lazy:
    """The lazy form of `halotile.matvec`. Either operand may be in memory.

    The result has the matrix's chunks of rows. The partial sums of 16-bit floats stay in float32,
    and are rounded once.
    """
    a, vectors = as_lazy(matrix, "matrix"), as_lazy(x, "x")
    for name, operand in (("matrix", a), ("x", vectors)):
        require_known(operand, name, (-1,) if operand.ndim else ())
    whole = hollow(a.shape, a.dtype)
    widening = arrays.widening_type(matrix, whole)
    problem = problem_of(whole, hollow(vectors.shape, vectors.dtype), widening)
    algorithm, device = choice_of(OPERATION, algorithm, device, a, vectors)
    like = a._meta if is_cupy(a._meta) else vectors._meta
    name = name_for("matvec", a, vectors, is_chunked(matrix), problem, algorithm, device)
    a, vectors = _aligned(a, vectors, keep_matrix=is_chunked(matrix))
    sums = dtype_of(problem.sums)
    largest = hollow(a.chunksize, a.dtype), hollow(vectors.chunksize, sums)
    api.describe_matvec(*largest, algorithm=algorithm, device=device)

    *batch, row, column = range(vectors.ndim + 1)
    partial = da.blockwise(
        functools.partial(_product, (a.dtype, vectors.dtype), problem.sums, algorithm, device),
        (column, *batch, row),
        *(a, (row, column), vectors, (*batch, column)),
        name=f"partial-{name}",
        adjust_chunks={column: 1},
        align_arrays=False,
        meta=empty_like(like, (0,) * (vectors.ndim + 1), sums),
    )
    total = da.reduction(
        partial,
        _added,
        _added,
        axis=0,
        dtype=sums,
        split_every=_FAN_IN,
        name="matvec_sum",
        meta=empty_like(like, (0,) * vectors.ndim, sums),
    )
    result = empty_like(like, (0,) * vectors.ndim, dtype_of(problem.result))
    rounded = functools.partial(_rounded, result.dtype)
    return da.blockwise(
        rounded, (*batch, row), total, (*batch, row), name=name, align_arrays=False, meta=result
    )


def _aligned(matrix: Lazy, x: Lazy, keep_matrix: bool) -> tuple[Lazy, Lazy]:
    """Both, with the same chunks of columns. A matrix that came in chunks is not moved."""
    if not matrix.shape[1]:  # Dask leaves an empty array's chunks as they are
        return matrix.blocks[:, :1], x.blocks[(slice(None),) * (x.ndim - 1) + (slice(1),)]
    if keep_matrix:
        return matrix, x.rechunk({x.ndim - 1: matrix.chunks[1]}, method="tasks")
    return matrix.rechunk({1: x.chunks[-1]}, method="tasks"), x


def _product(
    types: tuple[np.dtype[Any], np.dtype[Any]],
    sums: Element,
    algorithm: Algorithm,
    device: str | None,
    matrix: Any,
    x: Any,
) -> Array:
    """Widening `x` widens the result, and leaves the matrix to be read as it is."""
    a, vectors = as_chunk(matrix, "matrix", types[0]), _cast(as_chunk(x, "x", types[1]), sums)
    if is_cupy(a) and not is_cupy(vectors):  # the result is of their kind
        with a.device:  # type: ignore[attr-defined]
            vectors = sys.modules["cupy"].asarray(vectors)
    with using_threads(1):
        return _cast(api.matvec(a, vectors, algorithm=algorithm, device=device), sums)[None]


def _added(partial: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # the kernels do not warn either
        total: Array = partial.sum(axis, keepdims=keepdims)
    return total if is_cupy(total) else np.asarray(total)


def _rounded(dtype: np.dtype[Any], sums: Array) -> Array:
    return _cast(sums, element_of(dtype)).view(dtype)


def _cast(array: Array, element: Element) -> Array:
    return array.astype(dtype_of(element), copy=False) if is_cupy(array) else cast(array, element)
