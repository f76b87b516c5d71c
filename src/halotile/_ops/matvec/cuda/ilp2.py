"""`ilp2`: two rows for each thread, which share each staged value of x."""

from typing import Any

from halotile._core.plan import Method, Schedule
from halotile._cuda.gpu import Gpu
from halotile._ops.matvec.cuda import textbook
from halotile._ops.matvec.problem import MatvecProblem


def schedule(problem: MatvecProblem, gpu: Gpu, block: Any = textbook.BLOCK) -> Schedule:
    threads = textbook.threads_of(block, multiple=1)
    shape = textbook.Shape(rows_per_thread=2, lanes=1, tile=threads, shared=threads)
    return textbook.schedule("ilp2", problem, gpu, threads, shape)


METHOD = Method("ilp2", "cuda", schedule, textbook.build, textbook.variants)
