"""What the algorithms that stream the matrix share: their knobs, launches and parameters.

Every one has the knobs `block`, and `split`: how many clusters share the columns, and how many
blocks each cluster has.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.elements import Element
from halotile._core.integers import power_above
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.gpu import WARP, Gpu
from halotile._cuda.launch import Dim3
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.matvec.cuda import add_parts, sharing
from halotile._ops.matvec.cuda.sharing import BlockShape, Sharing
from halotile._ops.matvec.problem import MatvecProblem, MatvecTiling

PIECE_BYTES = 16
THREADS = (128, 256)  # in a block
_MOST_VECTORS = 16
_VARIANTS = 4


class Extent(NamedTuple):
    begin: View
    end: View


class Params(NamedTuple):
    matrix: View
    x: View
    out: View
    parts: View | None
    matrix_extent: Extent
    x_extent: Extent
    rows: np.int64
    cols: np.int64
    vectors: np.int64
    pitch: np.int64
    first_group: np.int64
    span: int
    cluster: int
    has_quads: bool


@dataclass(frozen=True)
class Streamer:
    """One algorithm, whose kernel is in the .cu file of its name."""

    name: str
    row_major: bool
    on_tensor_cores: bool
    shapes: Callable[[MatvecProblem], Iterable[BlockShape]]  # that suit a problem

    def method(self) -> Method:
        return Method(self.name, "cuda", self.schedule, self.build, self.variants, facts=_facts)

    def schedule(
        self, problem: MatvecProblem, gpu: Gpu, block: Any = None, split: Any = None
    ) -> Schedule:
        chosen = self.offers(problem, gpu, block, split)[0]
        shape = chosen.shape
        kernel = launch.kernel(__file__, self.name, f"matvec_{self.name}").given(
            MATRIX=problem.matrix.native,
            VECTOR=problem.vector,
            SUM=problem.sums,
            RESULT=problem.result,
            VECTORS=shape.vectors,
            **shape.defines,
            **self._pieces(
                shape.lanes, sharing.is_whole(problem), problem.cols % piece(problem.vector) == 0
            ),
        )
        grid, shared_bytes = chosen.grid(problem), chosen.shared_bytes(problem)
        launches = tuple(
            each._replace(cluster=(1, chosen.cluster, 1), overlaps=gpu.capability >= 90)
            for each in launch.cover(gpu, kernel, grid, shape.threads, shared_bytes)
        )
        if chosen.clusters > 1:
            launches += add_parts.launches(problem, gpu, chosen.clusters)
        tiling = MatvecTiling(shape.rows, chosen.span, shape.vectors, shape.loads)
        seconds = sharing.seconds(problem, gpu, chosen)
        return Schedule(_knobs(chosen), seconds, chosen.scratch_bytes(problem), tiling, launches)

    def variants(self, problem: MatvecProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
        try:
            return map(_knobs, self.offers(problem, gpu)[:_VARIANTS])
        except Unsuitable:
            return iter(())

    def offers(
        self, problem: MatvecProblem, gpu: Gpu, block: Any = None, split: Any = None
    ) -> list[Sharing]:
        """The ways that the knobs allow, the quickest first."""
        self._check(problem, gpu)
        shapes = {shape.threads: shape for shape in self.shapes(problem)}
        if block is not None:
            threads = arguments.one_of(block, "block", tuple(shapes))
            shapes = {threads: shapes[threads]}
        if split is None:
            ways = [way for each in shapes.values() for way in sharing.splits(problem, gpu, each)]
        else:
            counts = _split_knob(problem, gpu, split)
            ways = [sharing.split(problem, each, *counts) for each in shapes.values()]
        ways = [
            way
            for way in ways
            if way.grid(problem)[1] <= launch.MAX_GRID[1]
            and way.shared_bytes(problem) <= gpu.shared_limit
        ]
        if not ways:
            raise Unsuitable("its blocks would be too many, or need too much shared memory")
        return sorted(ways, key=lambda way: sharing.seconds(problem, gpu, way))

    def build(self, plan: Plan) -> Any:
        problem: MatvecProblem = plan.problem
        products, sums = add_parts.apart(plan.schedule.launches)
        clusters, cluster = plan.schedule.knobs["split"]

        def record(call: Recorder, matrix: View, x: View, out: View) -> None:
            if not problem.cols:
                call.zero(out)
                return
            lines, length = matrix.shape if self.row_major else matrix.shape[::-1]
            if matrix.on_host:
                compact = (length, 1) if self.row_major else (1, length)
                matrix = call.arranged(matrix, problem.matrix.native, compact)
            pitch = matrix.element_strides[0 if self.row_major else 1] if lines > 1 else 0
            x, result = call.dense(x, problem.vector), call.result(out)
            shape = problem.batch, clusters, problem.rows
            parts = call.scratch(shape, problem.sums) if sums else None
            whole = _has_pieces(matrix, length, pitch), _has_pieces(x, problem.cols)
            params = Params(
                *(matrix, x, result, parts),
                matrix_extent=_extent(matrix, (lines - 1) * pitch, length),
                x_extent=_extent(x, 0, x.size),
                rows=np.int64(problem.rows),
                cols=np.int64(problem.cols),
                vectors=np.int64(problem.batch),
                pitch=np.int64(pitch),
                first_group=np.int64(0),
                span=plan.schedule.tiling.cols,
                cluster=cluster,
                has_quads=problem.rows % 4 == 0 and result.alignment == PIECE_BYTES,
            )
            for each in products:
                kernel = each.kernel.given(**self._pieces(each.block[0], *whole))
                first_group = np.int64(each.first[1])
                call.launch(each._replace(kernel=kernel), params._replace(first_group=first_group))
            if parts is not None:
                add_parts.record(call, sums, parts, result)

        return record

    def _check(self, problem: MatvecProblem, gpu: Gpu) -> None:
        matrix, x = problem.matrix.native, problem.vector
        line, length, stride = "column", problem.rows, problem.row_stride
        if self.row_major:
            line, length, stride = "row", problem.cols, problem.col_stride
        if length > 1 and stride != matrix.size:
            raise Unsuitable(f"each {line} of the matrix must be contiguous")
        if self.on_tensor_cores and (matrix != x or x.size != 2):
            raise Unsuitable("the matrix and x must both be float16, or both bfloat16")
        if self.on_tensor_cores and x.name == "bfloat16" and gpu.capability < 80:
            raise Unsuitable(f"tensor cores take bfloat16 from sm_80, and the GPU is {gpu.arch}")
        if not 2 <= matrix.size <= x.size <= problem.sums.size <= 2 * matrix.size:
            raise Unsuitable(f"it cannot pair a {matrix.name} matrix with {x.name} vectors")

    def _pieces(self, lanes: int, whole_matrix: bool, whole_x: bool) -> dict[str, object]:
        """The -D values that say how each operand is loaded."""
        ragged = "Shifted" if self.on_tensor_cores else "Spaced"
        if self.row_major and ragged == "Spaced":  # a lane's columns must be the same in both
            whole_matrix = whole_x = whole_matrix and whole_x
        return {
            "MATRIX_PIECE": "Whole" if whole_matrix else ragged,
            "VECTOR_PIECE": "Whole" if whole_x else ragged,
            "SPACING": 1 if whole_matrix or self.on_tensor_cores else lanes,
        }


def piece(element: Element) -> int:
    """The elements in a thread's load."""
    return PIECE_BYTES // element.size


