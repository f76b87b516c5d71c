"""A rank filter's shapes, window and options, checked once."""

import hashlib
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from halotile._core.elements import Array, Element
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.problem import MAX_RADIUS, check_radius

MAX_WINDOW = 1 << 22  # cells in the box around a footprint

# A median's rank follows the number of cells that are not skipped. A "rank" is fixed.
Statistic: TypeAlias = Literal["minimum", "maximum", "median", "rank"]


class RankProblem(NamedTuple):
    """The result has the shape and the type of x."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]  # the filtered ones, ascending
    spans: tuple[Span, ...]  # one for each of `axes`
    x: Element  # in native byte order
    statistic: Statistic
    rank: int  # the result's index among a whole window's sorted cells
    footprint: bytes | None = None  # a 0 or a 1 for each tap, in C order; None for a box
    omit_nan: bool = False

    @property
    def identity(self) -> list[str]:
        """The attributes that name it in the tuning file."""
        return ["shape", "axes", "spans", "x", "statistic", "rank", "pattern", "omit_nan"]

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(span.taps for span in self.spans)

    @property
    def span_of(self) -> dict[int, Span]:
        return dict(zip(self.axes, self.spans, strict=True))

    @property
    def boundary(self) -> str:
        """Of the first axis. Either all axes renormalize or none does."""
        return self.spans[0].boundary

    @property
    def window(self) -> Array:
        if self.footprint is None:
            return np.broadcast_to(True, self.taps)
        return np.frombuffer(self.footprint, bool).reshape(self.taps)

    @property
    def pattern(self) -> str:
        """The footprint, as the tuning file names it."""
        return "box" if self.footprint is None else hashlib.sha256(self.footprint).hexdigest()[:16]

    @property
    def cells(self) -> int:
        """In one window."""
        return math.prod(self.taps) if self.footprint is None else self.footprint.count(1)

    @property
    def is_extreme(self) -> bool:
        return self.statistic in ("minimum", "maximum")

    @property
    def skips(self) -> bool:
        """Whether a window may lack some of its cells."""
        return self.omit_nan or self.boundary == "renormalize"

    @property
    def flops(self) -> int:
        """A comparison counts as a multiply-add does."""
        return 2 * math.prod(self.shape) * self.cells

    @property
    def bytes(self) -> int:
        return 2 * math.prod(self.shape) * self.x.size


def is_within_limits(taps: Sequence[int]) -> bool:
    return 0 < math.prod(taps) <= MAX_WINDOW and max(taps) // 2 <= MAX_RADIUS


def check_window(taps: Sequence[int], name: str) -> None:
    if not 0 < math.prod(taps) <= MAX_WINDOW:
        raise ValueError(
            f"{name} spans {math.prod(taps):,} cells, and the limit is 1 to {MAX_WINDOW:,}"
        )
    check_radius(max(taps) // 2, name)


def leaves_a_window_empty(problem: RankProblem) -> bool:
    """Whether all of some window's cells lie outside the array."""
    counts = problem.window
    if not math.prod(problem.shape) or counts[tuple(span.before for span in problem.spans)]:
        return False
    for axis, span in enumerate(problem.spans):  # sum over the taps inside, for each kind of output
        ends = np.arange(min(span.size, span.taps))
        outputs = np.unique(np.concatenate([ends, span.size - 1 - ends]))
        first = (span.before - outputs).clip(0, span.taps)
        stop = (span.before - outputs + span.size).clip(0, span.taps)
        sums = np.insert(counts.cumsum(axis, np.int32), 0, 0, axis)
        counts = sums.take(stop, axis) - sums.take(first, axis)
    return not counts.all()
