"""How the streaming algorithms share a product among blocks, and a model of each way's time.

The constants were fitted to timings on an H200. Elsewhere they only rank the choices.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from halotile._core.integers import ceil_div, power_above, round_up
from halotile._cuda.gpu import WARP, Gpu
from halotile._cuda.launch import Dim3
from halotile._ops.matvec.problem import MatvecProblem

CLUSTERS = (1, 2, 4, 8)
_SPAN_MULTIPLE = 64  # columns, so that every span starts on a cache line
_MOST_TERMS = 1024  # that one float32 sum takes in a row, which then errs by under 2e-5
_TINY_BYTES = 2 << 20  # the host takes longer to launch such a product than the GPU to run it
_CACHE_LINE = 128

_START_SECONDS = 2.2e-6
_LOAD_SECONDS = 4e-7
_SECOND_LAUNCH_SECONDS = 1.3e-6
_HOST_SECONDS = 8e-6  # for a second launch and its scratch memory
_CLUSTER_SECONDS = 6.2e-7
_PART_SECONDS = 5e-13  # for each byte of scratch memory
_ISSUE_SECONDS = 2e-10  # for which an instruction holds its multiprocessor
_INSTRUCTION_SECONDS = 1e-9  # for which it holds its warp
_FINISH_INSTRUCTIONS = 140
_SUM_INSTRUCTIONS = 6.4
_SPACED_INSTRUCTIONS = 2.6  # for each element that is loaded alone
_SHIFT_INSTRUCTIONS = 49  # for each piece that is shifted into line
_PRODUCT_INSTRUCTIONS = 16  # for each piece that goes to the tensor cores
_STRADDLE_BYTES = 18  # wasted by a run of loads that starts in the middle of a cache line
_REQUEST_BYTES = 10  # what one request for a line costs, beside its bytes
_CLUSTER_WASTE = 0.067  # of a step, for each other block that a block waits for
_BLEND = 2.2  # limits combine as a norm of this order, which is a soft maximum


class Effort(NamedTuple):
    """Of one thread, roughly."""

    registers: int
    instructions: float  # at each step
    load_bytes: int = 16


class BlockShape(NamedTuple):
    """How an algorithm occupies a block. At each step its threads load, and then multiply."""

    threads: Dim3
    rows: int
    vectors: int
    step: int  # columns
    slices: int  # of the columns, each with its own sums in shared memory
    lanes: int  # neighbouring threads along a line of the matrix
    run_bytes: int  # of one line, at each step
    loads: tuple[int, int]  # a thread's rows and columns, at each step
    terms: int  # that each of its sums takes at each step
    sums: int  # that it holds
    effort: Effort
    defines: Mapping[str, object]


class Sharing(NamedTuple):
    shape: BlockShape
    clusters: int  # among which the columns are split. Over one, a second launch adds their sums.
    cluster: int  # blocks in each, which split them further
    span: int  # columns of one block

    def grid(self, problem: MatvecProblem) -> Dim3:
        tiles = ceil_div(problem.rows, self.shape.rows)
        return tiles, self.clusters * self.cluster, ceil_div(problem.batch, self.shape.vectors)

    def shared_bytes(self, problem: MatvecProblem) -> int:
        return self.shape.slices * self.shape.vectors * self.shape.rows * problem.sums.size

    def scratch_bytes(self, problem: MatvecProblem) -> int:
        parts = self.clusters if self.clusters > 1 else 0
        return problem.batch * parts * problem.rows * problem.sums.size


def is_whole(problem: MatvecProblem) -> bool:
    """Whether the matrix's lines are whole pieces of 16 bytes, if its first element is aligned."""
    length = problem.cols if problem.row_major else problem.rows
    return length * problem.matrix.size % 16 == 0 and _pitch(problem) % 16 == 0


def scalar_effort(problem: MatvecProblem, pieces: int, x_pieces: int, sums: int) -> Effort:
    """For a step that loads so many pieces of the matrix and of x, on the ordinary cores."""
    size, is_narrow = 16 // problem.matrix.size, problem.matrix.size == 2
    per_element = is_narrow + (0 if is_whole(problem) else _SPACED_INSTRUCTIONS)
    products = pieces * size * min(power_above(problem.batch), 16)
    loaded = pieces * (8 if is_narrow and not is_whole(problem) else 4)
    return Effort(
        min(32 + loaded + 2 * sums, 128),
        products + (pieces + x_pieces) * size * per_element,
        16 if is_whole(problem) else 2 * problem.matrix.size,
    )


def tensor_effort(problem: MatvecProblem, pieces: int, x_pieces: int) -> Effort:
    """Likewise, on tensor cores."""
    shifts = 0 if is_whole(problem) else (pieces + x_pieces) * _SHIFT_INSTRUCTIONS
    is_light = is_whole(problem) and problem.batch <= 8
    registers = 96 if is_light else 128
    return Effort(registers, pieces * _PRODUCT_INSTRUCTIONS + shifts)