def vectors_together(problem: MatvecProblem, least: int = 1) -> int:
    return min(max(power_above(problem.batch), least), _MOST_VECTORS)


def row_blocks(lanes: int, slices_filled: int) -> Iterator[Dim3]:
    """For row_walk.cuh. A row has work for `slices_filled` slices."""
    for threads in THREADS:
        for slices in (1, 2, 4, 8):
            if WARP * slices <= threads and slices <= max(slices_filled, 1):
                yield lanes, threads // lanes // slices, slices


def _split_knob(problem: MatvecProblem, gpu: Gpu, split: Any) -> tuple[int, int]:
    if not isinstance(split, tuple) or len(split) != 2:
        raise ValueError(f"split must be (clusters, blocks in each), not {split!r}")
    cluster = arguments.one_of(split[1], "the blocks in a cluster", sharing.CLUSTERS)
    if not sharing.takes_cluster(problem, gpu, cluster):
        raise Unsuitable("it takes clusters only on sm_90 and its kin, and for float32 sums")
    return arguments.integer(split[0], "the number of clusters", 1), cluster


def _knobs(way: Sharing) -> dict[str, Any]:
    return {"block": way.shape.threads, "split": (way.clusters, way.cluster)}


def _facts(plan: Plan) -> dict[str, str]:
    clusters, cluster = plan.schedule.knobs["split"]
    steps = [f"over a cluster of {cluster} blocks"] * (cluster > 1)
    steps += [f"from {clusters:,} parts by a second launch"] * (clusters > 1)
    return {"sums": f"added {', and then '.join(steps)}"} if steps else {}


def _has_pieces(array: View, *counts: int) -> bool:
    size = piece(array.element)
    return array.alignment == PIECE_BYTES and not any(count % size for count in counts)


def _extent(array: View, last_line: int, length: int) -> Extent:
    return Extent(array.advanced(min(last_line, 0)), array.advanced(max(last_line, 0) + length))
