"""A 2-D kernel as an FFT down the columns, and a complex filter along each frequency's row.

That is about 2.6 multiply-adds for each column of the kernel, whatever its height. The kernel is
real, so one complex transform carries two blocks of rows: one in each part.

An FFT's error is relative to the largest cells of the whole block. So a block goes to the direct
pass unless its cells are finite, and of much the same size in every window.
"""

import numpy as np

from halotile._core.elements import Array, Element, int32
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.filters.cpu import butterflies
from halotile._ops.filters.cpu.passes import Rows
from halotile._ops.filters.cpu.records import TAPS

# The brightest part of a block may be this many times its dimmest, by the size of the sums' type.
_CONTRAST = {4: 32.0, 8: 1024.0}
_UNNOTICED = 2.0**-8  # an error that rounding to an integer hides
_LIMITS = 2  # numbers between the direct pass's taps and the twiddles


def values_for(kernel: Array, length: int, sums: Element, out: Element) -> Array:
    """What follows the taps of `kernel`, which has its columns first."""
    limits, run = np.finfo(sums.name), (kernel.shape[1] + 1) // 2
    with np.errstate(all="ignore"):
        gain = np.abs(kernel).sum()
        ceiling = float(limits.max) / (4 * length * np.maximum(gain, 1))
        harmless = 0 if out.kind == "float" else run * _UNNOTICED / (4 * float(limits.eps) * gain)
        spectrum = np.fft.ifft(kernel, length).T[butterflies.frequencies(length)]
    pairs = np.ascontiguousarray(spectrum).view(np.float64).ravel()
    return np.concatenate([(ceiling, harmless), butterflies.twiddles(length), pairs])


def count_for(columns: int, length: int) -> int:
    """The length of `values_for`."""
    return _LIMITS + 2 * length * (1 + columns)


def weigh_by_fft(k: Kernel, sums: Element, address: Value) -> None:
    io = Rows(k, sums, address)
    limits = io.weights + (TAPS + io.stage.rows * io.stage.columns)
    width = io.now.width + (io.stage.columns - 1) * io.now.channels
    dimmest, brightest = _brightness(io, width)
    even = brightest <= dimmest * _CONTRAST[sums.size] + limits[1]
    for safe in k.either(even & (brightest < limits[0])):
        if safe:
            _filter(io, width, limits + _LIMITS)
        else:
            k.call_address(io.stage.fallback, address)


def _brightness(io: Rows, width: Value) -> tuple[Value, Value]:
    """The least and greatest sum of magnitudes over half a window's height. NaN counts as Inf.

    Ghost cells cannot make it dim: every window reaches into the array.
    """
    k, now, lanes = io.k, io.now, io.lanes
    least = k.variable(k.constant(np.inf, io.sums, lanes))
    (most,), height = io.zeros(1), now.rows + io.stage.rows - 1
    top, bottom = now.top.max(0), now.bottom.min(height)
    run = ((io.stage.rows + 1) >> 1).min(bottom - top).max(1)
    with k.loop(top - (top + run - 1) // run * run, height, run) as nominal:
        inside = (nominal >= top) & (nominal < bottom)
        first = inside.select(nominal.min(bottom - run), nominal.max(0))
        end = inside.select(first + run, nominal + run).min(height)
        tail = inside.select((nominal + run).min(height), end)  # ghost rows that no run would hold
        for start, vectors in io.strips((4, 1), width):
            totals = io.zeros(vectors)
            with k.loop(first, tail.max(end)) as row:
                for total, cells in zip(
                    totals, io.read(io.source(row) + start, vectors), strict=True
                ):
                    total.add(abs(cells))
            for v, total in enumerate(totals):
                column = k.constant(range(v * lanes, (v + 1) * lanes), int32, lanes) + start.to(
                    int32
                )
                real = (column >= now.left.to(int32)) & (column < now.right.to(int32)) & inside
                size = (column < width.to(int32)).select(total.is_nan().select(np.inf, total), 0)
                most.set(most.max(size))
                least.set(real.select(least.min(size), least))
    low, high = least.get(), most.get()
    while low.lanes > 1:
        halves = range(low.lanes // 2), range(low.lanes // 2, low.lanes)
        low = low.shuffle(halves[0]).min(low.shuffle(halves[1]))
        high = high.shuffle(halves[0]).max(high.shuffle(halves[1]))
    return low, high


def _filter(io: Rows, width: Value, roots: Pointer) -> None:
    k, lanes, length = io.k, io.lanes, io.stage.group
    block, height = length - io.stage.rows + 1, io.now.rows + io.stage.rows - 1
    points = k.pointer(io.now.spare, io.sums)
    spectra, pitch = points + 2 * lanes * length, ((width + lanes - 1) // lanes | 1) * lanes
    for start, _ in io.strips((1,), width):
        for part in range(2):
            given = (height - part * block).min(length).max(0)
            with k.loop(given) as n:
                cells = io.source(part * block + n).load(start, lanes)
                points.store((2 * n + part) * lanes, cells)
            with k.loop(given, length) as n:
                points.store((2 * n + part) * lanes, k.constant(0, io.sums, lanes))
        butterflies.transform(k, points, length, roots, inverse=False)
        with k.loop(2 * length) as n:
            spectra.store(n * pitch + start, points.load(n * lanes, lanes))
    with k.loop(length) as n:
        taps = roots + 2 * (length + n * io.stage.columns)
        _along_row(io, spectra + 2 * n * pitch, spectra + (2 * n + 1) * pitch, taps)
    for start, _ in io.strips((1,)):
        with k.loop(2 * length) as n:
            points.store(n * lanes, spectra.load(n * pitch + start, lanes))
        butterflies.transform(k, points, length, roots, inverse=True)
        for part in range(2):
            with k.loop((io.now.rows - part * block).min(block)) as n:
                io.target(part * block + n).store(start, points.load((2 * n + part) * lanes, lanes))


def _along_row(io: Rows, real: Pointer, imaginary: Pointer, taps: Pointer) -> None:
    """In place: outputs are stored to the left of all that is still to be read."""
    k, lanes = io.k, io.lanes
    widths = (8, 4, 2, 1) if k.target.registers > 16 else (4, 2, 1)
    for start, vectors in io.strips(widths, (io.now.width + lanes - 1) // lanes * lanes):
        re, im = io.zeros(vectors), io.zeros(vectors)
        with k.loop(io.stage.columns) as column:
            place, c, d = start + column * io.now.channels, taps[2 * column], taps[2 * column + 1]
            cells = zip(*(io.read(row + place, vectors) for row in (real, imaginary)), strict=True)
            for v, (a, b) in enumerate(cells):
                re[v].set((-b).fma(d, a.fma(c, re[v])))
                im[v].set(b.fma(c, a.fma(d, im[v])))
        io.write(real + start, re)
        io.write(imaginary + start, im)
