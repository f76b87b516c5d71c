"""`halotile bench ranks`: 1-D, 3-D and transposed layers in float32."""

import functools
from collections.abc import Iterator

import numpy as np

from halotile._bench import ranks
from halotile._bench.ranks import RankLayer
from halotile._bench.suite import Case, Comparison, Entrant, Form, Suite
from halotile._bench.suites.conv_layer import aligned
from halotile._core.elements import Array
from halotile._ops.conv import api, reference


def _case(layer: RankLayer) -> Case:
    tags = layer.family, *["other"] * (layer.family != "3x3x3")
    return Case(str(layer), layer, layer.problem.flops, layer.problem.bytes, tags)


def _operands(layer: RankLayer) -> list[Array]:
    draw, shapes = np.random.default_rng(0), (layer.x_shape, layer.weight_shape, layer.out_channels)
    return [aligned(draw.random(shape, np.float32) - 0.5) for shape in shapes]


def _ours(layer: RankLayer, threads: int) -> Iterator[Form]:
    x, weight, bias = _operands(layer)
    prepared = api.CLASSES[layer.kind](weight, bias, **layer.options, layout=layer.layout)
    yield Form(layer.layout, functools.partial(prepared, x))


def _pytorch(layer: RankLayer, threads: int) -> Iterator[Form]:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x, weight, bias = map(torch.from_numpy, _operands(layer))
    x, kind, options = x.movedim(-1, 1), layer.kind, layer.options

    def result(y: torch.Tensor) -> Array:
        array: Array = y.movedim(1, -1).numpy()
        return array.squeeze(1) if array.ndim > len(layer.x_shape) else array

    function = getattr(torch.nn.functional, kind.function_name)
    yield Form(
        "channels first",
        functools.partial(function, x.contiguous(), weight, bias, **options),
        result,
    )
    if kind.rank == 1:  # PyTorch has channels last only for images and volumes
        x, weight, options = x.unsqueeze(2), weight.unsqueeze(2), ranks.with_a_row(options)
        function = getattr(torch.nn.functional, kind._replace(rank=2).function_name)
    weight = weight.movedim(1, -1).contiguous().movedim(-1, 1)
    yield Form("channels last", functools.partial(function, x, weight, bias, **options), result)


def _expected(layer: RankLayer) -> Array:
    return reference.layer(layer.kind, *_operands(layer), **layer.options, layout=layer.layout)


def _random_cases(count: int, seed: int) -> list[Case]:
    return [*map(_case, ranks.drawn(count, seed, lambda flops: 1e8 < flops < 1e10))]


SUITE = Suite(
    "ranks",
    cases=[*map(_case, ranks.listed(scale=1))],
    entrants=[Entrant("halotile", _ours, ours=True), Entrant("PyTorch", _pytorch, ("torch",))],
    expected=_expected,
    comparisons=[
        Comparison("3×3×3 at stride 1, against PyTorch", "halotile", ["PyTorch"], ("3x3x3",)),
        Comparison("strided 3-D, 1-D and transposed", "halotile", ["PyTorch"], ("other",)),
    ],
    bound="flops",
    random_cases=_random_cases,
)
