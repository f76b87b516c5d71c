"""The tilings that suit a layer, in the order of the model's estimates."""

import contextlib
import heapq
import itertools
from collections.abc import Iterator, Sequence

from halotile._core.integers import ceil_div
from halotile._core.plan import Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.conv.cuda.hopper import model
from halotile._ops.conv.cuda.hopper.access import Access, can_gather, result_layout
from halotile._ops.conv.cuda.hopper.shapes import TileShape, menu
from halotile._ops.conv.cuda.hopper.tiling import MOST_SPLIT, GemmTiling, PatchKind, tiling
from halotile._ops.conv.problem import ConvProblem


def fastest(
    problem: ConvProblem,
    gpu: Gpu,
    access: Access,
    shapes: Sequence[TileShape] | None = None,
    split: int | None = None,
) -> GemmTiling:
    for first in ranked(problem, gpu, access, shapes, split):
        return first
    raise Unsuitable("TMA can load no tile of it: its stride, padding or window is too large")


def ranked(
    problem: ConvProblem,
    gpu: Gpu,
    access: Access,
    shapes: Sequence[TileShape] | None = None,
    split: int | None = None,
) -> Iterator[GemmTiling]:
    """The best tiling for each shape and split. Those with a poor bound wait until they are due."""
    bounds = sorted(
        (model.least_seconds(problem, gpu, access.operand, shape, ranks), shape, ranks)
        for shape in shapes or menu(problem, access)
        for ranks in ([split] if split else _splits(problem, gpu, shape))
    )
    found: list[tuple[float, int, GemmTiling]] = []
    for order, (bound, shape, ranks) in enumerate(bounds):
        while found and found[0][0] <= bound:
            yield heapq.heappop(found)[2]
        offers = [
            (model.seconds(problem, gpu, each), order, each)
            for each in _tilings(problem, gpu, access, shape, ranks)
            if split or ranks == 1 or each.tiles <= gpu.clusters(ranks)
        ]
        if offers:
            heapq.heappush(found, min(offers, key=lambda offer: offer[0]))
    yield from (each for _, _, each in sorted(found))


def _splits(problem: ConvProblem, gpu: Gpu, shape: TileShape) -> list[int]:
    """All clusters must run at once, since a second wave would cost more than the split saves."""
    channel_tiles = problem.groups * ceil_div(problem.out_channels, shape.channels)
    tiles = ceil_div(problem.pixels, shape.pixels) * channel_tiles
    return [1, *itertools.takewhile(lambda n: tiles <= gpu.clusters(n), range(2, MOST_SPLIT + 1))]


def _tilings(
    problem: ConvProblem, gpu: Gpu, access: Access, shape: TileShape, split: int
) -> Iterator[GemmTiling]:
    patches: list[tuple[PatchKind, int]] = [("gathered", 1)]
    if all(axis.stride == 1 for axis in problem.axes):
        patches.append(("run", 1))
        if not (problem.pointwise and access.out.joins_rows):
            depth = result_layout(problem).shape[1]
            patches += [("box", images) for images in (1, 2, 4, 8) if images < 2 * depth]
    writes_planes = access.out.order == "by_planes"
    for patch, images in patches:
        with contextlib.suppress(Unsuitable):
            found = tiling(problem, gpu, access, shape, patch, images, split)
            # Scattering planes that TMA could write seldom pays, and would double the kernels.
            if found.store != "scattered" or not (writes_planes and can_gather(problem)):
                yield found
