"""What a pass of a tuned kernel costs: the longer of its arithmetic and its traffic, or so.

The constants were fitted on an H200, and the machine's own size and bandwidth scale them.
"""

import math

from halotile._core.integers import ceil_div
from halotile._cuda.gpu import Gpu
from halotile._ops.filters.problem import Problem

MARGIN = 1.05  # by which a block of another shape must beat the usual one

_LAUNCH_SECONDS = 2e-6
_STEP_SECONDS = 0.5e-6  # of a block that waits for a load, with nothing else to run
_LANE_RATE = 128 * 1.75e9 * 0.85  # instructions a second in a multiprocessor, counted by thread
_COPY_SHARE = 0.89  # of the memory's peak
_HALO_SHARE = 0.15  # what a cell that is read again from L2 costs, against one from memory
_OVERLAP = 4  # the norm by which the two times add


def per_tap(problem: Problem, gpu: Gpu) -> float:
    """One tap of one output, in float32 instructions."""
    double = 2 if gpu.capability in (80, 90, 100) else 64
    return (double if problem.sums.size == 8 else 1) * (1 + problem.omit_nan)


def per_load(problem: Problem, aligned: bool) -> float:
    """The instructions that bring a cell to shared memory."""
    converts = problem.x.native != problem.sums
    return (1.5 if aligned else 3) + 2 * converts


def per_store(problem: Problem, aligned: bool) -> float:
    divides = 12 if problem.omit_nan else 4 * (problem.form == "box")
    return (2 if aligned else 3) + divides + 2 * (problem.out != problem.sums)


def seconds(
    problem: Problem,
    gpu: Gpu,
    *,
    blocks: int,
    resident: int,
    instructions: float,
    loads: float,
    steps: int = 1,
) -> float:
    """Each of `blocks` runs `instructions` in all its threads, and `loads` cells in `steps`."""
    cells = math.prod(problem.shape)
    traffic = problem.x.size * (cells + _HALO_SHARE * max(blocks * loads - cells, 0))
    traffic += problem.out.size * math.prod(problem.out_shape)
    # The last blocks leave part of the GPU idle.
    rounds = ceil_div(blocks, gpu.processors)
    waves = ceil_div(rounds, resident)
    filled = (rounds + waves * resident) / 2
    arithmetic = filled * instructions / _LANE_RATE
    memory = traffic / (gpu.bandwidth * _COPY_SHARE)
    waiting = waves * steps * _STEP_SECONDS
    return _LAUNCH_SECONDS + float(
        sum(part**_OVERLAP for part in (arithmetic, memory, waiting)) ** (1 / _OVERLAP)
    )
