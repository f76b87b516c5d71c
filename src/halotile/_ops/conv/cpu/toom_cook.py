"""Winograd's F(m, r) along one axis, derived from its interpolation points in exact arithmetic.

    outputs = Aᵀ[(G·taps) ⊙ (Bᵀ·cells)]

Of the m + r − 1 points, one is infinity, one is 0 if that leaves an even number, and the others are
pairs ±p. The two rows of a pair differ only in the sign of their odd terms, so they share most of
their work. With a stride, each phase of the taps is such a filter on its own phase of the cells.
"""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from halotile._cpu.language import Value

Row: TypeAlias = list[Fraction]

MOST_POINTS = 6  # with eight, the error in float32 would be several times as large

# Points near 1 whose product is 1 keep the terms level: the error is a third of that of 1 and 2.
_PAIRS = {
    3: [Fraction(1)],
    4: [Fraction(1)],
    5: [Fraction(5, 4), Fraction(1, 2)],
    6: [Fraction(3, 2), Fraction(2, 3)],
}  # by the number of points


class Scheme(NamedTuple):
    """One axis of a tile. It has as many points as cells."""

    outputs: int
    taps: int
    stride: int = 1

    @property
    def cells(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps

    @property
    def advance(self) -> int:
        """Cells from one tile to the next."""
        return self.outputs * self.stride

    def of_cells(self, values: list[Value]) -> list[Value]:
        points = []
        for phase in self._phases(values):
            is_plain = len(phase) == self.outputs  # a phase of one tap
            points += phase if is_plain else _to_points(input_matrix(len(phase)), phase)
        return points

    def of_taps(self, values: list[Value]) -> list[Value]:
        points = []
        for phase in self._phases(values):
            if len(phase) == 1:
                points += phase * self.outputs
            else:
                points += _to_points(weight_matrix(self.outputs, len(phase)), phase)
        return points

    def to_outputs(self, values: list[Value]) -> list[Value]:
        parts, rest = [], iter(values)
        for phase in range(self.stride):
            points = list(itertools.islice(rest, len(values[phase :: self.stride])))
            is_plain = len(points) == self.outputs
            matrix = None if is_plain else output_matrix(self.outputs, len(points))
            parts.append(_from_points(matrix, points) if matrix else points)
        return [sum(others, first) for first, *others in zip(*parts, strict=True)]

    def _phases(self, values: list[Value]) -> list[list[Value]]:
        return [values[phase :: self.stride] for phase in range(self.stride)]


def _points(count: int) -> Row:
    """The finite ones, of `count` in all."""
    zeros = 1 - count % 2
    return [*[Fraction(0)] * zeros, *(sign * p for p in _PAIRS[count] for sign in (1, -1))]


def _with_roots(roots: Row) -> Row:
    """The coefficients of Π (x − root), lowest first."""
    terms = [Fraction(1)]
    for root in roots:
        terms = [a - root * b for a, b in itertools.pairwise([Fraction(0), *terms, Fraction(0)])]
    return terms


def input_matrix(count: int) -> list[Row]:
    """Bᵀ: for each point, the polynomial that is zero at all the others."""
    points = _points(count)
    finite = [[*_with_roots([q for q in points if q != p]), Fraction(0)] for p in points]
    return [*finite, _with_roots(points)]


def weight_matrix(m: int, r: int) -> list[Row]:
    """G: the taps as a polynomial at each point, over the value there of Bᵀ's polynomial."""
    points = _points(m + r - 1)
    rows = [[p**i / math.prod(p - q for q in points if q != p) for i in range(r)] for p in points]
    return [*rows, [Fraction(i == r - 1) for i in range(r)]]


def output_matrix(m: int, count: int) -> list[Row]:
    """Aᵀ: the powers of the points."""
    return [[*(p**i for p in _points(count)), Fraction(i == m - 1)] for i in range(m)]


def _to_points(matrix: list[Row], values: Sequence[Value]) -> list[Value]:
    """Bᵀ or G, times a column of vectors."""
    zeros = 1 - len(matrix) % 2
    results = [_dot(row, values) for row in matrix[:zeros]]
    for row, mirror in zip(matrix[zeros:-1:2], matrix[zeros + 1 : -1 : 2], strict=True):
        same = [a if a == b else Fraction(0) for a, b in zip(row, mirror, strict=True)]
        opposite = [a - b for a, b in zip(row, same, strict=True)]
        scale = next(term for term in reversed(opposite) if term)
        halves = _dot(same, values), _dot([term / scale for term in opposite], values)
        results += [_dot([Fraction(1), sign * scale], halves) for sign in (1, -1)]
    return [*results, _dot(matrix[-1], values)]


def _from_points(matrix: list[Row], values: Sequence[Value]) -> list[Value]:
    """Aᵀ, times a column of vectors."""
    zeros = 1 - len(values) % 2
    pairs = list(zip(values[zeros:-1:2], values[zeros + 1 : -1 : 2], strict=True))
    folded = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _dot(
            [*row[:zeros], *row[zeros:-1:2], row[-1]], [*values[:zeros], *folded[i % 2], values[-1]]
        )
        for i, row in enumerate(matrix)
    ]


def _dot(row: Row, values: Sequence[Value]) -> Value:
    terms = [(factor, value) for factor, value in zip(row, values, strict=True) if factor]
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * float(factor)
    for factor, value in others:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = value.fma(float(factor), total)
    return total
