"""Winograd's F(m, 3) along one axis, derived from its interpolation points in exact arithmetic.

    outputs = Aᵀ[(G·taps) ⊙ (Bᵀ·cells)]

The points are 0, some pairs ±p, and infinity. The two rows of a pair differ only in the sign of
their odd terms, so they share most of their work.
"""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

from halotile._cpu.language import Value

Row: TypeAlias = list[Fraction]

# Points near 1 whose product is 1 keep the terms level: the error is a third of that of 1 and 2.
PAIRS = {2: [Fraction(1)], 4: [Fraction(3, 2), Fraction(2, 3)]}


def _points(m: int) -> Row:
    return [Fraction(0), *(sign * p for p in PAIRS[m] for sign in (1, -1))]


def _with_roots(roots: Row) -> Row:
    """The coefficients of Π (x − root), lowest first."""
    terms = [Fraction(1)]
    for root in roots:
        terms = [a - root * b for a, b in itertools.pairwise([Fraction(0), *terms, Fraction(0)])]
    return terms


def input_matrix(m: int) -> list[Row]:
    """Bᵀ: for each point, the polynomial that is zero at all the others."""
    points = _points(m)
    finite = [[*_with_roots([q for q in points if q != p]), Fraction(0)] for p in points]
    return [*finite, _with_roots(points)]


def weight_matrix(m: int) -> list[Row]:
    """G: the taps as a polynomial at each point, over the value there of Bᵀ's polynomial."""
    points = _points(m)
    rows = [[p**i / math.prod(p - q for q in points if q != p) for i in range(3)] for p in points]
    return [*rows, [Fraction(i == 2) for i in range(3)]]


def output_matrix(m: int) -> list[Row]:
    """Aᵀ: the powers of the points."""
    return [[*(p**i for p in _points(m)), Fraction(i == m - 1)] for i in range(m)]


def cells(m: int) -> int:
    """Along a tile of `m` outputs. With one, the axis has one tap and is left as it is."""
    return m + taps(m) - 1


def taps(m: int) -> int:
    return 3 if m > 1 else 1


def of_cells(m: int, values: list[Value]) -> list[Value]:
    return _to_points(input_matrix(m), values) if m > 1 else values


def of_taps(m: int, values: list[Value]) -> list[Value]:
    return _to_points(weight_matrix(m), values) if m > 1 else values


def to_outputs(m: int, values: list[Value]) -> list[Value]:
    return _from_points(output_matrix(m), values) if m > 1 else values


def _to_points(matrix: list[Row], values: Sequence[Value]) -> list[Value]:
    """Bᵀ or G, times a column of vectors."""
    results = [_dot(matrix[0], values)]
    for row in matrix[1:-1:2]:
        scale = next(term for term in reversed(row[1::2]) if term)
        even = _dot(row[::2], values[::2])
        odd = _dot([term / scale for term in row[1::2]], values[1::2])
        results += [_dot([Fraction(1), sign * scale], [even, odd]) for sign in (1, -1)]
    return [*results, _dot(matrix[-1], values)]


def _from_points(matrix: list[Row], values: Sequence[Value]) -> list[Value]:
    """Aᵀ, times a column of vectors."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    folded = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _dot([row[0], *row[1:-1:2], row[-1]], [values[0], *folded[i % 2], values[-1]])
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
