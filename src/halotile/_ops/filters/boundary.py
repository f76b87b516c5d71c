"""The one boundary rule: which cell of an axis each position of the padded axis reads.

    position   0   1 | 2   3   4   5 | 6   7       size 4, before 2, after 2
    reflect    1   0 | 0   1   2   3 | 3   2
    mirror     2   1 | 0   1   2   3 | 2   1
    nearest    0   0 | 0   1   2   3 | 3   3
    wrap       2   3 | 0   1   2   3 | 0   1
    constant  -1  -1 | 0   1   2   3 |-1  -1       and renormalize

Output `i` is the sum over taps `t` of `weight[t]` times the cell at position `i + t`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array

BOUNDARIES = ("constant", "reflect", "mirror", "nearest", "wrap", "renormalize")
MODES = ("same", "full", "valid")
OUTSIDE = -1  # no cell: `cval` under "constant", and skipped under "renormalize"


class Span(NamedTuple):
    """One filtered axis, with the ghost cells at its ends."""

    size: int
    taps: int
    before: int
    after: int
    boundary: str

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def outputs(self) -> int:
        return self.padded - self.taps + 1

    def cells(self, start: int, stop: int) -> Array:
        """The cell that each position from `start` to `stop` reads, or OUTSIDE."""
        index, size = np.arange(start - self.before, stop - self.before, dtype=np.int64), self.size
        if self.boundary in ("constant", "renormalize") or size == 0:
            return np.where((index >= 0) & (index < size), index, OUTSIDE)
        if self.boundary == "nearest":
            return index.clip(0, size - 1)
        if self.boundary == "wrap":
            return index % size
        repeated = int(self.boundary == "reflect")  # whether the cell at the edge comes twice
        period = max(1, 2 * (size - 1 + repeated))
        index %= period
        return np.where(index < size, index, period - repeated - index)

    def ghosts(self) -> Array:
        """`cells` for the ghost cells alone, so that its length does not grow with the axis.

        Position p is at [p] if it lies before the array, and at [p - size] if it lies after.
        """
        end = self.before + self.size
        return np.concatenate([self.cells(0, self.before), self.cells(end, self.padded)])


def span_for(size: int, taps: int, mode: str, boundary: str, centre: int) -> Span:
    """The padding that gives `mode`. Under "same", tap `centre` lies over the output's own cell."""
    halo = taps - 1
    before, after = {"same": (centre, halo - centre), "full": (halo, halo), "valid": (0, 0)}[mode]
    return Span(size, taps, before, after, boundary)


def padded_window(
    x: Array,
    spans: dict[int, Span],
    window: tuple[slice, ...],
    fill: complex,
    convert: Callable[[Array], Array] = np.asarray,
) -> Array:
    """A window of the padded array, given in positions. It is a view, where that can be.

    The cells of `x` go through `convert`, and `fill` does not.
    """
    near, maps = list(window), {}
    for axis, span in spans.items():
        start, stop, _ = window[axis].indices(span.padded)
        if span.before <= start and stop <= span.before + span.size:
            near[axis] = slice(start - span.before, stop - span.before)
        else:
            near[axis], maps[axis] = slice(None), span.cells(start, stop)
    view = x[tuple(near)]
    if not maps:
        return convert(view)
    shape = [len(maps[axis]) if axis in maps else n for axis, n in enumerate(view.shape)]
    if not view.size:
        return np.full(shape, fill, convert(view).dtype)
    # NumPy takes fewer index arrays than it does axes, so axes of one cell go without.
    idle = tuple(axis for axis, n in enumerate(shape) if n == 1 and axis not in maps)
    picks = (maps[a] if a in maps else np.arange(n) for a, n in enumerate(shape) if a not in idle)
    tile = convert(np.expand_dims(view.squeeze(idle)[np.ix_(*picks)], idle))
    for axis, cells in maps.items():
        tile[(slice(None),) * axis + (cells == OUTSIDE,)] = fill
    return tile
