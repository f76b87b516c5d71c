"""One call of each operation by each GPU algorithm, for the tests that must hold for them all."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest
from support.checks import small_integers

import halotile
from halotile._ops.conv.algorithms import OPERATION as CONV
from halotile._ops.filters.algorithms import OPERATION as FILTERS
from halotile._ops.matvec.algorithms import OPERATION as MATVEC
from halotile._ops.rank.algorithms import OPERATION as RANK

NHWC = {"padding": 1, "layout": "NHWC"}
MASK = np.array([[1, 2, 0], [-1, 1, 1], [2, 0, -2]], np.float32)
_LAYERS = [  # (channels in, channels out, groups, type)
    (16, 16, 1, np.float16),
    (16, 16, 16, np.float16),
    (32, 32, 8, np.float16),
    (3, 16, 1, np.float16),
    (16, 3, 1, np.float16),
    (16, 16, 1, np.float32),
]


class Call(NamedTuple):
    """`function(x, *others, **options)` gives the same bits on the CPU and on a GPU."""

    function: Any
    x: np.ndarray
    others: tuple
    options: dict

    def on(self, move: Callable) -> Callable:
        """As a function of `x` alone, with the other arrays on a GPU."""
        others = [move(each) for each in self.others]
        if self.function is halotile.Conv2d:
            return halotile.Conv2d(*others, **self.options)
        if self.function is halotile.matvec:
            return lambda x, **more: halotile.matvec(*others, x, **self.options, **more)
        return lambda x, **more: self.function(x, *others, **self.options, **more)

    def expected(self, x):
        algorithm = "implicit_gemm" if "layout" in self.options else "auto"  # Winograd rounds
        return self._replace(options={**self.options, "algorithm": algorithm}).on(np.asarray)(x)


def _layers(function):
    for inputs, outputs, groups, dtype in _LAYERS:
        weight = small_integers((outputs, inputs // groups, 3, 3), dtype, 1)
        others = weight, small_integers(outputs, dtype, 2)
        options = {"groups": groups, "activation": ("leaky_relu", 0.5), **NHWC}
        yield Call(function, small_integers((1, 5, 6, inputs), dtype), others, options)
    planes, weight = small_integers((1, 16, 5, 6), "e"), small_integers((16, 1, 3, 3), "e", 1)
    yield Call(function, planes, (weight,), {"groups": 16, "padding": 1, "layout": "NCHW"})
    ragged, weight = small_integers((1, 3, 5, 21), "e"), small_integers((24, 3, 3, 3), "e", 1)
    yield Call(function, ragged, (weight,), {"padding": 1, "layout": "NCHW"})
    image, weight = small_integers((1, 8, 12, 3), "e"), small_integers((16, 3, 4, 4), "e", 1)
    yield Call(function, image, (weight,), {"stride": 4, "layout": "NHWC"})


def _products():
    for dtype in (np.float32, np.float16):
        matrix = small_integers((8, 1200), dtype, 1)
        for each in (matrix, np.asfortranarray(matrix)):
            for shape in (1200, (4, 1200)):
                yield Call(halotile.matvec, small_integers(shape, dtype), (each,), {})


def _filters():
    image = small_integers((20, 44))
    yield Call(halotile.correlate, image, (), {"kernel": MASK, "boundary": "reflect"})
    yield Call(halotile.box_blur, image, (), {"size": 4})
    yield Call(halotile.box_blur, image, (), {"size": 4, "axes": 0})
    yield Call(halotile.box_blur, small_integers((6, 10, 12)), (), {"size": 2})
    yield Call(halotile.correlate, small_integers((6, 10, 12)), (), {"kernel": MASK[:2, :2, None]})


def _ranks():
    for function in (halotile.maximum_filter, halotile.median_filter):
        yield Call(function, small_integers((20, 44)), (), {"size": 3})


_KINDS = {
    "Conv2d": (CONV, lambda: _layers(halotile.Conv2d)),
    "conv2d": (CONV, lambda: _layers(halotile.conv2d)),
    "matvec": (MATVEC, _products),
    "filter": (FILTERS, _filters),
    "rank": (RANK, _ranks),
}
NAMES = [
    f"{kind} {method.name}"
    for kind, (operation, _) in _KINDS.items()
    for method in operation.methods
    if method.kind == "cuda"
]


def calls_named(name, device="cuda"):
    """The sample calls that the algorithm takes."""
    kind, algorithm = name.split()
    for call in _KINDS[kind][1]():
        call = call._replace(options={**call.options, "algorithm": algorithm})
        with contextlib.suppress(ValueError):
            _explain(call, device)
            yield call


def call_named(name, device="cuda"):
    """On a GPU before or after Hopper, the test of an algorithm for Hopper is skipped."""
    assert next(calls_named(name, "emulator:sm_90"), None), f"{name} takes none of the samples"
    return next(calls_named(name, device), None) or pytest.skip(f"{name} needs another GPU")


def _explain(call, device):
    options = {**call.options, "device": device}
    if call.function is halotile.Conv2d:
        return halotile.explain(halotile.Conv2d(*call.others, **options), call.x)
    operands = (
        (*call.others, call.x) if call.function is halotile.matvec else (call.x, *call.others)
    )
    return halotile.explain(call.function, *operands, **options)
