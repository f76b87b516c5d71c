"""The algorithms of the matrix-vector product."""

from halotile._core.plan import Operation
from halotile._ops.matvec.cpu import by_columns, by_rows
from halotile._ops.matvec.cuda import (
    ilp2,
    mma_columns,
    mma_rows,
    shared,
    shuffle,
    stream_columns,
    stream_rows,
    warp_per_row,
)

_TEXTBOOK = shared, ilp2, shuffle, warp_per_row
_STREAMING = stream_rows, stream_columns, mma_rows, mma_columns

OPERATION = Operation(
    "matvec", [module.METHOD for module in (by_rows, by_columns, *_TEXTBOOK, *_STREAMING)]
)
