"""The cases of the rank filters' suites."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import halotile
from halotile._bench.suite import Case, Form
from halotile._core.elements import Array

_CHECKED_ROWS = 40  # sorting every window of an image would take longer than all the timing


def footprint_of(kind: str, size: int, rank: int = 2) -> Array:
    """A "disk" is a ball in 3-D. Any other kind is a box."""
    if kind != "disk":
        return np.ones((size,) * rank, bool)
    footprint: Array = ((np.indices((size,) * rank) - size // 2) ** 2).sum(0) <= (size // 2) ** 2
    return footprint


def label_of(kind: str, size: int, rank: int) -> str:
    return f"{kind}{' maximum' * (kind != 'median')} {'×'.join([str(size)] * rank)}"


class Ranking(NamedTuple):
    """The cells outside the array repeat the nearest, which is all that OpenCV's median offers."""

    kind: str  # "median", or "box" or "disk" for a maximum
    size: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def footprint(self) -> Array:
        return footprint_of(self.kind, self.size, len(self.shape))

    def image(self) -> Array:
        """Waves under noise. Pure noise would slow the peers' histograms more than images do."""
        waves = sum(
            np.sin(np.arange(n).reshape(-1, *[1] * a) / 23) for a, n in enumerate(self.shape[::-1])
        )
        noise = np.random.default_rng(0).random(self.shape, np.float32)
        unit = 0.45 + 0.45 * waves / len(self.shape) + 0.1 * noise
        image: Array = unit * (1 if self.dtype[0] == "f" else np.iinfo(self.dtype).max)
        return image.astype(self.dtype)

    def case(self) -> Case:
        cells, rank = math.prod(self.shape), len(self.shape)
        array = f"{'×'.join(map(str, self.shape))} {self.dtype}"
        return Case(
            f"{label_of(self.kind, self.size, rank)} on {array}",
            self,
            flops=2 * cells * int(self.footprint.sum()),
            bytes=2 * cells * np.dtype(self.dtype).itemsize,
            tags=(self.kind, self.dtype),
            tolerance=0,
            peer_tolerance=0,
        )


def checked_rows(result: Array) -> Array:
    """Evenly spread, with the first and the last."""
    return result[_rows(result.shape)]


def expected(spec: Ranking) -> Array:
    footprint = spec.footprint
    windows = sliding_window_view(np.pad(spec.image(), spec.size // 2, "edge"), footprint.shape)
    rows = (windows[row][:, footprint] for row in zip(*_rows(spec.shape), strict=True))
    if spec.kind == "median":
        return np.array([np.sort(row)[:, footprint.size // 2] for row in rows])
    return np.array([row.max(1) for row in rows])


def ours(spec: Ranking, threads: int) -> Iterator[Form]:
    x, footprint = spec.image(), spec.footprint
    function = halotile.median_filter if spec.kind == "median" else halotile.maximum_filter
    yield Form("auto", lambda: function(x, footprint=footprint, boundary="nearest"), checked_rows)


def _rows(shape: tuple[int, ...]) -> tuple[Array, ...]:
    flat = np.linspace(0, math.prod(shape[:-1]) - 1, _CHECKED_ROWS).astype(int)
    return np.unravel_index(flat, shape[:-1])
