"""Matrix-vector products, against NumPy and PyTorch."""

import functools
import importlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import halotile
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._core import arrays
from halotile._core.elements import BY_NAME, FLOATS, Array, cast, float64
from halotile._ops.matvec import reference

_SHAPES = (
    (256, 256),
    (1024, 1024),
    (4096, 4096),
    (11008, 4096),
    (4096, 11008),
    (1_000_000, 16),
    (16, 1_000_000),
)
# One token of a small language model: attention and feed-forward in 30 layers, then the head.
_LAYER = ((576, 576), (192, 576), (192, 576), (576, 576), (1536, 576), (1536, 576), (576, 1536))
_TOKEN = (*_LAYER * 30, (49152, 576))
_TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}
_POOL = 1_000_003  # random values that matrices repeat: a prime, so that no two rows are alike


class Products(NamedTuple):
    """One product with each of these matrices, which all have their own memory."""

    shapes: tuple[tuple[int, int], ...]
    element: str
    order: str = "C"
    batch: tuple[int, ...] = ()


def _operands(spec: Products) -> list[tuple[Array, Array]]:
    element, random = BY_NAME[spec.element], np.random.default_rng(0)
    pool = cast(random.standard_normal(_POOL, np.float32), element)
    pairs = []
    for rows, cols in spec.shapes:
        flat = np.resize(np.roll(pool, random.integers(_POOL)), rows * cols)
        matrix = flat.reshape(rows, cols) if spec.order == "C" else flat.reshape(cols, rows).T
        x = random.standard_normal((*spec.batch, cols), np.float32) / math.sqrt(cols)
        pairs.append((matrix, cast(x, element)))
    return pairs


def _joined(results: list[Any]) -> Array:
    return np.concatenate([cast(arrays.as_array(r, "result"), float64).ravel() for r in results])


def _form(name: str, product: Callable[[Any, Any], Any], pairs: list[tuple[Any, Any]]) -> Form:
    if len(pairs) > 1:
        return Form(name, lambda: [product(matrix, x) for matrix, x in pairs], _joined)
    return Form(name, functools.partial(product, *pairs[0]), lambda result: _joined([result]))


def _halotile(spec: Products, threads: int) -> Iterator[Form]:
    yield _form("matvec", halotile.matvec, _operands(spec))


def _numpy(spec: Products, threads: int) -> Iterator[Form]:
    if spec.element == "bfloat16":  # NumPy has no such type
        return
    pairs = _operands(spec)
    yield _form("matmul", np.matmul, [(x, a.T) for a, x in pairs] if spec.batch else pairs)


def _torch(spec: Products, threads: int) -> Iterator[Form]:
    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    pairs = [(arrays.as_tensor(a), arrays.as_tensor(x)) for a, x in _operands(spec)]
    if not spec.batch:
        yield _form("mv", torch.mv, pairs)
    yield _form("linear", torch.nn.functional.linear, [(torch.atleast_2d(x), a) for a, x in pairs])


def _expected(spec: Products) -> Array:
    return _joined([reference.matvec(matrix, x) for matrix, x in _operands(spec)])


def _case(name: str, spec: Products, *tags: str) -> Case:
    size, batch = BY_NAME[spec.element].size, math.prod(spec.batch)
    cells = sum(rows * cols for rows, cols in spec.shapes)
    return Case(
        name,
        spec,
        flops=2 * cells * batch,
        bytes=size * (cells + batch * sum(map(sum, spec.shapes))),
        tags=(spec.element, *(["16-bit"] if size == 2 else []), *tags),
        tolerance=_TOLERANCE[spec.element],
        peer_tolerance=0.1 if size == 2 else 1e-3,
    )


def _single(rows: int, cols: int, element: str, order: str) -> Case:
    sizes = [f"from-{side}" for side in (1024, 4096) if rows * cols >= 0.95 * side**2]
    spec = Products(((rows, cols),), element, order)
    return _case(f"{rows}x{cols} {element} {order}", spec, order, *sizes)


def _batch(order: str) -> Case:
    spec = Products(((4096, 4096),), "float32", order, batch=(8,))
    return _case(f"4096x4096 float32 {order}, 8 vectors", spec, order, "batch")


def _random_cases(count: int, seed: int) -> list[Case]:
    """From a million elements to fifty million, and from square to a few rows or columns."""
    random, cases = np.random.default_rng(seed), []
    for _ in range(count):
        cells = 2 ** random.uniform(20, 25.6)
        side = int(2 ** random.uniform(2, math.log2(cells) / 2))
        rows, cols = map(int, random.permutation([side, int(cells / side)]))
        cases.append(_single(rows, cols, FLOATS[random.integers(4)].name, "CF"[random.integers(2)]))
    return cases


_PEERS = ("NumPy", "PyTorch")

SUITE = Suite(
    "matvec",
    cases=[
        *(
            _single(rows, cols, element.name, order)
            for (rows, cols), element, order in itertools.product(_SHAPES, FLOATS, "CF")
        ),
        _case("one token, bfloat16", Products(_TOKEN, "bfloat16"), "token"),
        *map(_batch, "CF"),
        _case("16x16 float32 C", Products(((16, 16),), "float32"), "call"),
    ],
    entrants=[
        Entrant("halotile", _halotile, ours=True),
        Entrant("NumPy", _numpy),
        Entrant("PyTorch", _torch, needs=("torch",)),
    ],
    expected=_expected,
    comparisons=[
        Comparison("the faster of NumPy and PyTorch", "halotile", _PEERS),
        Comparison("float64 from 1024²", "halotile", _PEERS, ("float64", "from-1024")),
        Comparison("float32 from 1024²", "halotile", _PEERS, ("float32", "from-1024")),
        Comparison("16 bits from 4096², PyTorch", "halotile", ["PyTorch"], ("16-bit", "from-4096")),
        Comparison("one token, PyTorch", "halotile", ["PyTorch"], ("token",)),
        Comparison("eight vectors", "halotile", _PEERS, ("batch",)),
        Comparison("a 16×16 call, NumPy", "halotile", ["NumPy"], ("call",)),
    ],
    bound="bytes",
    random_cases=_random_cases,
)
