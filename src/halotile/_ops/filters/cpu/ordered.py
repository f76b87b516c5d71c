"""One-dimensional passes that give SciPy's very bits.

A flat region of 100s filtered with weights that sum to one gives 99.99999999999999 or 100, and
SciPy truncates that. So every rounding has to be the same: its order of taps, no fused
multiply-add, and the result's type after each pass.
"""

from typing import NamedTuple

from halotile._core.elements import Array, Element
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.filters.cpu import pairs
from halotile._ops.filters.cpu.passes import ONE_ROW_STRIPS, Rows
from halotile._ops.filters.cpu.records import SYMMETRY, TAPS
from halotile._ops.filters.cpu.rounding import truncated


class Settle(NamedTuple):
    sums: Element
    out: Element


def symmetry_of(taps: Array) -> int:
    """1 for an odd number of taps that mirror each other, -1 if they also change sign, or 0."""
    half = len(taps) // 2
    left, right = taps[:half], taps[:half:-1]
    if len(taps) % 2 == 0:
        return 0
    return 1 if (left == right).all() else -1 if (left == -right).all() else 0


def weigh_in_order(k: Kernel, sums: Element, address: Value) -> None:
    """With symmetry, the centre and then pairs inwards. Without, the last tap and then the rest."""
    io = Rows(k, sums, address)
    for shares_loads in k.either(pairs.suits(io)):
        if shares_loads:
            pairs.weigh(io)
        else:
            _weigh_plainly(io)


def _weigh_plainly(io: Rows) -> None:
    k = io.k
    taps, sign, weights = io.stage.rows * io.stage.columns, io.weights[SYMMETRY], io.weights + TAPS
    down = (io.stage.rows > 1).select(1, 0)
    across: Value = (1 - down) * io.now.channels
    paired = sign.differs(0)
    lead = paired.select(taps >> 1, taps - 1)
    for start, vectors in io.strips(ONE_ROW_STRIPS):
        with k.loop(io.now.rows) as row:  # innermost: the next row's window is nearly this one's

            def under(tap: Int, start: Value = start) -> Pointer:
                return io.source(row + down * tap) + (start + across * tap)

            totals = [k.variable(cells * weights[lead]) for cells in io.read(under(lead), vectors)]
            for in_pairs in k.either(paired):
                with k.loop(lead) as tap:
                    terms = io.read(under(tap), vectors)
                    if in_pairs:  # a product with ±1 is exact, so fusing it changes nothing
                        opposite = io.read(under(taps - 1 - tap), vectors)
                        terms = (b.fma(sign, a) for a, b in zip(terms, opposite, strict=True))
                    weight = weights[tap]
                    for total, term in zip(totals, terms, strict=True):
                        total.add(term * weight)
            io.finish(row, start, totals)


def settle(k: Kernel, spec: Settle, address: Value) -> None:
    """Give the last pass's sums, in place, the values that they would have as results."""
    io = Rows(k, spec.sums, address)
    with k.loop(io.now.rows) as row:
        place = io.target(row)
        with k.loop(0, io.now.width, io.lanes) as start:
            value = place.load(start, io.lanes)
            place.store(start, truncated(value, spec.out).to(spec.sums))
