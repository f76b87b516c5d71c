"""A matrix-vector product as a frozen value, and what every algorithm for it provides."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from halotile._core.elements import Array, Element, element_of, result_type, sum_type

# What `Method.build` returns on a CPU: `run(matrix, x, out)` fills `out`.
# `matrix` is the caller's own, with the problem's strides, and may be unaligned. `x` is
# (..., cols) of type `vector` and `out` is (..., rows) of type `result`, both aligned and in C
# order. None of the three is empty, and `out` overlaps neither of the others.
# For a GPU it is `record(recorder, matrix, x, out)`, with Views of the caller's own arrays.
Runner: TypeAlias = Callable[[Array, Array, Array], None]


class MatvecProblem(NamedTuple):
    rows: int
    cols: int
    batch: int  # how many vectors
    row_stride: int  # bytes from one row to the next, of either sign; 0 along an axis of one
    col_stride: int
    matrix: Element  # any real type, in either byte order
    vector: Element  # a native float
    result: Element
    sums: Element

    @property
    def identity(self) -> list[str]:
        """The attributes that name it in the tuning file. Storage order decides the algorithm."""
        return ["rows", "cols", "batch", "row_major", "matrix", "vector", "result"]

    @property
    def flops(self) -> int:
        return 2 * self.rows * self.cols * self.batch

    @property
    def bytes(self) -> int:
        vectors = self.batch * (self.cols * self.vector.size + self.rows * self.result.size)
        return self.rows * self.cols * self.matrix.size + vectors

    @property
    def row_major(self) -> bool:
        """Whether a row's elements lie closer together than a column's."""
        if 1 in (self.rows, self.cols):
            return self.rows == 1
        return abs(self.col_stride) <= abs(self.row_stride)


class MatvecTiling(NamedTuple):
    """`Schedule.tiling`: the share of one task on a CPU, or of one block on a GPU."""

    rows: int
    cols: int  # sums over more columns are split, and their parts are added in order
    vectors: int  # how many share one reading of the tile
    # The rows and columns that one step of the inner loop, or one thread, holds in registers.
    registers: tuple[int, int] = (1, 1)


def problem_of(matrix: Array, x: Array, widening: Element | None) -> MatvecProblem:
    """`widening` is the type with which the matrix may widen the result."""
    if matrix.ndim != 2:
        raise ValueError(f"matrix must have shape (rows, cols), not {matrix.shape}")
    rows, cols = matrix.shape
    if x.shape[-1:] != (cols,):
        advice = ": pass matrix.T to sum over its rows" if x.shape[-1:] == (rows,) else ""
        raise ValueError(
            f"x must have shape (..., {cols}) to match a matrix of shape {matrix.shape}, "
            f"not {x.shape}{advice}"
        )
    given = element_of(x.dtype)
    result = result_type(given, widening)
    return MatvecProblem(
        rows,
        cols,
        batch=math.prod(x.shape[:-1]),
        row_stride=matrix.strides[0] if rows > 1 else 0,
        col_stride=matrix.strides[1] if cols > 1 else 0,
        matrix=element_of(matrix.dtype),
        vector=result_type(given),
        result=result,
        sums=sum_type(given, result),
    )
