"""`stream_rows`: a row-major matrix, on the ordinary cores."""

from collections.abc import Iterator

from halotile._core.integers import ceil_div, power_above
from halotile._ops.matvec.cuda import sharing, streaming
from halotile._ops.matvec.cuda.sharing import BlockShape
from halotile._ops.matvec.cuda.streaming import PIECE_BYTES, Streamer
from halotile._ops.matvec.problem import MatvecProblem


def _shapes(problem: MatvecProblem) -> Iterator[BlockShape]:
    piece, vectors = streaming.piece(problem.matrix), streaming.vectors_together(problem)
    pieces = ceil_div(problem.cols, piece)
    # Eight vectors load so much of x that it pays to spread each load over more rows.
    is_float32 = problem.matrix.size == problem.sums.size == 4
    rows = 8 if vectors == 8 and is_float32 and sharing.is_whole(problem) else 4
    for lanes in (8, 32) if pieces > 16 else (min(power_above(pieces), 8),):
        for _, groups, slices in streaming.row_blocks(lanes, pieces // lanes):
            yield BlockShape(
                threads=(lanes, groups, slices),
                rows=groups * rows,
                vectors=vectors,
                step=slices * lanes * piece,
                slices=slices,
                lanes=lanes,
                run_bytes=slices * lanes * PIECE_BYTES,
                loads=(rows, piece),
                terms=piece,
                sums=rows * vectors,
                effort=sharing.scalar_effort(problem, rows, vectors, rows * vectors),
                defines={"ROWS": rows},
            )


METHOD = Streamer("stream_rows", row_major=True, on_tensor_cores=False, shapes=_shapes).method()
