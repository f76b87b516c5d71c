"""Depthwise, grouped, first and last layers in both layouts, beside cuDNN in the same one."""

import random

from halotile._bench.cuda.layers import Layer, layer_case
from halotile._bench.cuda.suite import Case, Suite
from halotile._bench.suite import Comparison

_LAYOUTS = "NHWC", "NCHW"


def _depthwise(batch: int, side: int, channels: int, kernel: int, stride: int = 1) -> Layer:
    return Layer(batch, side, side, channels, channels, kernel, stride, channels)


def _grouped(batch: int, side: int, channels: int, width: int, stride: int = 1) -> Layer:
    return Layer(batch, side, side, channels, channels, 3, stride, channels // width)


_FAMILIES = {
    "depthwise": [
        _depthwise(16, 112, 96, 3),
        _depthwise(16, 112, 96, 3, 2),
        _depthwise(1, 56, 144, 3),
        _depthwise(32, 28, 240, 5),  # EfficientNet
        _depthwise(32, 56, 144, 5, 2),
        _depthwise(16, 56, 192, 7),  # ConvNeXt-L
        _depthwise(16, 28, 256, 13),
        _depthwise(8, 65, 256, 3)._replace(dilation=6),  # DeepLab
        _depthwise(16, 56, 64, 3)._replace(out_channels=128),
    ],
    "grouped": [
        _grouped(32, 56, 128, 4),  # ResNeXt-50
        _grouped(32, 56, 256, 8, 2),
        _grouped(32, 28, 256, 8),
        _grouped(32, 14, 512, 16),
        _grouped(32, 7, 1024, 32),
        _grouped(32, 28, 120, 24),  # RegNetY-1.6GF
        _grouped(32, 14, 432, 48),  # RegNetX-3.2GF
        _grouped(32, 14, 896, 56),  # RegNetY-8GF
    ],
    "first": [
        Layer(32, 224, 224, 3, 64, 7, 2),
        Layer(1, 224, 224, 3, 64, 7, 2),
        Layer(32, 224, 224, 3, 32, 3, 2),
        Layer(32, 224, 224, 3, 96, 4, 4, padding=0),
        Layer(32, 224, 224, 3, 768, 16, 16, padding=0),  # ViT-B
        Layer(4, 512, 512, 3, 128),
        Layer(2, 64, 64, 4, 320),
    ],
    "last": [
        Layer(1, 512, 512, 128, 3),
        Layer(2, 64, 64, 320, 4),
        Layer(8, 256, 256, 64, 2, 1),
        Layer(4, 256, 256, 64, 3, 7),
    ],
}
_FLOAT32 = [_depthwise(16, 112, 96, 3), _depthwise(16, 56, 192, 7)]


def _case(family: str, layer: Layer, layout: str, dtype: str = "float16") -> Case:
    bits = "32 bits" if dtype == "float32" else "16 bits"
    return layer_case(layer, dtype, layout=layout, tags=(family, layout, bits))


def _random_layer(family: str, dice: random.Random) -> Layer:
    pick, batch = dice.choice, dice.choice((1, 4, 8, 16, 32))
    side, stride = dice.randint(7, 100), pick((1, 1, 2))
    if family == "depthwise":
        channels = 8 * dice.randint(3, 1000 // side)
        layer = _depthwise(batch, side, channels, pick((3, 3, 5, 7)), stride)
    elif family == "grouped":
        width = pick((4, 8, 16, 24, 32, 48, 64))
        groups = 2 * dice.randint(1, max(2, min(32, 5000 // (side * width))))
        layer = _grouped(batch, side, groups * width, width, stride)
    elif family == "first":
        side, (kernel, stride) = dice.randint(96, 400), pick(((3, 1), (3, 2), (5, 2), (7, 2)))
        layer = Layer(
            batch, side, side, pick((1, 3, 3, 4)), 8 * dice.randint(2, 12), kernel, stride
        )
    else:
        side = dice.randint(64, 300)
        layer = Layer(min(batch, 8), side, side, 16 * dice.randint(1, 8), pick((1, 3, 3, 4)))
    return layer._replace(width=pick((side, side + side // 3)))


def _random_cases(count: int, seed: int) -> list[Case]:
    dice, families = random.Random(seed), list(_FAMILIES)
    drawn = ((families[i % len(families)], _LAYOUTS[i // len(families) % 2]) for i in range(count))
    return [
        _case(family, _random_layer(family, dice), layout, dice.choice(("float16", "bfloat16")))
        for family, layout in drawn
    ]


def _over_cudnn(title: str, *tags: str) -> Comparison:
    return Comparison(title, "halotile", ["cuDNN"], tags)


SUITE = Suite(
    [
        *(
            _case(family, layer, layout)
            for layout in _LAYOUTS
            for family, layers in _FAMILIES.items()
            for layer in layers
        ),
        *(
            _case("depthwise", layer, layout, "float32")
            for layout in _LAYOUTS
            for layer in _FLOAT32
        ),
    ],
    [
        _over_cudnn("narrow layers in 16 bits, over cuDNN", "16 bits"),
        *(
            _over_cudnn(f"{family} layers in {layout}", family, layout, "16 bits")
            for family in _FAMILIES
            for layout in _LAYOUTS
        ),
        _over_cudnn("depthwise layers in float32", "32 bits"),
    ],
    _random_cases,
)
