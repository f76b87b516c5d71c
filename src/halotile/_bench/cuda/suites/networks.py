"""Every distinct layer of ResNet-50, MobileNetV2 and ConvNeXt-T, on 32 images of 224×224."""

from collections.abc import Iterator

from halotile._bench.cuda.layers import Layer, layer_case
from halotile._bench.cuda.suite import Suite
from halotile._bench.suite import Comparison

_BATCH = 32
_LAYOUTS = "NHWC", "NCHW"


def _layer(side: int, inputs: int, outputs: int, *more: int, padding: int | None = None) -> Layer:
    return Layer(_BATCH, side, side, inputs, outputs, *more)._replace(padding=padding)


def resnet50() -> Iterator[Layer]:
    yield _layer(224, 3, 64, 7, 2)
    side, channels = 56, 64
    for width, first_stride in (64, 1), (128, 2), (256, 2), (512, 2):
        yield _layer(side, channels, 4 * width, 1, first_stride)
        for stride in first_stride, 1:
            yield _layer(side, channels, width, 1)
            yield _layer(side, width, width, 3, stride)
            side, channels = side // stride, 4 * width
            yield _layer(side, width, channels, 1)


def mobilenet_v2() -> Iterator[Layer]:
    yield _layer(224, 3, 32, 3, 2)
    yield _layer(112, 32, 32, 3, 1, 32)
    yield _layer(112, 32, 16, 1)
    side, channels = 112, 16
    for width, strides in (
        (24, (2, 1)),
        (32, (2, 1)),
        (64, (2, 1)),
        (96, (1, 1)),
        (160, (2, 1)),
        (320, (1,)),
    ):
        for stride in strides:
            hidden = 6 * channels
            yield _layer(side, channels, hidden, 1)
            yield _layer(side, hidden, hidden, 3, stride, hidden)
            side, channels = side // stride, width
            yield _layer(side, hidden, channels, 1)
    yield _layer(side, channels, 1280, 1)


def convnext_tiny() -> Iterator[Layer]:
    """Its linear layers count as 1×1 convolutions."""
    yield _layer(224, 3, 96, 4, 4, padding=0)
    for side, channels in (56, 96), (28, 192), (14, 384), (7, 768):
        if side < 56:
            yield _layer(2 * side, channels // 2, channels, 2, 2, padding=0)
        yield _layer(side, channels, channels, 7, 1, channels)
        yield _layer(side, channels, 4 * channels, 1)
        yield _layer(side, 4 * channels, channels, 1)


NETWORKS = {"ResNet-50": resnet50, "MobileNetV2": mobilenet_v2, "ConvNeXt-T": convnext_tiny}

SUITE = Suite(
    [
        layer_case(layer, layout=layout, label=name, tags=(name, layout))
        for layout in _LAYOUTS
        for name, layers in NETWORKS.items()
        for layer in dict.fromkeys(layers())
    ],
    [
        Comparison("the layers of three networks, over cuDNN", "halotile", ["cuDNN"]),
        *(
            Comparison(f"{name} in {layout}", "halotile", ["cuDNN"], (name, layout))
            for name in NETWORKS
            for layout in _LAYOUTS
        ),
    ],
)
