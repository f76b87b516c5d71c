"""A convolution as one circular transform, for a kernel that is large beside its array.

The filters' own FFT works on tiles with halos, which would then be nearly all halo.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import ceil_div, power_above
from halotile._cpu.pool import run_python

_LEAST_TAPS = 2000  # with fewer, the filters are never slower
_LIKE_SIZE = 1 / 16  # of the cells of x, in a kernel whose tiles would be mostly halo
_TAPS_PER_POINT = 600  # that a direct sum takes in the time of the transforms
_SECONDS_PER_STAGE = 3e-9  # for a point: twice their time, since the filters use every thread


def is_cheaper(x: Array, kernel: Array, mode: str, filter_seconds: Callable[[], float]) -> bool:
    if kernel.size < _LEAST_TAPS:
        return False
    kept = [_kept(n, k, mode) for n, k in zip(x.shape, kernel.shape, strict=True)]
    taps, points = math.prod(map(len, kept)) * kernel.size, math.prod(r.stop for r in kept)
    if kernel.size >= _LIKE_SIZE * x.size:
        return taps > _TAPS_PER_POINT * points
    return filter_seconds() > _SECONDS_PER_STAGE * points * math.log2(points)


def convolved(
    x: Array, kernel: Array, mode: str, axes: tuple[int, ...], dtype: np.dtype[Any]
) -> Array:
    """The kernel has one tap along every other axis."""
    kept = [_kept(n, k, mode) for n, k in zip(x.shape, kernel.shape, strict=True)]
    # What wraps round may land on the outputs that are dropped.
    needed = (max(x.shape[a] + kernel.shape[a] - 1 - kept[a].start, kernel.shape[a]) for a in axes)
    lengths, spectra = list(map(_quick, needed)), [x, kernel]

    def forward(n: int) -> None:
        cells = spectra[n].astype(dtype if dtype.kind == "f" else float, copy=False)
        spectra[n] = np.fft.rfftn(cells, lengths, axes)

    run_python(forward, 2)
    spectra[0] *= spectra.pop()
    sums = np.fft.irfftn(spectra[0], lengths, axes)[tuple(slice(r.start, r.stop) for r in kept)]
    return (sums if dtype.kind == "f" else np.rint(sums)).astype(dtype, order="C")


def _kept(size: int, taps: int, mode: str) -> range:
    """The outputs of the full convolution along one axis that `mode` gives."""
    if mode == "same":
        return range((taps - 1) // 2, (taps - 1) // 2 + size)
    return range(size + taps - 1) if mode == "full" else range(taps - 1, size)


def _quick(least: int) -> int:
    """The next length whose only factors are 2, and a few 3s and 5s."""
    return min(odd * power_above(ceil_div(least, odd)) for odd in (1, 3, 5, 9, 15, 25, 27, 45, 75))
