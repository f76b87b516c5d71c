"""`mma_columns`: a column-major matrix of 16-bit floats, on tensor cores."""

from collections.abc import Iterator

from halotile._cuda.gpu import WARP
from halotile._ops.matvec.cuda import sharing, streaming
from halotile._ops.matvec.cuda.sharing import BlockShape
from halotile._ops.matvec.cuda.streaming import PIECE_BYTES, Streamer
from halotile._ops.matvec.problem import MatvecProblem

_WARP_ROWS, _WARP_COLUMNS = 64, 32  # at each step
_PIECE = 8


def _shapes(problem: MatvecProblem) -> Iterator[BlockShape]:
    vectors = streaming.vectors_together(problem, least=8)
    for threads in streaming.THREADS:
        for warps in (1, 2, 4):  # down a column
            if warps == 1 or warps * _WARP_ROWS < 2 * problem.rows:
                slices = threads // WARP // warps
                yield BlockShape(
                    threads=(WARP, warps, slices),
                    rows=warps * _WARP_ROWS,
                    vectors=vectors,
                    step=slices * _WARP_COLUMNS,
                    slices=slices,
                    lanes=8,
                    run_bytes=warps * 8 * PIECE_BYTES,
                    loads=(_PIECE, _PIECE),
                    terms=2,
                    sums=2 * vectors,
                    effort=sharing.tensor_effort(problem, _PIECE, vectors // 8),
                    defines={},
                )


METHOD = Streamer("mma_columns", row_major=False, on_tensor_cores=True, shapes=_shapes).method()
