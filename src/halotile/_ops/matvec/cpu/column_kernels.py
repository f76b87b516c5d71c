"""The kernels of `by_columns`.

A step takes one column from each band. A few registers of sums take their products, and then wait
in cache while the rest of the task's rows take theirs. So each band is a stream through memory.
"""

from collections.abc import Iterable, Iterator, Sequence

from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.matvec.cpu.records import Spec
from halotile._ops.matvec.cpu.tiles import Tile


def few_columns(k: Kernel, spec: Spec) -> None:
    """One vector, and one step."""
    _sweep(k, Tile(k, spec, row_major=False), range(spec.cols), first=True, last=True)


def long_columns(k: Kernel, spec: Spec) -> None:
    """One vector, and two steps or more."""
    tile = Tile(k, spec, row_major=False)
    band = tile.cols // spec.cols
    starts = [band * c for c in range(spec.cols)]
    _sweep(k, tile, starts, first=True)
    with k.loop(1, band - 1) as col:
        _sweep(k, tile, [start + col for start in starts])
    with k.loop(band * spec.cols, tile.cols) as col:  # what the bands leave over
        _sweep(k, tile, [col])
    _sweep(k, tile, [start + band - 1 for start in starts], last=True)


def _sweep(
    k: Kernel, tile: Tile, cols: Sequence[Int], first: bool = False, last: bool = False
) -> None:
    """One step, down the task's rows."""
    xs = [[tile.x(0)[col].spread(tile.spec.lanes)] for col in cols]
    for row, _, waiting in _register_tiles(k, tile):
        sums = _products(tile, row, cols, xs)
        if not first:
            sums = _added(sums, _fetch(waiting, tile.spec))
        if last:
            _store(tile, row, 0, sums)
        else:
            _keep(waiting, sums)


def column_runs(k: Kernel, spec: Spec) -> None:
    """Short columns, or a batch. Sums stay in registers for a run of steps."""
    tile = Tile(k, spec, row_major=False)
    band = tile.cols // spec.cols
    count = spec.vectors * spec.rows // spec.lanes

    def run(first: Value, stop: Value, bands: int) -> None:
        for row, vector, waiting in _register_tiles(k, tile):
            sums = k.accumulators(count, spec.sums, spec.lanes)
            with k.loop(first, stop) as col:
                cols = [col + band * c for c in range(bands)]
                xs = ((tile.x(vector + v)[c] for v in range(spec.vectors)) for c in cols)
                if count < 4:  # so few sums would each wait for their last addition
                    new = _added(sums, _products(tile, row, cols, xs))
                else:
                    new = _products(tile, row, cols, xs, sums)
                for total, value in zip(sums, new, strict=True):
                    total.set(value)
            _keep(waiting, _added(sums, _fetch(waiting, spec)))

    for _, _, waiting in _register_tiles(k, tile):
        _keep(waiting, [k.constant(0, spec.sums, spec.lanes)] * count)
    with k.loop(0, band, tile.params.run) as first:
        run(first, band.min(first + tile.params.run), spec.cols)
    if spec.cols > 1:
        run(band * spec.cols, tile.cols, 1)
    for row, vector, waiting in _register_tiles(k, tile):
        _store(tile, row, vector, list(_fetch(waiting, spec)))


def _register_tiles(k: Kernel, tile: Tile) -> Iterator[tuple[Int, Int, Pointer]]:
    """A loop over each one's first row and vector, and the place where its sums wait."""
    spec = tile.spec
    waiting = k.scratch.plus_bytes(tile.params.staged_bytes).cast(spec.sums)
    if spec.overhangs:
        yield 0, 0, waiting
        return
    groups = (tile.vectors + (spec.vectors - 1)) // spec.vectors if spec.batched else 1
    with k.loop(0, tile.rows, spec.rows) as start:
        row = start.min(tile.rows - spec.rows)
        for place, vector in tile.groups():
            yield row, vector, waiting + (start * groups * spec.vectors + place * spec.rows)


def _products(
    tile: Tile,
    row: Int,
    cols: Sequence[Int],
    xs: Iterable[Iterable[Value]],
    start: Sequence[Value] = (),
) -> list[Value]:
    """start + Σ_c xs[c][v] · matrix[row:, cols[c]], by vector and then by register."""
    spec, sums = tile.spec, dict(enumerate(start))
    for col, factors in zip(cols, xs, strict=True):
        tile.prefetch(row, col, spec.rows)
        column = list(tile.load_many(row, col, spec.rows))
        for v, x in enumerate(factors):
            for n, values in enumerate(column, v * len(column)):
                sums[n] = values.fma(x, sums[n]) if n in sums else values * x
    return list(sums.values())


def _added(sums: Iterable[Value], more: Iterable[Value]) -> list[Value]:
    return [a + b for a, b in zip(sums, more, strict=True)]


def _keep(waiting: Pointer, sums: Sequence[Value]) -> None:
    for n, total in enumerate(sums):
        waiting.store(n * total.lanes, total)


def _fetch(waiting: Pointer, spec: Spec) -> Iterator[Value]:
    return (waiting.load(at, spec.lanes) for at in range(0, spec.vectors * spec.rows, spec.lanes))


def _store(tile: Tile, row: Int, vector: Int, sums: Sequence[Value]) -> None:
    spec, registers = tile.spec, iter(sums)
    for v in range(spec.vectors):
        for offset in tile.offsets(spec.rows):
            values = next(registers)
            if spec.paired:
                picks = [lane // 2 + lane % 2 * spec.lanes for lane in range(2 * spec.lanes)]
                values = values.shuffle(picks, next(registers))
            tile.store(vector + v, row + offset, values)
