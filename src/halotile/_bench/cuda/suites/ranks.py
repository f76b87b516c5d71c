"""1-D, 3-D and transposed layers in float16, with their channels last."""

import math
from functools import partial
from typing import Any

import torch.nn.functional as F

from halotile._bench import ranks
from halotile._bench.cuda.data import TOLERANCES, Data
from halotile._bench.cuda.layers import cudnn_settings
from halotile._bench.cuda.suite import Case, Entrant, Race, Suite
from halotile._bench.ranks import RankLayer
from halotile._bench.suite import Comparison
from halotile._ops.conv import api


def case(layer: RankLayer) -> Case:
    kind, options = layer.kind, layer.options
    function = getattr(F, kind.function_name)

    def channels_last(y: Any) -> Any:
        y = y.movedim(1, -1)
        return y.squeeze(1) if y.ndim > len(layer.x_shape) else y

    def setup(data: Data) -> Race:
        x = data.normal(layer.x_shape, "float16")
        terms = math.prod(layer.weight_shape) / layer.out_channels
        weight = data.normal(layer.weight_shape, "float16", terms**-0.5)
        prepared = api.CLASSES[kind](weight, **options, layout=layer.layout)
        first, last = x.movedim(-1, 1).contiguous(), x.movedim(-1, 1)
        forms = {"channels first": partial(function, first, weight, **options)}
        taps = weight.movedim(1, -1).contiguous().movedim(-1, 1)
        if kind.rank == 1:  # PyTorch has channels last only for images and volumes
            planar = getattr(F, kind._replace(rank=2).function_name)
            rows = x.unsqueeze(1).movedim(-1, 1), taps.movedim(1, -1).unsqueeze(1).movedim(-1, 1)
            forms["channels last"] = partial(planar, *rows, **ranks.with_a_row(options))
        else:
            forms["channels last"] = partial(function, last, taps, **options)
        entrants = [Entrant("halotile", [partial(prepared, x)], ours=True)]
        entrants += [
            Entrant("cuDNN", [call], False, channels_last, cudnn_settings, form)
            for form, call in forms.items()
        ]
        # In float64, which no case times: PyTorch would remember this untuned choice of kernel.
        expected = function(first.double(), weight.double(), **options)
        return Race(entrants, channels_last(expected).float())

    problem = layer.problem
    tags = "conv", layer.family
    return Case(str(layer), setup, problem.flops, problem.bytes // 2, tags, TOLERANCES["float16"])


def _random_cases(count: int, seed: int) -> list[Case]:
    return [*map(case, ranks.drawn(count, seed, lambda flops: 1e9 < flops < 2e11))]


SUITE = Suite(
    [*map(case, ranks.listed(scale=2))],
    [
        Comparison("1-D, 3-D and transposed, against cuDNN", "halotile", ["cuDNN"]),
        *(
            Comparison(title, "halotile", ["cuDNN"], (tag,))
            for tag, title in {
                "3x3x3": "3×3×3",
                "strided": "strided 3-D",
                "1d": "1-D",
                "transposed": "transposed",
            }.items()
        ),
    ],
    random_cases=_random_cases,
)
