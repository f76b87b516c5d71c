"""The medians that OpenCV lacks, against SciPy. Arrays are small, because SciPy is slow."""

import random
from collections.abc import Iterator

from halotile._bench import windows
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._bench.windows import Ranking, checked_rows

_TYPES = ("uint16", "float32")
_SHAPES = [
    (7, (600, 800)),
    (11, (450, 600)),
    (15, (350, 450)),
    (21, (300, 400)),
    (31, (250, 350)),
    (3, (70, 90, 150)),
    (5, (40, 50, 110)),
    (7, (35, 45, 70)),
]


def _scipy(spec: Ranking, threads: int) -> Iterator[Form]:
    from scipy import ndimage

    x = spec.image()
    yield Form(
        "median_filter", lambda: ndimage.median_filter(x, spec.size, mode="nearest"), checked_rows
    )


def _random_cases(count: int, seed: int) -> list[Case]:
    dice, cases = random.Random(seed), []
    for _ in range(count):
        rank = dice.choice([2, 2, 3])
        size = dice.randrange(7, 32, 2) if rank == 2 else dice.randrange(3, 10, 2)
        shape = tuple(dice.randint(*((200, 500) if rank == 2 else (30, 80))) for _ in range(rank))
        cases.append(Ranking("median", size, shape, dice.choice(_TYPES)).case())
    return cases


SUITE = Suite(
    name="medians",
    cases=[Ranking("median", *each, dtype).case() for each in _SHAPES for dtype in _TYPES],
    entrants=[Entrant("halotile", windows.ours, ours=True), Entrant("scipy", _scipy, ("scipy",))],
    expected=windows.expected,
    comparisons=[Comparison("against SciPy", "halotile", ["scipy"])],
    bound="bytes",
    random_cases=_random_cases,
)
