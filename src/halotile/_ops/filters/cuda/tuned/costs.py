"""What a pass of a tuned kernel costs: the longer of its arithmetic and its traffic, or so.

The constants were fitted on an H200, and the machine's own size and bandwidth scale them.
"""

import math
from typing import NamedTuple

from halotile._core.integers import ceil_div
from halotile._cuda.gpu import WARP, Gpu
from halotile._ops.filters.cuda.tuned.layout import Layout
from halotile._ops.filters.problem import Problem

MARGIN = 1.05  # by which a block of another shape must beat the usual one

_LAUNCH_SECONDS = 2e-6
_STEP_SECONDS = 0.4e-6  # of a block that waits for a load, with nothing else to run
_START_SECONDS = 1.4e-6  # in which a new block does no work
_LANE_RATE = 128 * 1.75e9  # instructions a second in a multiprocessor, counted by thread
_STALLED_WARPS = 2.8  # of a multiprocessor's, on average
_COPY_SHARE = 0.85  # of the memory's peak
_UNALIGNED = 1.2  # what traffic costs in rows that are not aligned
_HALO_SHARE = 0.28  # what a cell that is read again from L2 costs, against one from memory
_DRIFT_PLANES = 55.0  # after which neighbours are too far apart to share their halos in L2
_DRIFT_SHARE = 0.13  # of the halo that is then read from memory again
_LINE_CELLS = (
    60.0  # that a row of a tile shares with its neighbours, in the cache lines at its ends
)
_SPLIT_CELLS = 110.0  # the same if rows are not aligned, when sectors are also written in parts
_DEPTH_SHARE = 0.4  # of the halo along z that is read from memory again
_RAGGED_SHARE = 0.12  # of the work on cells beyond the array, which idle warps leave to others
_STRAGGLING = 0.2  # waves, by which the last block ends after the average
_OVERLAP = 10.0  # the norm by which the times of arithmetic and traffic add


def per_tap(problem: Problem, gpu: Gpu) -> float:
    """One tap of one output, in float32 instructions."""
    double = 2 if gpu.capability in (80, 90, 100) else 64
    return (double if problem.sums.size == 8 else 1) * (1 + problem.omit_nan)


def per_load(layout: Layout) -> float:
    """The instructions that bring a cell to shared memory."""
    return (1.5 if layout.aligned else 3) + 2 * layout.converts


def per_store(problem: Problem, aligned: bool) -> float:
    divides = 12 if problem.omit_nan else 4 * (problem.form == "box")
    return (2 if aligned else 3) + divides + 2 * (problem.out != problem.sums)


class Work(NamedTuple):
    """What each of a launch's blocks does."""

    blocks: int
    threads: int
    resident: int  # blocks on a multiprocessor
    instructions: float  # in all its threads
    loads: float  # cells
    steps: int = 1  # that each wait for loads
    filled: float = 1.0  # the share of the tiles' cells that are outputs
    misses: float = 0.0  # cells of the loads that memory has to give again


def misses(
    aligned: bool, block_cells: int, rows: int, loads: int, planes: int, halo: int, apart: float
) -> float:
    """`Work.misses` for a march through `planes`, which each load `rows` for `block_cells` outputs.

    A share `apart` of the blocks is out of step with its neighbours from the start.
    """
    drift = max(apart, min(planes / _DRIFT_PLANES, 1))
    around = loads + rows * (_LINE_CELLS if aligned else _SPLIT_CELLS) - block_cells
    return planes * around * drift * _DRIFT_SHARE + halo * block_cells * _DEPTH_SHARE


def seconds(problem: Problem, gpu: Gpu, layout: Layout, work: Work) -> float:
    cells = math.prod(problem.shape)
    again = max(work.blocks * work.loads * work.filled - cells, 0)
    read = cells + again * _HALO_SHARE + work.blocks * work.misses * work.filled
    traffic = problem.x.size * read + problem.out.size * math.prod(problem.out_shape)
    traffic *= 1 if layout.aligned else _UNALIGNED

    together = min(ceil_div(work.blocks, gpu.processors), work.resident)
    waves = max(work.blocks / (gpu.processors * together), 1)
    idle = _RAGGED_SHARE * (1 - work.filled) * (1 - 1 / (waves * together))
    stalls = _STALLED_WARPS * WARP / (together * work.threads)
    parts = (
        together * work.instructions * (1 - idle) * (1 + stalls) / _LANE_RATE,
        traffic / waves / (gpu.bandwidth * _COPY_SHARE),
        work.steps * _STEP_SECONDS,
    )
    wave = sum(part**_OVERLAP for part in parts) ** (1 / _OVERLAP) + _START_SECONDS / together
    # Blocks that have a multiprocessor to themselves gain nothing when the last wave is thin.
    paid = waves + (math.ceil(waves) - waves) / together + _STRAGGLING
    return _LAUNCH_SECONDS + float(wave * paid)