def takes_cluster(problem: MatvecProblem, gpu: Gpu, blocks: int) -> bool:
    return blocks == 1 or (gpu.clusters(blocks) > 0 and problem.sums.size == 4)


def split(problem: MatvecProblem, shape: BlockShape, clusters: int, cluster: int) -> Sharing:
    """It takes more `clusters` if accuracy needs them, and fewer if some would have no columns."""
    cols = max(problem.cols, 1)
    clusters = max(clusters, ceil_div(cols, _MOST_TERMS // shape.terms * shape.step * cluster))
    span = round_up(ceil_div(cols, clusters * cluster), _SPAN_MULTIPLE)
    clusters = ceil_div(cols, span * cluster)
    span = round_up(ceil_div(cols, clusters * cluster), _SPAN_MULTIPLE)
    return Sharing(shape, clusters, cluster, span)


def splits(problem: MatvecProblem, gpu: Gpu, shape: BlockShape) -> Iterator[Sharing]:
    """Those worth a look: into a cluster, or into whole blocks for every multiprocessor."""
    tiles, _, groups = Sharing(shape, 1, 1, 0).grid(problem)
    steps = ceil_div(problem.cols, shape.step)
    yield split(problem, shape, 1, 1)
    if not 0 < tiles * groups < 8 * gpu.processors:
        return
    for cluster in CLUSTERS[1:]:
        if cluster <= steps and takes_cluster(problem, gpu, cluster):
            yield split(problem, shape, 1, cluster)
    filling = (blocks * gpu.processors // (tiles * groups) for blocks in (1, 2, 3, 4, 8))
    for clusters in {min(count, steps) for count in filling}:
        if clusters > 1:
            yield split(problem, shape, clusters, 1)


def seconds(problem: MatvecProblem, gpu: Gpu, sharing: Sharing) -> float:
    """Each wave of blocks is limited by memory, by instructions, or by one block's latency."""
    shape, (tiles, spans, groups) = sharing.shape, sharing.grid(problem)
    blocks, warps = max(tiles * spans * groups, 1), _warps(shape)
    resident = _resident(problem, gpu, sharing)
    processors = gpu.clusters(sharing.cluster) * sharing.cluster
    steps = min(sharing.span, problem.cols) / shape.step
    finish = _FINISH_INSTRUCTIONS + _SUM_INSTRUCTIONS * shape.sums
    instructions = math.ceil(steps) * shape.effort.instructions + finish
    memory = _fetched_bytes(problem, shape, groups) / gpu.bandwidth / blocks
    memory *= 1 + _CLUSTER_WASTE * (sharing.cluster - 1) / max(steps, 1)
    issue = warps * instructions * _ISSUE_SECONDS
    latency = math.ceil(steps) * _LOAD_SECONDS + instructions * _INSTRUCTION_SECONDS

    def wave(count: int) -> float:
        limits = count * memory, ceil_div(count, processors) * issue, latency
        return float(sum(limit**_BLEND for limit in limits) ** (1 / _BLEND)) if count else 0

    waves, rest = divmod(blocks, resident * processors)
    total = _START_SECONDS + waves * wave(resident * processors) + wave(rest)
    if sharing.cluster > 1:
        total += _CLUSTER_SECONDS
    if sharing.clusters > 1:
        total += _SECOND_LAUNCH_SECONDS + sharing.scratch_bytes(problem) * _PART_SECONDS
        total += _HOST_SECONDS if problem.bytes < _TINY_BYTES else 0
    return total


def _pitch(problem: MatvecProblem) -> int:
    return abs(problem.row_stride if problem.row_major else problem.col_stride)


def _warps(shape: BlockShape) -> int:
    x, y, z = shape.threads
    return x * y * z // WARP


def _resident(problem: MatvecProblem, gpu: Gpu, sharing: Sharing) -> int:
    """Blocks on one multiprocessor."""
    warps = 4 * (16384 // (WARP * round_up(sharing.shape.effort.registers, 8)))
    by_shared = gpu.processor_shared // (sharing.shared_bytes(problem) + 1024)
    return max(min(warps // _warps(sharing.shape), by_shared), 1)


def _fetched_bytes(problem: MatvecProblem, shape: BlockShape, groups: int) -> float:
    """With an allowance for runs that are short, or that straddle cache lines."""
    pitch = _pitch(problem)
    request = shape.lanes * shape.effort.load_bytes
    waste = _REQUEST_BYTES / request if request < pitch else 0
    if pitch % _CACHE_LINE and shape.run_bytes < pitch:
        waste += _STRADDLE_BYTES / shape.run_bytes
    matrix = problem.rows * problem.cols * problem.matrix.size
    return problem.bytes + matrix * (groups * (1 + waste) - 1)
