"""Selection networks that neighbouring windows share.

The cells that all the windows of a group have in common are sorted once. Those that can no longer
be the wanted rank are dropped, the group is halved, and each half merges in what it has in common.
The idea is from Adams, "Fast median filters using separable sorting networks" (2021).
"""

import functools
from typing import NamedTuple

from halotile._ops.rank.layout import Three


class Step(NamedTuple):
    """The lesser or the greater of two earlier values, which are given by their indices."""

    takes_greater: bool
    a: int
    b: int


class Network(NamedTuple):
    values: dict[int, Three | Step]  # a cell or a step for each index, in the order to compute them
    results: list[int]  # one for each window

    @property
    def steps(self) -> int:
        return sum(isinstance(value, Step) for value in self.values.values())


@functools.lru_cache(maxsize=32)
def network_for(cells: tuple[Three, ...], rank: int, windows: int) -> Network:
    """For so many windows, each one further along z than the last."""
    builder = _Builder(len(cells))
    group = [frozenset((z + n, y, x) for z, y, x in cells) for n in range(windows)]
    results = builder.select(group, frozenset(), [], rank)
    needed = set(results)
    for index in reversed(range(len(builder.values))):
        if index in needed and isinstance(step := builder.values[index], Step):
            needed |= {step.a, step.b}
    return Network({index: builder.values[index] for index in sorted(needed)}, results)


class _Builder:
    def __init__(self, cells: int) -> None:
        self.values: list[Three | Step] = []
        self._cells = cells
        self._sorted: dict[tuple[Three, ...], list[int]] = {}

    def select(
        self, group: list[frozenset[Three]], seen: frozenset[Three], kept: list[int], rank: int
    ) -> list[int]:
        """`kept` are the sorted candidates among the `seen` cells. `rank` counts from the first."""
        common = frozenset.intersection(*group)
        merged = self._merge(kept, self._sort(tuple(sorted(common - seen))))
        too_low = max(0, rank - (self._cells - len(common)))
        kept, rank = merged[too_low : rank + 1], rank - too_low
        if len(group) == 1:
            return kept
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        return [result for half in halves for result in self.select(half, common, kept, rank)]

    def _sort(self, cells: tuple[Three, ...]) -> list[int]:
        """Cut between slabs, and then between lines, so that other windows can reuse the parts."""
        if len(cells) > 1 and cells not in self._sorted:
            axis = next(axis for axis in range(3) if cells[0][axis] != cells[-1][axis])
            places = sorted({cell[axis] for cell in cells})
            cut = sum(cell[axis] < places[len(places) // 2] for cell in cells)
            self._sorted[cells] = self._merge(self._sort(cells[:cut]), self._sort(cells[cut:]))
        elif cells not in self._sorted:
            self._sorted[cells] = [self._add(cell) for cell in cells]
        return self._sorted[cells]

    def _merge(self, a: list[int], b: list[int]) -> list[int]:
        """Batcher's odd-even merge, for any two lengths."""
        if not a or not b:
            return a or b
        if len(a) == len(b) == 1:
            return self._exchange(a[0], b[0])
        (first, *evens), odds = self._merge(a[::2], b[::2]), self._merge(a[1::2], b[1::2])
        pairs = [each for pair in zip(odds, evens, strict=False) for each in self._exchange(*pair)]
        return [first, *pairs, *odds[len(evens) :], *evens[len(odds) :]]

    def _exchange(self, a: int, b: int) -> list[int]:
        return [self._add(Step(False, a, b)), self._add(Step(True, a, b))]

    def _add(self, value: Three | Step) -> int:
        self.values.append(value)
        return len(self.values) - 1
