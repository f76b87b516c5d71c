"""The tilings that suit a layer, in the order of the model's estimates."""

import contextlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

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
    accesses: Sequence[Access],
    shapes: Sequence[TileShape] | None = None,
    split: int | None = None,
) -> GemmTiling:
    for first in ranked(problem, gpu, accesses, shapes, split):
        return first
    raise Unsuitable("TMA can load no tile of it: its stride, padding or window is too large")


def as_asked(
    problem: ConvProblem, gpu: Gpu, accesses: Sequence[Access], shape: TileShape, *knobs: Any
) -> GemmTiling:
    """The knobs are `tiling`'s. They leave the access open, and it is chosen as in `ranked`."""
    found, refusals = [], []
    for access in accesses:
        try:
            found.append(tiling(problem, gpu, access, shape, *knobs))
        except Unsuitable as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[-1]
    usual = [t for t in found if shape in menu(problem, t.access)]
    return min(usual or found[:1], key=lambda t: model.seconds(problem, gpu, t))


def ranked(
    problem: ConvProblem,
    gpu: Gpu,
    accesses: Sequence[Access],
    shapes: Sequence[TileShape] | None = None,
    split: int | None = None,
) -> Iterator[GemmTiling]:
    """The best tiling for each shape and split. Those with a poor bound wait until they are due."""
    menus = [(access, shapes or menu(problem, access)) for access in accesses]
    bounds = sorted(
        (model.least_seconds(problem, gpu, accesses[0].operand, shape, ranks), shape, ranks)
        for shape in {shape for _, offered in menus for shape in offered}
        for ranks in ([split] if split else _splits(problem, gpu, shape))
    )
    found: list[tuple[float, int, GemmTiling]] = []
    for order, (bound, shape, ranks) in enumerate(bounds):
        while found and found[0][0] <= bound:
            yield heapq.heappop(found)[2]
        offers = [
            (model.seconds(problem, gpu, each), order, each)
            for access, offered in menus
            if shape in offered
            for each in tilings(problem, gpu, access, shape, ranks)
            if split or ranks == 1 or each.tiles <= gpu.clusters(ranks)
        ]
        if offers:
            heapq.heappush(found, min(offers, key=lambda offer: offer[0]))
    yield from (each for _, _, each in sorted(found))


def least_tiles(problem: ConvProblem, shape: TileShape) -> int:
    channel_tiles = problem.groups * ceil_div(problem.out_channels, shape.channels)
    return ceil_div(problem.pixels, shape.pixels) * channel_tiles


def _splits(problem: ConvProblem, gpu: Gpu, shape: TileShape) -> list[int]:
    """All clusters must run at once, since a second wave would cost more than the split saves."""
    tiles = least_tiles(problem, shape)
    return [1, *itertools.takewhile(lambda n: tiles <= gpu.clusters(n), range(2, MOST_SPLIT + 1))]


def tilings(
    problem: ConvProblem, gpu: Gpu, access: Access, shape: TileShape, split: int
) -> Iterator[GemmTiling]:
    patches: list[tuple[PatchKind, int]] = [("gathered", 1)]
    if all(axis.stride == 1 for axis in problem.axes):
        patches.append(("run", 1))
        # A box's rows in a plane are half a sector long.
        avoids_boxes = access.out.order == "by_planes" and can_gather(problem)
        if not (avoids_boxes or (problem.pointwise and access.out.joins_rows)):
            depth = result_layout(problem).shape[1]
            patches += [("box", images) for images in (1, 2, 4, 8) if images < 2 * depth]
    for patch, images in patches:
        with contextlib.suppress(Unsuitable):
            yield tiling(problem, gpu, access, shape, patch, images, split)
