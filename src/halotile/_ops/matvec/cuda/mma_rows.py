"""`mma_rows`: a row-major matrix of 16-bit floats, on tensor cores."""

from collections.abc import Iterator

from halotile._core.integers import ceil_div
from halotile._ops.matvec.cuda import sharing, streaming
from halotile._ops.matvec.cuda.sharing import BlockShape
from halotile._ops.matvec.cuda.streaming import PIECE_BYTES, Streamer
from halotile._ops.matvec.problem import MatvecProblem

_ROWS = 4  # of a thread
_PIECE = 8


def _shapes(problem: MatvecProblem) -> Iterator[BlockShape]:
    vectors, pieces = streaming.vectors_together(problem, least=8), ceil_div(problem.cols, _PIECE)
    lanes = 4 if pieces <= 4 else 8
    unroll = 2 if pieces >= 2 * lanes and sharing.is_whole(problem) else 1
    for _, groups, slices in streaming.row_blocks(lanes, pieces // (lanes * unroll)):
        yield BlockShape(
            threads=(lanes, groups, slices),
            rows=groups * _ROWS,
            vectors=vectors,
            step=slices * unroll * lanes * _PIECE,
            slices=slices,
            lanes=lanes,
            run_bytes=slices * unroll * lanes * PIECE_BYTES,
            loads=(_ROWS, unroll * _PIECE),
            terms=2 * unroll,
            sums=_ROWS * vectors // lanes,
            effort=sharing.tensor_effort(problem, _ROWS * unroll, unroll * vectors // 4),
            defines={"ROWS": _ROWS, "LANES": lanes, "UNROLL": unroll},
        )


METHOD = Streamer("mma_rows", row_major=True, on_tensor_cores=True, shapes=_shapes).method()
