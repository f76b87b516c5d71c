"""The tilings that suit a layer, with the fastest first."""

import contextlib
from collections.abc import Iterable, Iterator

from halotile._core.elements import float32
from halotile._core.plan import Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.conv.cuda.hopper import model
from halotile._ops.conv.cuda.hopper.access import Access
from halotile._ops.conv.cuda.hopper.tiling import (
    MOST_SPLIT,
    GemmTiling,
    PatchKind,
    TileShape,
    tiling,
)
from halotile._ops.conv.problem import ConvProblem

S = TileShape
SHAPES = (
    *(S(128, c) for c in (32, 64, 80, 96, 128, 160, 192, 256)),
    *(S(256, c) for c in (64, 80, 96, 128, 160, 192)),
    *(S(64, c, False, True) for c in (32, 64, 128, 256)),
    *(S(128, c, False, True) for c in (64, 80, 96, 128, 160, 192)),
    S(192, 128, False, True),
    S(256, 80, False, True),
    *(S(p, 128, True) for p in (64, 96, 112, 128, 160, 192, 224, 256)),
    *(S(p, 256, True) for p in (112, 160)),
    *(S(p, 64, True, True) for p in (128, 192, 224, 256)),
    *(S(p, 128, True, True) for p in (112, 160, 192)),
)


def menu(problem: ConvProblem, access: Access) -> tuple[TileShape, ...]:
    if access.operand == float32:
        return S(128, 32), S(128, 64), S(128, 80), S(128, 128), S(128, 160)
    if access.operand.size == 4 or access.out.order != "by_pixels":
        return (
            S(128, 64),
            S(128, 128),
            S(128, 160),
            S(128, 256),
            S(256, 128),
            S(128, 64, False, True),
            S(128, 128, False, True),
        )
    return SHAPES


def ranked(
    problem: ConvProblem,
    gpu: Gpu,
    access: Access,
    shapes: Iterable[TileShape] | None = None,
    split: int | None = None,
) -> list[GemmTiling]:
    found = _tilings(problem, gpu, access, shapes or menu(problem, access), split)
    return sorted(found, key=lambda each: model.seconds(problem, gpu, each))


def fastest(
    problem: ConvProblem,
    gpu: Gpu,
    access: Access,
    shapes: Iterable[TileShape] | None = None,
    split: int | None = None,
) -> GemmTiling:
    if not (found := ranked(problem, gpu, access, shapes, split)):
        raise Unsuitable("TMA can load no tile of it: its stride, padding or window is too large")
    return found[0]


def best_of_each_shape(problem: ConvProblem, gpu: Gpu, access: Access) -> list[GemmTiling]:
    best: dict[tuple[TileShape, int], GemmTiling] = {}
    for each in ranked(problem, gpu, access):
        best.setdefault((each.shape, each.split), each)
    return list(best.values())


def _tilings(
    problem: ConvProblem, gpu: Gpu, access: Access, shapes: Iterable[TileShape], split: int | None
) -> Iterator[GemmTiling]:
    for shape in shapes:
        for patch, images in _patches(problem):
            with contextlib.suppress(Unsuitable):
                yield (first := tiling(problem, gpu, access, shape, patch, images, split or 1))
                for ranks in range(2, 0 if split else MOST_SPLIT + 1):
                    if first.tiles <= gpu.clusters(ranks) and first.steps >= 2 * ranks:
                        yield tiling(problem, gpu, access, shape, patch, images, ranks)


def _patches(problem: ConvProblem) -> list[tuple[PatchKind, int]]:
    boxes: list[tuple[PatchKind, int]] = [("box", n) for n in (1, 2, 4, 8) if n < 2 * problem.batch]
    if problem.y.stride > 1 or problem.x.stride > 1:
        return [("gathered", 1)]
    return [*boxes * (not problem.pointwise), ("run", 1), ("gathered", 1)]
