"""`shuffle`: a thread for each row, with x passed among a warp's lanes."""

from typing import Any

from halotile._core.plan import Method, Schedule
from halotile._cuda.gpu import WARP, Gpu
from halotile._ops.matvec.cuda import textbook
from halotile._ops.matvec.problem import MatvecProblem


def schedule(problem: MatvecProblem, gpu: Gpu, block: Any = textbook.BLOCK) -> Schedule:
    threads = textbook.threads_of(block, multiple=WARP)
    shape = textbook.Shape(rows_per_thread=1, lanes=1, tile=WARP, shared=0)
    return textbook.schedule("shuffle", problem, gpu, threads, shape)


METHOD = Method("shuffle", "cuda", schedule, textbook.build, textbook.variants)
