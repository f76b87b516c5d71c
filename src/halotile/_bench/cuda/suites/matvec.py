"""Matrix-vector products beside cuBLAS, on matrices that have left the L2 cache."""

import math
import random
from functools import partial
from typing import Any

import torch

import halotile
from halotile._bench.cuda.data import TOLERANCES, Data, itemsize
from halotile._bench.cuda.suite import Case, Entrant, Race, Suite
from halotile._bench.suite import Comparison

_DTYPES = ("float32", "float16", "bfloat16")
# (rows, cols, elements between the end of one line and the start of the next)
_SHAPES = [
    (4096, 4096, 0),
    (14336, 4096, 0),
    (4096, 14336, 0),
    (50257, 768, 0),
    (1048576, 64, 0),
    (128, 262144, 0),
    (5001, 7003, 0),
    (6000, 6000, 1001),
]


def product_case(
    rows: int,
    cols: int,
    dtype: str,
    row_major: bool,
    vectors: int = 1,
    gap: int = 0,
    algorithms: dict[str, Any] | None = None,
) -> Case:
    """With a `gap`, the matrix is a slice that starts in the middle of a larger one's lines."""
    lines, length = (rows, cols) if row_major else (cols, rows)

    def setup(data: Data) -> Race:
        def make() -> Any:
            stored = data.normal((lines, length + gap), dtype)[:, gap // 2 : gap // 2 + length]
            return stored if row_major else stored.T

        matrices = data.rotation(rows * cols * itemsize(dtype), make)
        x = data.normal([cols] if vectors == 1 else [vectors, cols], dtype)
        entrants = [
            Entrant(name, [partial(halotile.matvec, m, x, algorithm=a) for m in matrices], True)
            for name, a in (algorithms or {"halotile": "auto"}).items()
        ]
        forms = {"x @ matrix.T": [partial(torch.nn.functional.linear, x, m) for m in matrices]}
        if vectors == 1:
            forms["mv"] = [partial(torch.mv, m, x) for m in matrices]
        entrants += [Entrant("cuBLAS", calls, form=form) for form, calls in forms.items()]
        return Race(entrants, x.double() @ matrices[0].double().T)

    words = [
        f"{rows}×{cols}",
        dtype,
        "by rows" if row_major else "by columns",
        "sliced" * (gap > 0),
    ]
    return Case(
        " ".join(filter(None, words)) + f", {vectors} vectors" * (vectors > 1),
        setup,
        flops=2 * rows * cols * vectors,
        bytes=(rows * cols + vectors * (rows + cols)) * itemsize(dtype),
        tags=("16 vectors",) if vectors > 8 else ("up to 8", "one" if vectors == 1 else "several"),
        tolerance=TOLERANCES[dtype],
    )


def _listed() -> list[Case]:
    cases = [
        product_case(rows, cols, dtype, row_major, vectors, gap)
        for rows, cols, gap in _SHAPES
        for dtype in ("float32", "bfloat16")
        for row_major in (True, False)
        for vectors in (1, 8)
    ]
    return cases + [
        product_case(11008, 4096, dtype, row_major, vectors)
        for dtype in ("float32", "float16")
        for row_major in (True, False)
        for vectors in (2, 4, 16)
    ]


def _random(count: int, seed: int) -> list[Case]:
    rng, cases = random.Random(seed), []
    for _ in range(count):
        cells, tallness = 2 ** rng.uniform(24, 26.5), 2 ** rng.triangular(-14, 14)
        multiple = rng.choice((1, 8, 8, 64, 128))
        sides = math.sqrt(cells * tallness), math.sqrt(cells / tallness)
        rows, cols = (multiple * math.ceil(side / multiple) for side in sides)
        dtype, row_major = rng.choice(_DTYPES), rng.random() < 0.5
        vectors, gap = rng.choice((1, 1, 1, 2, 3, 4, 6, 8)), rng.choice((0, 0, 0, 0, 0, 3, 64))
        cases.append(product_case(rows, cols, dtype, row_major, vectors, gap))
    return cases


SUITE = Suite(
    _listed(),
    [
        Comparison("1 to 8 vectors, over cuBLAS", "halotile", ["cuBLAS"], ("up to 8",)),
        Comparison("one vector", "halotile", ["cuBLAS"], ("one",)),
        Comparison("2 to 8 vectors", "halotile", ["cuBLAS"], ("several",)),
        Comparison("16 vectors", "halotile", ["cuBLAS"], ("16 vectors",)),
    ],
    _random,
)
