"""Medians and maxima, beside `cupyx.scipy.ndimage` and beside a copy of the same array."""

import random
from functools import partial
from typing import Any

import numpy as np

import halotile
from halotile._bench.cuda.data import Data, as_cupy
from halotile._bench.cuda.images import Picture
from halotile._bench.cuda.suite import Case, Entrant, Race, Suite
from halotile._bench.suite import Comparison
from halotile._bench.windows import footprint_of, label_of
from halotile._scipy.dispatch import cupyx_ndimage

_TYPES = ("uint8", "uint16", "float32")
_IMAGE, _VOLUME = (3001, 4003), (150, 210, 250)
_HIGHS = {"uint8": 1 << 8, "uint16": 1 << 16}


def rank_case(kind: str, size: int, picture: Picture) -> Case:
    """`kind` is "median", or "box" or "disk" for a maximum."""
    rank = len(picture.sizes)
    footprint = footprint_of(kind, size, rank)
    name = "median_filter" if kind == "median" else "maximum_filter"

    def setup(data: Data) -> Race:
        import cupy

        def pair() -> tuple[Any, Any]:
            if picture.dtype in _HIGHS:
                noise = data.integers(picture.shape, 0, _HIGHS[picture.dtype], "int32")
            else:
                noise = data.normal(picture.shape, picture.dtype)
            x = as_cupy(noise).astype(picture.dtype)
            return x, cupy.empty_like(x)

        pairs = data.rotation(picture.bytes, pair)
        ours, theirs = getattr(halotile, name), getattr(cupyx_ndimage(), name)
        if kind == "disk":
            ours = partial(ours, footprint=footprint)
            theirs = partial(theirs, footprint=cupy.asarray(footprint))
        else:
            ours, theirs = partial(ours, size=size), partial(theirs, size=size)
        copies = [partial(cupy.copyto, y, x) for x, y in pairs]
        entrants = [
            Entrant("halotile", [partial(ours, x, out=y) for x, y in pairs], True, _as_floats),
            Entrant("CuPy", [partial(theirs, x, output=y) for x, y in pairs], False, _as_floats),
            Entrant("copy", copies, result=None),
        ]
        return Race(entrants, _as_floats(theirs(pairs[0][0])))

    return Case(
        f"{label_of(kind, size, rank)} on {picture}",
        setup,
        flops=2 * picture.cells * int(np.count_nonzero(footprint)),
        bytes=picture.bytes,
        tags=("median" if kind == "median" else "maximum",),
        tolerance=0,
    )


def _as_floats(array: Any) -> Any:
    """PyTorch, which checks the results, has little arithmetic for uint16."""
    return array.astype("float32")


def _random_cases(count: int, seed: int) -> list[Case]:
    dice, cases = random.Random(seed), []
    for _ in range(count):
        kind = dice.choice(["median", "box", "disk"])
        size = dice.randrange(3, 8 if kind == "median" else 32, 2)
        sizes = dice.randint(2000, 4500), dice.randint(2500, 5500)
        cases.append(rank_case(kind, size, Picture(sizes, dice.choice(_TYPES))))
    return cases


_WINDOWS = [("median", 3), ("median", 5), ("median", 7)]
_WINDOWS += [(kind, size) for kind in ("box", "disk") for size in (3, 9, 31)]

SUITE = Suite(
    [
        *(rank_case(*window, Picture(_IMAGE, dtype)) for window in _WINDOWS for dtype in _TYPES),
        rank_case("median", 3, Picture(_VOLUME, "uint16")),
        rank_case("median", 3, Picture(_VOLUME)),
        rank_case("box", 5, Picture(_VOLUME)),
    ],
    [
        Comparison("medians and maxima, over cupyx.scipy.ndimage", "halotile", ["CuPy"]),
        Comparison("medians alone", "halotile", ["CuPy"], ("median",)),
        Comparison("maxima alone", "halotile", ["CuPy"], ("maximum",)),
        Comparison("maxima, over a copy", "halotile", ["copy"], ("maximum",)),
    ],
    _random_cases,
    needs=("cupy",),
)
