"""`halotile bench conv`: layers of diffusion models, ResNets and mobile networks, in float32."""

import functools
import random
from collections.abc import Iterator
from typing import Any

import halotile
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._bench.suites import conv_peers
from halotile._bench.suites.conv_layer import Layer, from_nhwc, to_nhwc
from halotile._core.elements import Array
from halotile._core.plan import Unsuitable
from halotile._ops.conv import reference

LAYERS = (
    Layer(64, 64, 320, 320),
    Layer(32, 32, 640, 640),
    Layer(16, 16, 1280, 1280),
    Layer(56, 56, 64, 64),
    Layer(28, 28, 128, 128),
    Layer(28, 28, 128, 128, batch=8),
    Layer(14, 14, 256, 256),
    Layer(7, 7, 512, 512),
    Layer(224, 224, 3, 64, kernel=(7, 7), stride=2),
    Layer(56, 56, 64, 128, stride=2),
    Layer(56, 56, 64, 256, kernel=(1, 1)),
    Layer(14, 14, 1024, 256, kernel=(1, 1)),
    Layer(33, 33, 256, 256, dilation=2),
    Layer(28, 28, 256, 256, groups=32),
    Layer(56, 56, 144, 144, groups=144),
    Layer(56, 56, 96, 96, kernel=(7, 7), groups=96),
    Layer(28, 28, 192, 192, stride=2, groups=192),
)
_TINY = Layer(8, 8, 16, 16)  # it shows the cost of a call


def _case(layer: Layer, *tags: str) -> Case:
    plain = (layer.kernel, layer.stride, layer.dilation, layer.groups) == ((3, 3), 1, 1, 1)
    kinds = {
        "3x3": plain,
        "window": layer.kernel != (1, 1),
        "gemm": layer.groups < layer.in_channels,
        "depthwise": layer.groups == layer.in_channels,
    }
    tags = tags or ("layer", *(kind for kind, holds in kinds.items() if holds))
    return Case(layer.name, layer, layer.flops, layer.bytes, tags)


def _random_cases(count: int, seed: int) -> list[Case]:
    draw, cases = random.Random(seed), list[Case]()
    widths = (16, 24, 32, 48, 64, 96, 128, 160, 200, 256, 384, 512)
    while len(cases) < count:
        height = draw.choice((7, 10, 13, 19, 24, 35, 40, 57, 75, 112))
        width, channels = height + draw.choice((0, 0, 3, 8)), draw.choice(widths)
        kernel = draw.choice([(3, 3)] * 4 + [(1, 1)] * 3 + [(5, 5), (1, 7)])
        layer = Layer(height, width, channels, draw.choice(widths), kernel)
        layer = layer._replace(batch=draw.choice((1, 1, 1, 2, 5)), stride=draw.choice((1, 1, 1, 2)))
        if kernel != (1, 1) and (group := draw.choice((0, 0, 0, 0, 1, 1, 4, 8))):
            layer = layer._replace(out_channels=channels, groups=channels // group)
        if (1e6 if layer.groups > 1 else 1e7) < layer.flops < 1e10:
            cases.append(_case(layer))
    return cases


def _prepared(layer: Layer, threads: int, algorithm: str, layout: str) -> Iterator[Form]:
    x, weight, bias = layer.operands()
    prepared = halotile.Conv2d(weight, bias, **layer.options, layout=layout, algorithm=algorithm)
    run = functools.partial(prepared, from_nhwc(x, layout))
    try:
        run()
    except ValueError as refusal:
        if isinstance(refusal.__context__, Unsuitable):
            return
        raise
    yield Form(layout, run, functools.partial(to_nhwc, layout=layout))


def _one_call(layer: Layer, threads: int) -> Iterator[Form]:
    x, weight, bias = layer.operands()
    run = functools.partial(halotile.conv2d, from_nhwc(x, "NCHW"), weight, bias, **layer.options)
    yield Form("NCHW", run, functools.partial(to_nhwc, layout="NCHW"))


def _ours(name: str, algorithm: str, layout: str = "NHWC", **more: Any) -> Entrant:
    prepare = functools.partial(_prepared, algorithm=algorithm, layout=layout)
    return Entrant(name, prepare, ours=True, **{"library": "halotile", "shown": False, **more})


def _expected(layer: Layer) -> Array:
    return reference.conv2d(*layer.operands(), **layer.options, layout="NHWC")


_PEERS = ("PyTorch", "ONNX Runtime", "OpenVINO", "ncnn")
_NAMED = ("implicit_gemm", "winograd", "depthwise", "planar")

SUITE = Suite(
    "conv",
    cases=[*map(_case, LAYERS), _case(_TINY, "tiny")],
    entrants=[
        _ours("halotile", "auto", shown=True),
        *(_ours(name, name) for name in _NAMED),
        _ours("halotile NCHW", "auto", "NCHW"),
        _ours("implicit_gemm NCHW", "implicit_gemm", "NCHW"),
        Entrant("conv2d", _one_call, ours=True, library="halotile", shown=False),
        _ours("im2col", "im2col", library="NumPy", shown=True),
        *conv_peers.ENTRANTS,
    ],
    expected=_expected,
    comparisons=[
        Comparison("halotile, against the fastest other library", "halotile", _PEERS, ("layer",)),
        Comparison("dense 3×3, against PyTorch", "halotile", ["PyTorch"], ("3x3",)),
        Comparison("dense 3×3, against its F.conv2d", "halotile", ["PyTorch eager"], ("3x3",)),
        Comparison("NCHW, against PyTorch's NCHW", "halotile NCHW", ["PyTorch NCHW"], ("layer",)),
        Comparison("one conv2d call, against PyTorch's", "conv2d", ["PyTorch NCHW"], ("layer",)),
        Comparison("auto, against the best named algorithm", "halotile", _NAMED, ("layer",)),
        Comparison("implicit_gemm, against PyTorch", "implicit_gemm", ["PyTorch"], ("gemm",)),
        Comparison(
            "implicit_gemm, against its F.conv2d", "implicit_gemm", ["PyTorch eager"], ("gemm",)
        ),
        Comparison(
            "implicit_gemm in NCHW, against its NCHW",
            "implicit_gemm NCHW",
            ["PyTorch NCHW"],
            ("gemm",),
        ),
        Comparison(
            "implicit_gemm, against im2col", "implicit_gemm", ["im2col"], ("gemm", "window")
        ),
        Comparison("a tiny layer, against PyTorch", "halotile", ["PyTorch"], ("tiny",)),
    ],
    bound="flops",
    random_cases=_random_cases,
)
