"""An FFT whose points are vectors: each lane is a transform of its own, so nothing is shuffled.

The forward transform leaves its frequencies out of order, and the inverse takes them so.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from halotile._core.elements import Array
from halotile._cpu.language import Kernel, Pointer, Value

Complex: TypeAlias = tuple[Value, Value]


def twiddles(length: int) -> Array:
    """The roots of unity, as pairs of real numbers."""
    return np.exp(-2j * np.pi * np.arange(length) / length).view(np.float64)


def frequencies(length: int) -> Array:
    """The frequency that the forward transform leaves at each point."""
    if length <= 2:
        return np.arange(length)
    return np.concatenate([4 * frequencies(length // 4) + residue for residue in range(4)])


def transform(k: Kernel, points: Pointer, length: Value, roots: Pointer, inverse: bool) -> None:
    """In place and unscaled, on a power of two of points: a real vector, then an imaginary one."""
    odd = (length & 0x5555_5555).equals(0)  # then passes of radix 4 leave pairs
    if inverse:
        with k.when(odd):
            _pass(k, points, length, k.constant(2), roots, 2, inverse)
    span = k.variable(odd.select(8, 4) if inverse else length)
    with k.forever():
        k.leave((span < 4) | (span > length))
        _pass(k, points, length, span.get(), roots, 4, inverse)
        span.set(span << 2 if inverse else span >> 2)
    if not inverse:
        with k.when(odd):
            _pass(k, points, length, k.constant(2), roots, 2, inverse)


def _pass(
    k: Kernel,
    points: Pointer,
    length: Value,
    span: Value,
    roots: Pointer,
    radix: int,
    inverse: bool,
) -> None:
    """Split each transform of `span` points into `radix` shorter ones, or join them again."""
    lanes, gap, turn = k.target.lanes(points.element), span // radix, length // span
    # Exchanging the real and imaginary parts on the way in and out inverts a transform.
    re, im = (lanes, 0) if inverse else (0, lanes)
    with k.loop(gap) as offset, k.loop(offset, length, span) as first:

        def turned(n: int, value: Complex) -> Complex:
            """Roots are read where they are used: sixteen registers cannot keep them too."""
            if n == 0 or radix == 2:
                return value
            (a, b), root = value, roots + 2 * n * offset * turn
            c, d = root[0], root[1]
            return a.fma(c, -(b * d)), a.fma(d, b * c)

        places = [points + (first + n * gap) * (2 * lanes) for n in range(radix)]
        values = [(place.load(re, lanes), place.load(im, lanes)) for place in places]
        values = _dft([turned(*each) for each in enumerate(values)] if inverse else values)
        for n, (place, value) in enumerate(zip(places, values, strict=True)):
            real, imaginary = value if inverse else turned(n, value)
            place.store(re, real)
            place.store(im, imaginary)


def _dft(values: Sequence[Complex]) -> list[Complex]:
    if len(values) == 2:
        (a, b), (c, d) = values
        return [(a + c, b + d), (a - c, b - d)]
    (even_sum, (a, b)), (odd_sum, (c, d)) = _dft(values[::2]), _dft(values[1::2])
    first, third = _dft([even_sum, odd_sum])
    return [first, (a + d, b - c), third, (a - d, b + c)]
