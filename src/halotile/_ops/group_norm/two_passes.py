"""The launches of group_norm.cu."""

from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Element, float32
from halotile._core.integers import ceil_div
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import MOST_ALIGNMENT, View
from halotile._ops.gpu.recorder import Recorder

_THREADS = 512
_MOMENTS_BYTES = 8
_MOST_SUMMED = 128  # parts of an image, all of which each block of the second pass reads
_LEAST_TRIPS = 4  # pixels for each thread
_MOST_PIXELS = 1 << 30  # in all the images


class NormProblem(NamedTuple):
    images: int
    pixels: int
    channels: int
    groups: int
    element: Element
    affine: Element  # of the weight and the bias
    epsilon: float
    activation: str | None

    @property
    def flops(self) -> int:
        return 6 * self.images * self.pixels * self.channels

    @property
    def bytes(self) -> int:
        return 2 * self.images * self.pixels * self.channels * self.element.size


class Parts(NamedTuple):
    count: Divisor  # type: ignore[assignment]
    pixels: int


class Params(NamedTuple):
    x: View
    out: View
    weight: View | None
    bias: View | None
    moments: View
    summed: Parts
    written: Parts
    packs: Divisor
    group_channels: Divisor
    pixels: int
    groups: int
    rows: int
    epsilon: np.float32


def takes(all_pixels: int, pixel_bytes: int) -> bool:
    """A pixel is whole packs, and a block has a thread for each of them."""
    packs, rest = divmod(pixel_bytes, MOST_ALIGNMENT)
    return 0 < all_pixels <= _MOST_PIXELS and 0 < packs <= _THREADS and not rest


def schedule(p: NormProblem, gpu: Gpu) -> Schedule:
    if not takes(p.images * p.pixels, p.channels * p.element.size):
        raise Unsuitable("a pixel must be a multiple of 16 bytes, and at most 8 KB")
    rows = _THREADS // (p.channels * p.element.size // MOST_ALIGNMENT)
    wanted = max(1, min(2 * gpu.processors // p.images, p.pixels // (rows * _LEAST_TRIPS)))
    sizes = (ceil_div(p.pixels, count) for count in (min(wanted, _MOST_SUMMED), wanted))
    summed, written = (Parts(divisor(ceil_div(p.pixels, size)), size) for size in sizes)
    types = {"OUTPUT": p.element, "AFFINE": p.affine, "ACTIVATION": p.activation or "none"}

    def launched(name: str, parts: Parts, moments: int) -> Launch:
        grid = p.images * parts.count.value, 1, 1
        kernel = launch.kernel(__file__, "group_norm", name, **types)
        shared = moments * _MOMENTS_BYTES
        return Launch(kernel, grid, (_THREADS, 1, 1), shared, overlaps=gpu.capability >= 90)

    launches = (
        launched("group_moments", summed, rows * p.channels),
        launched("group_norm", written, p.groups),
    )
    scratch = p.images * p.groups * summed.count.value * _MOMENTS_BYTES
    return Schedule({}, 1.5 * p.bytes / gpu.bandwidth, scratch, (summed, written, rows), launches)


def build(plan: Plan) -> Any:
    p: NormProblem = plan.problem
    summed, written, rows = plan.schedule.tiling
    packs = p.channels * p.element.size // MOST_ALIGNMENT

    def record(call: Recorder, x: View, weight: View | None, bias: View | None, out: View) -> None:
        params = Params(
            call.dense(x, p.element, MOST_ALIGNMENT),
            call.result(out, alignment=MOST_ALIGNMENT),
            weight and call.dense(weight, p.affine),
            bias and call.dense(bias, p.affine),
            call.scratch((plan.schedule.scratch_bytes // float32.size,), float32),
            summed,
            written,
            divisor(packs),
            divisor(p.channels // p.groups),
            p.pixels,
            p.groups,
            rows,
            np.float32(p.epsilon),
        )
        for each in plan.schedule.launches:
            call.launch(each, params)

    return record


METHOD = Method("two_passes", "cuda", schedule, build)
