"""What Python tells the sweep, and the sweep its routines. Offsets and strides count bytes."""

from typing import NamedTuple

# A call's weights begin with these numbers, in the type of the sums.
FILL, FILL_PRESENT, TOTAL, RECIPROCAL, STAGES = range(5)
# Those of each stage begin with these, and its taps follow.
SYMMETRY, DIVISOR, TAPS = range(3)


class Axis(NamedTuple):
    """One of the four axes of a sweep."""

    outputs: int
    tile: int
    tiles: int
    halo: int
    before: int
    size: int
    ghosts: int  # the word of the table at which `Span.ghosts` begins
    stride: int
    out_stride: int


class Scratch(NamedTuple):
    """Where a thread keeps its rows."""

    pitch: int  # from one row to the next
    plane: int  # from one plane's ring of rows to the next
    ring_rows: int
    block: int  # one row of each plane, before the pass along z
    spare: int  # for a routine's own use
    layer: int  # from the cells to their presence, if cells may be skipped
    loads: int  # pairs of addresses: a row of x, and its place here


class Sweep(NamedTuple):
    """The numbers of a job. Fields marked "table" give a word of its table."""

    z: Axis
    y: Axis
    x: Axis
    c: Axis
    scratch: Scratch
    step: int  # rows
    layers: int
    batch_rank: int
    batch: int  # table: (size, stride, out_stride) for each other axis
    ring_lines: int  # table: the offset of each row of a ring, twice round
    lines: int  # table: the offset of each row of a plain buffer
    stages: int  # table: each Stage, with those along z first
    z_stages: int
    other_stages: int
    prefetch: int  # whether the passes should
    load: int  # routines
    store: int  # 0 if the last stage writes the result itself


class Stage(NamedTuple):
    """One pass over rows in cache."""

    routine: int
    weights: int  # its offset among the call's
    target: int  # its offset in the scratch
    planes: int  # taps along z, y and x
    rows: int
    columns: int
    halo: int  # the columns beyond the outputs that a later stage needs
    group: int  # a box's rows that share partial sums, or its levels along x; an FFT's length
    divides: int  # whether its sums are divided by its DIVISOR
    fallback: int  # the routine for rows that this one should not take


class Stream(NamedTuple):
    """Rows that a pass prefetches as it goes, so that memory works while it computes."""

    address: int  # or 0
    pitch: int
    stride: int


class Pass(NamedTuple):
    """A stage, and the rows on which it is to run now. Its routine gets this record's address."""

    stage: int
    weights: int
    source: int
    lines: int  # the offset from `source` of each input row
    plane: int
    target: int
    pitch: int  # of the target
    rows: int  # of outputs
    width: int  # elements in each
    channels: int  # elements from one column to the next
    spare: int
    layer: int  # 1 for the presence of the cells, which runs before they do
    top: int  # the input rows, and their elements, that are not ghost cells
    bottom: int
    left: int
    right: int
    reading: Stream
    writing: Stream
