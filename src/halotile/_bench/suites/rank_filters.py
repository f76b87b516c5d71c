"""Small medians and maxima, against OpenCV."""

import random
from collections.abc import Iterator
from functools import partial

import numpy as np

from halotile._bench import windows
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._bench.windows import Ranking, checked_rows

_TYPES = ("uint8", "uint16", "float32")
_SHAPE = (1500, 2000)


def _opencv(spec: Ranking, threads: int) -> Iterator[Form]:
    import cv2

    cv2.setNumThreads(threads)
    x, element = spec.image(), spec.footprint.astype(np.uint8)
    if spec.kind != "median":
        for name, edge in (("replicate", cv2.BORDER_REPLICATE), ("constant", cv2.BORDER_CONSTANT)):
            # For a box or a disk, the two borders give the same maxima.
            yield Form(
                f"dilate, {name}", partial(cv2.dilate, x, element, borderType=edge), checked_rows
            )
    elif spec.size <= 5 or spec.dtype == "uint8":
        yield Form("medianBlur", partial(cv2.medianBlur, x, spec.size), checked_rows)


def _random_cases(count: int, seed: int) -> list[Case]:
    dice, cases = random.Random(seed), []
    for _ in range(count):
        kind, dtype = dice.choice(["median", "box", "disk"]), dice.choice(_TYPES)
        most = 31 if kind != "median" else 9 if dtype == "uint8" else 5
        shape = dice.randint(400, 2500), dice.randint(400, 3000)
        cases.append(Ranking(kind, dice.randrange(3, most + 1, 2), shape, dtype).case())
    return cases


_SIZES = {"median": (3, 5, 7, 9), "box": (3, 7, 15, 31), "disk": (3, 7, 15, 31)}

SUITE = Suite(
    name="rank_filters",
    cases=[
        Ranking(kind, size, _SHAPE, dtype).case()
        for kind, sizes in _SIZES.items()
        for size in sizes
        for dtype in _TYPES
    ],
    entrants=[Entrant("halotile", windows.ours, ours=True), Entrant("opencv", _opencv, ("cv2",))],
    expected=windows.expected,
    comparisons=[
        Comparison("against OpenCV", "halotile", ["opencv"]),
        *(Comparison(f"{kind} against OpenCV", "halotile", ["opencv"], (kind,)) for kind in _SIZES),
    ],
    bound="bytes",
    random_cases=_random_cases,
)
