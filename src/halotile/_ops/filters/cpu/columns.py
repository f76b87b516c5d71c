"""A 2-D kernel as an FFT down the columns, and a complex filter along each frequency's row.

That is about 2.6 multiply-adds for each column of the kernel, whatever its height. The kernel is
real, so one complex transform carries two blocks of rows: one in each part.

An FFT's error is relative to the largest cells of the whole block. So a block goes to the direct
pass unless its cells are finite, and of much the same size in every window.
"""

from typing import NamedTuple

import numpy as np

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Array, Element, bool_
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.filters.cpu import brightness, butterflies
from halotile._ops.filters.cpu.passes import Rows
from halotile._ops.filters.cpu.records import TAPS
from halotile._ops.filters.problem import Problem

# The brightest part of a block may be this many times its dimmest, by the size of the sums' type.
_CONTRAST = {4: 128.0, 8: 1024.0}
_UNNOTICED = 2.0**-8  # an error that rounding to an integer hides
_CEILING, _HARMLESS, _FAINT, _LIMITS = range(4)  # these follow the direct pass's taps


class Columns(NamedTuple):
    sums: Element
    skips: bool


def values_for(kernel: Array, length: int, problem: Problem) -> Array:
    """What follows the taps of `kernel`, which has its columns first."""
    limits, run = np.finfo(problem.sums.name), (kernel.shape[1] + 1) // 2
    rounds = problem.out.kind != "float" and not problem.skips
    with np.errstate(all="ignore"):
        gain = np.abs(kernel).sum()
        ceiling = float(limits.max) / (4 * length * np.maximum(gain, 1))
        harmless = run * _UNNOTICED / (4 * float(limits.eps) * gain) if rounds else 0
        faint = 8 * gain / _CONTRAST[problem.sums.size] if ceiling > 0 else np.inf
        spectrum = np.fft.ifft(kernel, length).T[butterflies.frequencies(length)]
    pairs = np.ascontiguousarray(spectrum).view(np.float64).ravel()
    return np.concatenate([(ceiling, harmless, faint), butterflies.twiddles(length), pairs])


def count_for(columns: int, length: int) -> int:
    """The length of `values_for`."""
    return _LIMITS + 2 * length * (1 + columns)


def weigh_by_fft(k: Kernel, spec: Columns, address: Value) -> None:
    io = Rows(k, spec.sums, address)
    limits = io.weights + (TAPS + io.stage.rows * io.stage.columns)
    width = io.now.width + (io.stage.columns - 1) * io.now.channels
    # The cells' presence comes first. Dividing by a faint one would magnify the error of both.
    presence, was_safe = io.now.layer > 0, k.pointer(io.now.spare, bool_)
    safe = k.variable(presence)
    with k.when((~presence & was_safe[0]) if spec.skips else ~presence):
        dimmest, brightest = brightness.of_input(io, width)
        even = brightest <= dimmest * _CONTRAST[spec.sums.size] + limits[_HARMLESS]
        safe.set(even & (brightest < limits[_CEILING]))
    with k.when(safe):
        _filter(io, width, limits + _LIMITS)
    if spec.skips:
        with k.when(presence):
            safe.set(brightness.least_output(io) > limits[_FAINT])
            was_safe[0] = safe
    with k.when(~safe):
        k.call_address(io.stage.fallback, address)


def _filter(io: Rows, width: Value, roots: Pointer) -> None:
    k, lanes, length = io.k, io.lanes, io.stage.group
    block, height = length - io.stage.rows + 1, io.now.rows + io.stage.rows - 1
    points = k.pointer(io.now.spare + CACHE_LINE, io.sums)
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
        for row in (real, imaginary):  # (a + ib)(c + id) is a(c + id) + b(−d + ic)
            with k.loop(io.stage.columns) as column:
                c, d = taps[2 * column], taps[2 * column + 1]
                place = row + (start + column * io.now.channels)
                for v, cells in enumerate(io.read(place, vectors)):
                    re[v].add_product(cells, c if row is real else -d)
                    im[v].add_product(cells, d if row is real else c)
        io.write(real + start, re)
        io.write(imaginary + start, im)
