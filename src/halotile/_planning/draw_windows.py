"""Two pictures of a sliding window: the array cut into tiles, and one tile close up."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from halotile._core.integers import ceil_div
from halotile._planning import style
from halotile._planning.views import Block, Line, Windows, counted, crossed

_MOST_CUTS = 150  # along an axis; more lines would be a grey smear
_MOST_CELLS = 80  # along an axis that is drawn to scale
_SHORTENED = 22  # the cells that a long stretch is drawn as
_FLATTEST = 0.08  # height over width
_LOOKS: dict[str, dict[str, Any]] = {
    "core": {"facecolor": style.PALE_BLUE},
    "halo": {"facecolor": style.PALE_ORANGE},
    "ghost cells": {"facecolor": style.SILVER},
}


class _Ruler:
    """From cells to places in the picture. Long stretches between its marks are shortened."""

    def __init__(self, stretches: Iterable[range]) -> None:
        self.marks = sorted({edge for each in stretches for edge in (each.start, each.stop)})
        gaps = np.diff(np.array(self.marks, float))
        lengths = gaps if gaps.sum() <= _MOST_CELLS else np.minimum(gaps, _SHORTENED)
        self._places = np.concatenate([[0], lengths.cumsum()])
        pairs = zip(itertools.pairwise(self.marks), lengths == gaps, strict=True)
        self.to_scale = bool((lengths == gaps).all())
        self.cells = [cell for pair, whole in pairs if whole for cell in range(*pair)]
        self.length = float(self._places[-1])

    def __call__(self, cells: Any) -> Any:
        return np.interp(cells, self.marks, self._places)

    def edges(self, stretch: range) -> Any:
        return self([stretch.start, stretch.stop])


def array(axes: Axes, windows: Windows) -> None:
    """The outputs, with a line between tiles, and the first tile marked."""
    y, x = windows.y, windows.x
    style.box(axes, (0, y.outputs), (0, x.outputs), facecolor=style.PAPER)
    for rows, columns in _first_tile(windows):
        style.box(axes, (0, rows), (0, columns), facecolor=style.BLUE)
    cut: dict[str, Any] = {"color": style.GREY, "linewidth": 0.5, "alpha": 0.7}
    if windows.run:
        count = ceil_div(y.outputs * x.outputs, windows.run)
        every = ceil_div(count, _MOST_CUTS)
        for start in range(0, y.outputs * x.outputs, windows.run * every):
            row, column = divmod(start, x.outputs)
            steps = [0, column, column, x.outputs], [row + bool(column)] * 2 + [row] * 2
            axes.plot(*steps, **cut)
        note = f"{counted(count, 'tile')} of {windows.run:,} outputs in reading order"
    else:
        counts = [ceil_div(line.outputs, line.tile) for line in (y, x)]
        every = max(ceil_div(count, _MOST_CUTS) for count in counts)
        axes.hlines(range(0, y.outputs, y.tile * every), 0, x.outputs, **cut)
        axes.vlines(range(0, x.outputs, x.tile * every), 0, y.outputs, **cut)
        tiles = "tiles" if max(counts) > 1 else "tile"
        note = f"{_sizes(windows, counts)} {tiles} of {_sizes(windows, (y.tile, x.tile))}"
    note += f"; a line every {every} tiles" * (every > 1) + f"\n{windows.note}" * bool(windows.note)
    note += "\nSizes have x first" * bool(windows.block and y.label and y.outputs != x.outputs)
    title = f"{_sizes(windows, (y.outputs, x.outputs))} outputs"
    style.entitle(axes, title + f", one of {windows.planes:,} planes" * (windows.planes > 1), note)
    style.box(axes, (0, y.outputs), (0, x.outputs), **_outline(style.GREY, 0.8))
    axes.set(xlim=(0, x.outputs), ylim=(y.outputs, 0))
    axes.set_box_aspect(float(np.clip(y.outputs / x.outputs, _FLATTEST, 2)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    _label(axes, windows)


def tile(axes: Axes, windows: Windows, title: str = "The first tile") -> dict[str, Artist]:
    """The cells that the first tile reads. It returns a sample of each thing that it drew."""
    y, x = windows.y, windows.x
    boxes = _first_tile(windows)
    reaches = [(y.reach(rows), x.reach(columns)) for rows, columns in boxes]
    cores = [(y.core(rows), x.core(columns)) for rows, columns in boxes]
    inside = [(_inside(ys, y), _inside(xs, x)) for ys, xs in reaches]
    real_cores = [(_inside(ys, y), _inside(xs, x)) for ys, xs in cores]
    down, across = map(_Ruler, zip(*reaches, *cores, *inside, strict=True))
    samples: dict[str, Artist] = {}
    layers: Any = (
        ("ghost cells", reaches, inside),
        ("halo", inside, real_cores),
        ("core", real_cores, []),
    )
    for name, areas, above in layers:
        for ys, xs in areas if areas != above else []:
            samples[name] = style.box(axes, down.edges(ys), across.edges(xs), **_LOOKS[name])
    samples = dict(reversed(samples.items()))
    axes.hlines(down(_borders(down)), 0, across.length, color="white", linewidth=0.6)
    axes.vlines(across(_borders(across)), 0, down.length, color="white", linewidth=0.6)
    if block := windows.block:
        ys, xs = cores[0] if block.shared == "core" else reaches[0]
        outline = _outline(style.INK, 1.6)
        samples["shared memory"] = style.box(axes, down.edges(ys), across.edges(xs), **outline)
        samples |= _threads(axes, block, boxes[0], down, across)
    note = f"{_sizes(windows, map(len, reaches[0]))} cells give {_sizes(windows, boxes[0])} outputs"
    if len(boxes) > 1:
        note = f"{boxes[0][0]:,} × {boxes[0][1]:,} + {boxes[1][1]:,} outputs"
    shortened = not (down.to_scale and across.to_scale)
    style.entitle(axes, title, note + "; long stretches are shortened" * shortened)
    axes.set(xlim=(0, across.length), ylim=(down.length, 0))
    axes.set_box_aspect(float(np.clip(down.length / across.length, _FLATTEST, 1 / _FLATTEST)))
    for axis, ruler in ((axes.xaxis, across), (axes.yaxis, down)):
        digits = len(f"{ruler.marks[-1]:,}") if ruler is across else 1
        marks = _spaced(ruler, max(down.length, across.length) * (digits + 1) / 46)
        axis.set_ticks(ruler(marks), [f"{mark:,}".replace("-", "−") for mark in marks])
    _label(axes, windows)
    return samples


def legend(picture: style.Figure, samples: dict[str, Artist]) -> None:
    picture.legend(
        list(samples.values()),
        list(samples),
        loc="outside lower left",
        ncols=len(samples),
        frameon=False,
        fontsize=style.SMALL + 0.5,
    )


def _first_tile(windows: Windows) -> list[tuple[int, int]]:
    """The rows and columns of one or two boxes, each from the corner, that together make it."""
    y, x = windows.y, windows.x
    if windows.run:
        rows, rest = divmod(min(windows.run, y.outputs * x.outputs), x.outputs)
        return [each for each in ((rows, x.outputs), (rows + 1, rest)) if all(each)]
    if windows.block:  # its threads are there, whether or not the array is
        return [(y.tile, x.tile)]
    return [(min(y.tile, y.outputs), min(x.tile, x.outputs))]


def _threads(
    axes: Axes, block: Block, tile: tuple[int, int], down: _Ruler, across: _Ruler
) -> dict[str, Artist]:
    """A dot for each. Those beyond the size of the output tile have nothing to compute."""
    rows, columns = block.threads
    found: dict[bool, list[tuple[int, int]]] = {True: [], False: []}
    for (i, y), (j, x) in itertools.product(enumerate(rows), enumerate(columns)):
        if y in down.cells and x in across.cells:
            found[i < tile[0] and j < tile[1]].append((y, x))
    size = min((110 / max(down.length, across.length)) ** 2, 24)
    look: dict[str, Any] = {"s": size, "edgecolors": style.INK, "linewidths": 0.5, "zorder": 3}
    samples: dict[str, Artist] = {}
    for name, sums, face in (("thread", True, style.INK), ("thread that only loads", False, "w")):
        if found[sums]:
            ys, xs = np.array(found[sums]).T + 0.5
            samples[name] = axes.scatter(across(xs), down(ys), facecolors=face, **look)
    return samples


def _inside(cells: range, line: Line) -> range:
    start = min(max(cells.start, 0), cells.stop)
    return range(start, max(min(cells.stop, line.size), start))


def _borders(ruler: _Ruler) -> list[int]:
    return sorted({*ruler.cells, *ruler.marks})


def _spaced(ruler: _Ruler, gap: float) -> list[int]:
    """The marks whose labels have room, the ends first."""
    kept: list[int] = []
    for mark in (ruler.marks[0], ruler.marks[-1], *ruler.marks):
        if all(abs(ruler(mark) - ruler(other)) >= gap for other in kept):
            kept.append(mark)
    return sorted(kept)


def _outline(colour: str, width: float) -> dict[str, Any]:
    return {"fill": False, "edgecolor": colour, "linewidth": width, "clip_on": False, "zorder": 4}


def _sizes(windows: Windows, sizes: Iterable[int]) -> str:
    """A stencil's sizes are in CUDA's order on a GPU, as its knobs are."""
    shown = list(sizes)[not windows.y.label :]
    return crossed(shown[::-1] if windows.block else shown)


def _label(axes: Axes, windows: Windows) -> None:
    style.unframe(axes)
    axes.set_xlabel(windows.x.label, size=style.SMALL, color=style.GREY)
    axes.set_ylabel(windows.y.label, size=style.SMALL, color=style.GREY)
    if not windows.y.label:
        axes.set_yticks([])
