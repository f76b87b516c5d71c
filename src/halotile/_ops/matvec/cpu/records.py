"""What a kernel is specialised on, and the numbers that it reads at run time."""

from typing import NamedTuple

from halotile._core.elements import Element
from halotile._core.integers import ceil_div
from halotile._cpu.language import Value


class Spec(NamedTuple):
    """All that a kernel is specialised on."""

    matrix: Element
    vector: Element
    sums: Element
    stored: Element  # the result's type, or that of the sums if they are only parts
    lanes: int
    step: int  # elements from one lane to the next, or 0 if that is known only at run time
    rows: int  # of the register tile
    cols: int
    vectors: int
    batched: bool  # whether a task may have more vectors than that
    prefetches: bool
    staged: bool  # whether a task first copies its piece of x to scratch, as the type of the sums
    paired: bool  # whether two registers are loaded as the even and the odd elements of both
    overhangs: bool = False  # whether the register tile is longer than the line that it covers


class Cut(NamedTuple):
    """An axis cut into blocks. The last one takes any rest that is too short to stand alone."""

    size: int
    block: int
    blocks: int

    @classmethod
    def into(cls, size: int, blocks: int, unit: int) -> "Cut":
        """At most so many even blocks, in multiples of `unit`."""
        units = max(1, size // unit)
        each = ceil_div(units, max(1, blocks))
        return cls(size, each * unit, ceil_div(units, each))

    @classmethod
    def up_to(cls, size: int, most: int, unit: int) -> "Cut":
        """The fewest even blocks of up to `most`, in multiples of `unit`."""
        return cls.into(size, ceil_div(size // unit, max(1, most // unit)), unit)

    @property
    def longest(self) -> int:
        return min(self.size, max(self.block, self.size - self.block * (self.blocks - 1)))


class Ahead(NamedTuple):
    """How many bytes lie between a load and its prefetch."""

    near: int
    turn: int  # from this element of a line on, what comes next is in the next line
    far: int


class Geometry(NamedTuple):
    rows: Cut
    cols: Cut
    vectors: Cut
    row_stride: int  # bytes
    col_stride: int
    ahead: Ahead
    staged_stride: int  # elements between the vectors in scratch
    staged_bytes: int
    run: int = 1  # steps that `by_columns` takes while the sums are in registers


def block_of(cut: Cut, index: Value) -> tuple[Value, Value]:
    """Where a block starts, and its length. `cut` is one of the job's numbers."""
    start = index * cut.block
    return start, (index + 1 < cut.blocks).select(cut.block, cut.size - start)
