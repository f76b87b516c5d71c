"""The filters against OpenCV, and `halotile.ndimage` against SciPy."""

import functools
import importlib
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import halotile
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile._ops.filters import reference


class Filter(NamedTuple):
    kind: str  # "dense", "gaussian" or "box"
    size: float  # taps along each axis, or sigma
    shape: tuple[int, ...]
    dtype: str
    channels: bool = False  # whether the last axis is left unfiltered

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(len(self.shape) - self.channels))

    @property
    def taps(self) -> int:
        return 2 * int(4 * self.size + 0.5) + 1 if self.kind == "gaussian" else int(self.size)


def _operands(spec: Filter) -> tuple[Array, Array]:
    """The image, and a kernel whose sums stay in its range."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, spec.shape, np.uint8).astype(spec.dtype)
    kernel = rng.random((spec.taps if spec.kind == "dense" else 1,) * len(spec.axes), np.float32)
    return x, kernel / kernel.sum()


def _expected(spec: Filter) -> Array:
    x, kernel = _operands(spec)
    if spec.kind != "dense":
        blur = reference.box_blur if spec.kind == "box" else reference.gaussian_blur
        for axis in spec.axes:
            x = blur(x, spec.size, axes=(axis,))
        return x
    # The reference would take a minute over a large kernel.
    widths = [(spec.taps // 2 * (axis in spec.axes),) * 2 for axis in range(x.ndim)]
    padded = np.pad(x.astype(np.float64), widths, "symmetric")
    lengths = [round_up(padded.shape[axis], 64) for axis in spec.axes]
    taps = kernel.astype(np.float64)[..., None] if spec.channels else kernel.astype(np.float64)
    cells, weights = (np.fft.rfftn(a, lengths, spec.axes) for a in (padded, taps))
    return np.fft.irfftn(cells * weights.conj(), lengths, spec.axes)[tuple(map(slice, x.shape))]


def _halotile(spec: Filter, threads: int) -> Iterator[Form]:
    x, kernel = _operands(spec)
    functions = {"dense": halotile.correlate, "box": halotile.box_blur}
    function: Any = functions.get(spec.kind, halotile.gaussian_blur)
    window, axes, dtype = kernel if spec.kind == "dense" else spec.size, spec.axes, x.dtype
    yield Form("auto", lambda: function(x, window, boundary="reflect", axes=axes, dtype=dtype))


def _ndimage(package: str, spec: Filter, threads: int) -> Iterator[Form]:
    ndimage, (x, kernel) = importlib.import_module(f"{package}.ndimage"), _operands(spec)
    name = {"dense": "correlate", "box": "uniform_filter", "gaussian": "gaussian_filter"}[spec.kind]
    function, window = getattr(ndimage, name), kernel if spec.kind == "dense" else spec.size
    options = {"axes": spec.axes} if spec.channels else {}
    yield Form(name, lambda: function(x, window, **options))


def _opencv(spec: Filter, threads: int) -> Iterator[Form]:
    import cv2

    if len(spec.axes) != 2:
        return
    cv2.setNumThreads(threads)
    (x, kernel), size, edge = _operands(spec), (spec.taps,) * 2, cv2.BORDER_REFLECT
    if spec.kind == "dense":
        yield Form("filter2D", lambda: cv2.filter2D(x, -1, kernel, borderType=edge))
        return
    if spec.kind == "box":
        line = np.full(spec.taps, 1 / spec.taps, np.float32)
        yield Form("blur", lambda: cv2.blur(x, size, borderType=edge))
    else:
        line = cv2.getGaussianKernel(spec.taps, spec.size, cv2.CV_32F)
        yield Form("GaussianBlur", lambda: cv2.GaussianBlur(x, size, spec.size, borderType=edge))
    yield Form("sepFilter2D", lambda: cv2.sepFilter2D(x, -1, line, line, borderType=edge))


def _case(spec: Filter) -> Case:
    rank, cells = len(spec.axes), math.prod(spec.shape)
    window = f"σ={spec.size:g}" if spec.kind == "gaussian" else "×".join([str(spec.taps)] * rank)
    # A pass that truncates, as SciPy's do, may lose one from sums near 127.
    tolerance = {"tolerance": rank / 100, "peer_tolerance": 0.03} if spec.dtype == "uint8" else {}
    return Case(
        f"{spec.kind} {window} on {'×'.join(map(str, spec.shape))} {spec.dtype}",
        spec,
        flops=2 * cells * spec.taps**rank,
        bytes=2 * cells * np.dtype(spec.dtype).itemsize,
        tags=(spec.dtype,),
        **tolerance,
    )


def _filters(dtype: str) -> Iterator[Filter]:
    sizes = {"dense": (3, 5, 7, 11, 15, 31), "gaussian": (1, 2, 8), "box": (5, 31)}
    for kind, each in sizes.items():
        yield from (Filter(kind, size, (1200, 1600), dtype) for size in each)
    yield Filter("gaussian", 2, (1080, 1920, 3), dtype, channels=True)
    yield Filter("dense", 3, (300, 400), dtype)
    yield Filter("dense", 3, (120, 180, 200), dtype)
    yield Filter("gaussian", 2, (120, 180, 200), dtype)


def _random_cases(count: int, seed: int) -> list[Case]:
    rng, cases = random.Random(seed), []
    for _ in range(count):
        kind, channels = rng.choice(["dense", "gaussian", "box"]), rng.choice([(), (), (3,), (4,)])
        taps = 2 * round(rng.uniform(1, 4) ** 2) + 1
        size = round(taps / 5, 1) if kind == "gaussian" else taps
        shape = (rng.randint(200, 1600), rng.randint(200, 1600), *channels)
        cases.append(_case(Filter(kind, size, shape, rng.choice(_TYPES), bool(channels))))
    return cases


_TYPES = ("float32", "uint8")

SUITE = Suite(
    name="filters",
    cases=[_case(spec) for dtype in _TYPES for spec in _filters(dtype)],
    entrants=[
        Entrant("halotile", _halotile, ours=True),
        Entrant("opencv", _opencv, needs=("cv2",)),
        Entrant(
            "halotile.ndimage",
            functools.partial(_ndimage, "halotile"),
            ours=True,
            library="halotile",
        ),
        Entrant("scipy", functools.partial(_ndimage, "scipy"), needs=("scipy",)),
    ],
    expected=_expected,
    comparisons=[
        Comparison("against OpenCV", "halotile", ["opencv"]),
        *(
            Comparison(f"{dtype} against OpenCV", "halotile", ["opencv"], (dtype,))
            for dtype in _TYPES
        ),
        Comparison("halotile.ndimage against SciPy", "halotile.ndimage", ["scipy"]),
    ],
    bound="bytes",
    random_cases=_random_cases,
)
