"""`stream_columns`: a column-major matrix, on the ordinary cores."""

from collections.abc import Iterator

from halotile._core.integers import ceil_div, power_above
from halotile._cuda.gpu import WARP
from halotile._ops.matvec.cuda import sharing, streaming
from halotile._ops.matvec.cuda.sharing import BlockShape
from halotile._ops.matvec.cuda.streaming import PIECE_BYTES, Streamer
from halotile._ops.matvec.problem import MatvecProblem


def _shapes(problem: MatvecProblem) -> Iterator[BlockShape]:
    piece, vectors = streaming.piece(problem.matrix), streaming.vectors_together(problem)
    x_piece, pieces = streaming.piece(problem.vector), ceil_div(problem.rows, piece)
    unroll = max((8 if vectors * problem.sums.size <= 16 else 4) // x_piece, 1)
    columns = unroll * x_piece
    # Each count of lanes is another kernel, unless the pieces are whole.
    choices = (4, 8, 16, 32, 128) if sharing.is_whole(problem) else (4, 16, 32)
    fewest = max(power_above(pieces), ceil_div(4, piece))  # a tile has at least four rows
    for lanes in [each for each in choices if each < 2 * pieces] or [fewest]:
        for threads in streaming.THREADS:
            yield BlockShape(
                threads=(lanes, threads // lanes, 1),
                rows=lanes * piece,
                vectors=vectors,
                step=threads // lanes * columns,
                slices=threads // max(lanes, WARP),
                lanes=lanes,
                run_bytes=lanes * PIECE_BYTES,
                loads=(piece, columns),
                terms=columns,
                sums=piece * vectors,
                effort=sharing.scalar_effort(problem, columns, unroll * vectors, piece * vectors),
                defines={"UNROLL": unroll},
            )


METHOD = Streamer("stream_columns", row_major=False, on_tensor_cores=False, shapes=_shapes).method()
