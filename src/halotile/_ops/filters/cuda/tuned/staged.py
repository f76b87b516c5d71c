"""Separable filters whose axes fit no one pass, with whole arrays of sums between the passes."""

import math

from halotile._core.plan import Method, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.filters.cuda.tuned import columns, recording, sliding_window, strips
from halotile._ops.filters.cuda.tuned.layout import between_passes, wide_axes
from halotile._ops.filters.cuda.tuned.tiles import Pass, PassTiling
from halotile._ops.filters.problem import Problem

_HOST_SECONDS = 4e-6  # for each further launch, and for the scratch memory
_MARGIN = 1.2  # by which another kernel must beat `strips`


def schedule(problem: Problem, gpu: Gpu) -> Schedule:
    wide = wide_axes(problem)
    if not problem.is_separable or len(wide) < 2:
        raise Unsuitable("it takes separable kernels of two or three axes")
    orders = [[[each] for each in reversed(wide)]]
    if len(wide) == 3:
        orders.append([wide[1:], wide[:1]])
    offers, refusal = [], None
    for groups in orders:
        try:
            offers.append(_passes(problem, gpu, groups))
        except Unsuitable as error:
            refusal = error
    if not offers:
        raise Unsuitable(str(refusal))
    passes = min(offers, key=lambda offer: sum(each.seconds for each in offer))
    first, size = passes[0], between_passes(problem).size
    return Schedule(
        knobs={},
        seconds=sum(each.seconds for each in passes) + _HOST_SECONDS * len(passes),
        scratch_bytes=sum(math.prod(each.problem.shape) * size for each in passes[1:]),
        tiling=PassTiling(first.layout.along_array(first.tile, first.problem.out_shape), passes),
        launches=tuple(each.launch for each in passes),
    )


def _passes(problem: Problem, gpu: Gpu, groups: list[list[int]]) -> tuple[Pass, ...]:
    passes, shape, x = [], problem.shape, problem.x
    for group in groups:
        part = problem.along(*group)._replace(
            shape=shape,
            form=problem.form if group is groups[-1] else "separable",
            x=x,
            out=problem.out if group is groups[-1] else between_passes(problem),
        )
        passes.append(_cheapest_pass(part, gpu))
        shape, x = part.out_shape, part.out
    return tuple(passes)


def _cheapest_pass(part: Problem, gpu: Gpu) -> Pass:
    """`register_tile` is passed over, since it would compile for each width of a blur."""
    offers, refusal = [], None
    for kernel in (strips,) if len(part.axes) == 2 else (columns, strips, sliding_window):
        try:
            offers.append(kernel.schedule(part, gpu))
        except Unsuitable as error:
            refusal = error
    if not offers:
        raise Unsuitable(str(refusal))
    # `strips` has run the narrower blurs, and loading another kernel waits for the GPU.
    passes: list[Pass] = [offer.tiling.passes[0] for offer in offers]
    return min(
        passes, key=lambda p: p.seconds * (1 if p.launch.kernel.name == "strips" else _MARGIN)
    )


METHOD = Method("staged", "cuda", schedule, recording.build)
