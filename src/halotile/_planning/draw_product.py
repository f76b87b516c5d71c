"""The picture of a tiled matrix product: the right operand above the result, the left beside it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from halotile._core.integers import ceil_div
from halotile._planning import style
from halotile._planning.views import Product, counted

_THINNEST = 0.07  # of the longest side, so that a vector can be seen
_GAP = 0.07
_MOST_CUTS = 130  # along the longest side


def product(axes: Axes, view: Product) -> None:
    sizes = np.array(view.sizes, float)
    m, k, n = sides = np.maximum(np.sqrt(sizes / sizes.max()), _THINNEST)
    steps = sides * np.minimum(np.array(view.tile) / sizes, 1)
    far = k + _GAP
    # For each matrix: its corner, and which of M, K and N its rows and columns are.
    places = [((far, 0), [0, 1]), ((0, far), [1, 2]), ((far, far), [0, 2])]
    for name, (corner, pair) in zip(view.names, places, strict=True):
        virtual = name == view.names[0] and not view.built
        along_k = pair.index(1) if 1 in pair else None
        _matrix(axes, corner, sides[pair], steps[pair], along_k, virtual)
    words: dict[str, Any] = {"size": style.SMALL, "color": style.GREY}
    rows, depth, columns = map(counted, view.sizes, view.units)
    left, right, result = view.names
    axes.text(-0.02, far + m / 2, rows, ha="right", va="center", rotation=90 * (m > 0.3), **words)
    axes.text(k, far - 0.015, depth, ha="right", va="bottom", **words)
    axes.text(far, -0.015, columns, ha="left", va="bottom", **words)
    words |= {"color": style.INK, "size": style.SMALL + 1}
    left += "\n(never whole in memory)" * (not view.built)
    axes.text(k, far + m + 0.02, left, ha="right", va="top", **words)
    axes.text(far + n + 0.02, k / 2, right.replace(" ", "\n"), va="center", **words)
    axes.text(far, far + m + 0.02, result, va="top", **words)
    tile_m, tile_k, tile_n = map(min, view.tile, view.sizes)
    count = ceil_div(view.sizes[0], tile_m) * ceil_div(view.sizes[2], tile_n)
    note = f"{counted(count, 'tile')} of {tile_m:,}×{tile_n:,} sums, {tile_k:,} terms at a time."
    style.entitle(axes, "The matrix view", f"{note}\n{view.note}".strip())
    axes.set(xlim=(min(-0.09, k - 0.6), far + n + 0.3), ylim=(far + m + 0.16, -0.09), aspect=1)
    axes.set_axis_off()


def _matrix(
    axes: Axes,
    corner: tuple[float, float],
    sides: Any,
    steps: Any,
    depth: int | None,
    virtual: bool,
) -> None:
    """`depth` is its axis along K. All that the first tile reads is pale, and one step dark."""
    ys, xs = ((start, start + side) for start, side in zip(corner, sides, strict=True))
    style.box(axes, ys, xs, facecolor="white" if virtual else style.PAPER)
    band = [side if axis == depth else steps[axis] for axis, side in enumerate(sides)]
    colours = (style.BLUE,) * 2 if depth is None else (style.PALE_ORANGE, style.ORANGE)
    for extents, colour in zip((band, steps), colours, strict=True):
        edges = ((a, a + max(b, 0.008)) for a, b in zip(corner, extents, strict=True))
        style.box(axes, *edges, facecolor=colour)
    for draw, own, other, step in (
        (axes.hlines, ys, xs, steps[0]),
        (axes.vlines, xs, ys, steps[1]),
    ):
        if step * _MOST_CUTS >= 1:
            cuts = np.arange(own[0] + step, own[1] - 1e-9, step)
            draw(cuts, *other, color=style.GREY, linewidth=0.4, alpha=0.5)
    dashes = "--" if virtual else "-"
    style.box(axes, ys, xs, fill=False, edgecolor=style.GREY, linewidth=0.9, linestyle=dashes)
