"""A 1-D filter for several neighbouring outputs at once, whose windows slide through registers.

Each cell is a whole vector, and the filter runs from one vector to the next. From tap to tap all
but one of the outputs' cells are already in registers, so a tap costs one load for all of them.
"""

from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

from halotile._cpu.language import Int, Kernel, Pointer, Value, Variable

# SciPy's order of taps depends on their symmetry. A box has no weights.
Order: TypeAlias = Literal["symmetric", "antisymmetric", "general", "box"]
Cell: TypeAlias = Callable[[Int], Value]  # output i's window begins at cell i


class _Window:
    """The cells under one tap of each output. Moving it renames registers, and copies none."""

    def __init__(self, k: Kernel, cell: Cell, first: Int, outputs: int) -> None:
        self._cell = cell
        self.cells = [k.variable(cell(first + n)) for n in range(outputs)]

    def forward_to(self, first: Value) -> None:
        self.cells.append(self.cells.pop(0))
        self.cells[-1].set(self._cell(first + len(self.cells) - 1))

    def back_to(self, first: Value) -> None:
        self.cells.insert(0, self.cells.pop())
        self.cells[0].set(self._cell(first))


def _taps(
    k: Kernel, count: Value, ahead: _Window, back: _Window | None = None, last: Int = 0
) -> Iterator[Value]:
    """A loop over one or more taps, unrolled until the windows' registers are back in place.

    `ahead` moves on from cell 0, and `back` moves towards it from cell `last`.
    """
    tap = k.variable(0)
    with k.forever():
        for _ in range(len(ahead.cells)):
            yield tap.get()
            tap.add(1)
            k.leave(tap >= count)
            ahead.forward_to(tap.get())
            if back:
                back.back_to(last - tap)


def weighted(
    k: Kernel, order: Order, cell: Cell, outputs: int, taps: Value, weights: Pointer, one: Value
) -> list[Variable]:
    """SciPy's sums: the centre and then pairs inwards, or the last tap and then the others.

    Some additions are written as multiply-adds by `one`, which LLVM must not know to be 1. They
    give the same bits, and even out the work where a core has adders beside its multipliers.
    """
    lead = taps - 1 if order == "general" else taps >> 1
    totals = [k.variable(cell(lead + n) * weights[lead]) for n in range(outputs)]
    left = _Window(k, cell, 0, outputs)
    right = None if order == "general" else _Window(k, cell, taps - 1, outputs)
    for tap in _taps(k, lead, left, right, taps - 1):
        weight = weights[tap]
        for n, total in enumerate(totals):
            term: Value = left.cells[n]
            if right:
                term = term + right.cells[n] if order == "symmetric" else term - right.cells[n]
            product = term * weight
            total.set(product.fma(one, total) if right and n % 2 else total + product)
            k.settle([total])
    return totals


def box(k: Kernel, cell: Cell, outputs: int, taps: Value) -> list[Variable]:
    """Plain sums, with no subtraction, so that a NaN stays in the windows that hold it."""
    totals = [k.variable(cell(n)) for n in range(outputs)]
    for narrow in k.either(taps < outputs):
        if narrow:
            shifted = _Window(k, lambda i: cell(i + 1), 0, outputs)
            for _ in _taps(k, taps - 1, shifted):
                for total, each in zip(totals, shifted.cells, strict=True):
                    total.add(each)
            continue
        # Each window is the cells that all of them share, and a few on either side.
        shared = [totals[-1], k.variable(totals[-1].like(-0.0))]
        for i, copy in k.unrolled(taps - outputs, 2):
            shared[copy].add(cell(outputs + i))
        totals[-1].add(shared[1])
        for n in reversed(range(outputs - 1)):
            totals[n].add(totals[n + 1])
        beyond = cell(taps)
        for n in range(1, outputs):
            beyond = beyond + cell(taps + n - 1) if n > 1 else beyond
            totals[n].add(beyond)
    return totals
