"""Filters on Dask arrays, against dask-image: the same chunks in memory, on the same threads.

Each timing includes building the graph. It ends when every chunk of the result is in memory.
"""

import functools
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import halotile
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._core.elements import Array


class Chunked(NamedTuple):
    name: str  # of the filter
    width: float  # its sigma, or its taps along each axis
    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    @property
    def taps(self) -> int:
        if self.name == "gaussian_blur":
            return 2 * int(4 * self.width + 0.5) + 1
        return int(self.width)


def _operands(spec: Chunked) -> tuple[Array, Any]:
    random = np.random.default_rng(0)
    x = random.random(spec.shape, np.float32)
    return x, random.random((spec.taps,) * x.ndim) if spec.name == "correlate" else spec.width


def _forms(spec: Chunked, threads: int, function: Callable[[Any, Any], Any]) -> Iterator[Form]:
    x, second = _operands(spec)
    lazy = importlib.import_module("dask.array").from_array(x, spec.chunks, name=False)
    chunks = lazy.map_blocks(np.ascontiguousarray).persist(scheduler="sync")
    options = {"scheduler": "threads", "num_workers": threads}
    yield Form("persist", lambda: function(chunks, second).persist(**options))


def _halotile(spec: Chunked, threads: int) -> Iterator[Form]:
    function = getattr(importlib.import_module("halotile.dask"), spec.name)
    return _forms(spec, threads, functools.partial(function, boundary="reflect"))


def _dask_image(spec: Chunked, threads: int) -> Iterator[Form]:
    names = {"gaussian_blur": "gaussian_filter", "box_blur": "uniform_filter"}
    filters = importlib.import_module("dask_image.ndfilters")
    function = getattr(filters, names.get(spec.name, spec.name))
    return _forms(spec, threads, functools.partial(function, mode="reflect"))


def _expected(spec: Chunked) -> Array:
    """The whole array at once, with sums in float64. The peer's result is held to it too."""
    function = getattr(halotile, spec.name)
    return np.asarray(function(*_operands(spec), boundary="reflect", dtype=np.float64))


def _case(name: str, width: float, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Case:
    spec = Chunked(name, width, shape, chunks)
    cells, rank = math.prod(spec.shape), len(spec.shape)
    whole, part = ("x".join(map(str, sizes)) for sizes in (shape, chunks))
    return Case(
        f"{name} {width:g}, {whole} in {part}",
        spec,
        flops=2 * cells * spec.taps**rank,
        bytes=8 * cells,
        tags=(spec.name,),
    )


def _random_cases(count: int, seed: int) -> list[Case]:
    """Images and volumes of about 16 million cells, in chunks of about a million."""
    random, cases = np.random.default_rng(seed), []
    for _ in range(count):
        rank = int(random.integers(2, 4))
        shape, chunks = (
            tuple(int(2 ** (bits / rank + random.uniform(-0.4, 0.4))) for _ in range(rank))
            for bits in (24, 20)
        )
        widths = {
            "gaussian_blur": round(random.uniform(1, 4), 1),
            "box_blur": 2 * int(random.integers(1, 8)) + 1,
            "correlate": 2 * int(random.integers(1, 9 - 2 * rank)) + 1,
        }
        name = list(widths)[random.integers(3)]
        cases.append(_case(name, widths[name], shape, chunks))
    return cases


_VOLUME = (256, 256, 512), (128, 128, 128)
_IMAGE = (4096, 4096), (1024, 1024)

SUITE = Suite(
    "dask",
    cases=[
        _case("gaussian_blur", 2, *_VOLUME),
        _case("gaussian_blur", 2, (256, 256, 256), (64, 64, 64)),
        _case("gaussian_blur", 2, *_IMAGE),
        _case("gaussian_blur", 8, *_IMAGE),
        _case("box_blur", 5, *_VOLUME),
        _case("box_blur", 15, *_IMAGE),
        _case("correlate", 3, *_VOLUME),
        _case("correlate", 3, *_IMAGE),
        _case("correlate", 7, *_IMAGE),
    ],
    entrants=[
        Entrant("halotile", _halotile, needs=("dask",), ours=True),
        Entrant("dask-image", _dask_image, needs=("dask_image",)),
    ],
    expected=_expected,
    comparisons=[Comparison("dask-image", "halotile", ["dask-image"])],
    bound="bytes",
    random_cases=_random_cases,
)
