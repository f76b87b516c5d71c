"""The filters, beside a copy of the same array and beside `cupyx.scipy.ndimage`."""

import math
import random
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import halotile
from halotile._bench.cuda import images
from halotile._bench.cuda.data import Data, as_cupy
from halotile._bench.cuda.images import (
    IMAGE,
    ODD_IMAGE,
    ODD_PHOTO,
    ODD_VOLUME,
    PHOTO,
    VOLUME,
    Picture,
)
from halotile._bench.cuda.suite import Case, Entrant, Race, Suite
from halotile._bench.suite import Comparison
from halotile._scipy.dispatch import cupyx_ndimage

_SMALL = {
    "dense": 5,
    "box": 9,
    "Gaussian": 1.5,
}  # up to these, a filter should cost what a copy does
_TINY = Picture((64, 64))
_HALF_A_LEVEL = 0.501 / 128  # of a blur of uint8 noise, whose largest output is over 128


def filter_case(
    kind: str, size: Any, picture: Picture, algorithms: Mapping[str, Any] | None = None
) -> Case:
    """`kind` is "dense", "box" or "Gaussian". `algorithms` names halotile's entrants."""
    rank, is_tiny = len(picture.sizes), picture == _TINY
    taps = 2 * int(4 * size + 0.5) + 1 if kind == "Gaussian" else size

    def setup(data: Data) -> Race:
        ndimage = cupyx_ndimage()
        pairs, window = picture.pairs(data)[: 1 if is_tiny else None], size
        ours: Any = halotile.box_blur if kind == "box" else halotile.gaussian_blur
        theirs = partial(ndimage.uniform_filter if kind == "box" else ndimage.gaussian_filter)
        their_window = size
        if kind == "dense":
            shares = np.random.default_rng(0).dirichlet(np.ones(size**rank))
            window = shares.reshape((size,) * rank).astype(np.float32)
            their_window = as_cupy(data.normal(window.shape))
            their_window.set(window)
            ours, theirs = halotile.correlate, partial(ndimage.correlate)
        theirs = partial(theirs, axes=picture.axes)
        if is_tiny:  # as most callers would write it, with a new result
            pairs = [(pairs[0][0], None)]
        options = {"boundary": "reflect", "axes": picture.axes}
        entrants = [
            Entrant(
                name,
                [partial(ours, x, window, algorithm=algorithm, out=y, **options) for x, y in pairs],
                ours=True,
            )
            for name, algorithm in (algorithms or {"halotile": "auto"}).items()
        ]
        entrants.append(
            Entrant("CuPy", [partial(theirs, x, their_window, output=y) for x, y in pairs])
        )
        entrants += [] if is_tiny else images.copies(pairs)
        return Race(entrants, theirs(pairs[0][0].astype("float32"), their_window))

    is_small = picture.dtype == "float32" and size <= (
        3 if (kind, rank) == ("dense", 3) else _SMALL[kind]
    )
    label = f"σ={size}" if kind == "Gaussian" else "×".join([str(size)] * rank)
    return Case(
        f"{kind} {label} on {picture}",
        setup,
        flops=2 * picture.cells * (taps**rank if kind == "dense" else taps * rank),
        bytes=picture.bytes,
        tags=("tiny",) if is_tiny else ("large", "small window") if is_small else ("large",),
        tolerance=_HALF_A_LEVEL if picture.dtype == "uint8" else 1e-5,
        waited=is_tiny,
    )


def _random_cases(count: int, seed: int) -> list[Case]:
    dice, cases = random.Random(seed), []
    for _ in range(count):
        picture = images.drawn(dice, dice.choice(["image", "image", "volume", "volume", "photo"]))
        kind, is_wide = dice.choice(list(_SMALL)), dice.random() < 0.4
        size: Any = dice.randint(3, 9)
        if kind == "dense":
            size = (
                3
                if len(picture.sizes) == 3
                else dice.randrange(7, 16, 2)
                if is_wide
                else dice.choice([3, 5])
            )
        elif kind == "Gaussian":
            least, most = (1.6, 8) if is_wide else (0.5, 1.5)
            size = round(math.exp(dice.uniform(math.log(least), math.log(most))), 2)
        cases.append(filter_case(kind, size, picture))
    return cases


_ROWS: list[tuple[str, Any, list[Picture]]] = [
    ("dense", 3, [IMAGE, ODD_IMAGE, VOLUME, ODD_VOLUME, PHOTO]),
    ("dense", 5, [IMAGE, ODD_IMAGE, ODD_PHOTO]),
    ("dense", 7, [IMAGE]),
    ("dense", 9, [ODD_IMAGE]),
    ("dense", 15, [IMAGE, ODD_IMAGE]),
    ("box", 3, [IMAGE, ODD_VOLUME]),
    ("box", 5, [ODD_IMAGE, VOLUME, PHOTO]),
    ("box", 9, [IMAGE, ODD_IMAGE, VOLUME, ODD_VOLUME]),
    ("Gaussian", 1.0, [IMAGE, ODD_IMAGE, VOLUME, ODD_VOLUME]),
    ("Gaussian", 1.5, [IMAGE, ODD_IMAGE, VOLUME, ODD_VOLUME]),
    ("Gaussian", 2.0, [PHOTO, ODD_PHOTO]),
    ("Gaussian", 3.0, [IMAGE, VOLUME]),
    ("Gaussian", 8.0, [ODD_IMAGE]),
    ("Gaussian", 1.0, [_TINY]),
    ("box", 3, [_TINY]),
]

SUITE = Suite(
    [filter_case(kind, size, picture) for kind, size, pictures in _ROWS for picture in pictures],
    [
        Comparison(
            "small windows in float32, over a copy", "halotile", ["copy"], ("small window",)
        ),
        Comparison("every large array, over cupyx.scipy.ndimage", "halotile", ["CuPy"], ("large",)),
        Comparison(
            "a warm tiny blur as the caller waits, over CuPy", "halotile", ["CuPy"], ("tiny",)
        ),
    ],
    _random_cases,
    needs=("cupy",),
)
