"""The dense layers of three networks, and random layers of the same families."""

import random
from collections.abc import Callable

from halotile._bench.cuda.layers import Layer

# Stable Diffusion's U-Net for 512×512 pictures, with the batch of two that guidance needs.
_UNET = [
    Layer(1, 64, 64, 320, 320),
    Layer(2, 64, 64, 320, 320),
    Layer(8, 64, 64, 320, 320),
    Layer(2, 64, 64, 320, 320, stride=2),
    Layer(2, 64, 64, 960, 320),
    Layer(2, 64, 64, 640, 320, 1),
    Layer(2, 32, 32, 640, 640),
    Layer(2, 32, 32, 1920, 640, 1),
    Layer(2, 16, 16, 1280, 1280),
    Layer(2, 16, 16, 2560, 1280, 1),
    Layer(2, 8, 8, 1280, 1280),
]
# Its decoder.
_VAE = [
    Layer(1, 64, 64, 512, 512),
    Layer(1, 128, 128, 512, 512),
    Layer(1, 256, 256, 512, 256, 1),
    Layer(1, 256, 256, 256, 256),
    Layer(1, 512, 512, 256, 128, 1),
    Layer(1, 512, 512, 128, 128),
]
_LARGE_KERNELS = [Layer(8, 37, 45, 96, 160, 5), Layer(4, 56, 56, 64, 128, 7)]
_MOST_FLOPS = 2e11  # of a random layer, so that a run stays short


def resnet50(batch: int = 32, side: int = 56, narrowest: int = 64) -> list[Layer]:
    """Each distinct layer after the first, whose input has three channels."""
    layers, before = [], narrowest
    for stage in range(4):
        width, stride = narrowest << stage, 2 if stage else 1
        small = -(-side // stride)
        layers += [
            Layer(batch, side, side, before, width, 1),
            Layer(batch, side, side, width, width, 3, stride),
            Layer(batch, side, side, before, 4 * width, 1, stride),
            Layer(batch, small, small, width, 4 * width, 1),
            Layer(batch, small, small, 4 * width, width, 1),
            Layer(batch, small, small, width, width, 3),
        ]
        side, before = small, 4 * width
    return list(dict.fromkeys(layers))


LISTED = [
    *(("U-Net", layer) for layer in _UNET),
    *(("VAE", layer) for layer in _VAE),
    *(("ResNet-50", layer) for layer in resnet50()),
    *(("other", layer) for layer in _LARGE_KERNELS),
]


def random_layers(count: int, seed: int) -> list[tuple[str, Layer]]:
    rng, found = random.Random(seed), dict[Layer, str]()
    while len(found) < count:
        family = list(_FAMILIES)[len(found) % len(_FAMILIES)]
        layer = _FAMILIES[family](rng)
        terms = layer.in_channels * layer.kernel**2
        if 2 * layer.out_pixels * layer.out_channels * terms <= _MOST_FLOPS:
            found.setdefault(layer, family)
    return [(family, layer) for layer, family in found.items()]


def _random_unet(rng: random.Random) -> Layer:
    level, base = rng.randrange(4), rng.choice((128, 192, 256, 320, 320, 384))
    height, width = (8 * rng.randint(5, 16) >> level for _ in range(2))
    channels = base << min(level, 2)
    in_channels = rng.choice((channels, channels, channels + base, 2 * channels))
    kernel, stride = rng.choice(((3, 1), (3, 1), (3, 1), (1, 1), (1, 1), (3, 2)))
    return Layer(rng.choice((1, 2, 2, 4, 8)), height, width, in_channels, channels, kernel, stride)


def _random_vae(rng: random.Random) -> Layer:
    level = rng.randrange(4)
    height, width = (4 * rng.randint(8, 24) << level for _ in range(2))
    channels = rng.choice(((512, 384), (512, 256), (256, 192), (128, 64))[level])
    in_channels = rng.choice((channels, channels, 2 * channels))
    return Layer(1, height, width, in_channels, channels, rng.choice((3, 3, 3, 1)))


def _random_resnet(rng: random.Random) -> Layer:
    batch, side = rng.choice((1, 4, 8, 16, 24, 32, 48, 64, 128)), 8 * rng.randint(5, 12)
    return rng.choice(resnet50(batch, side, rng.choice((64, 64, 96, 128))))


def _random_other(rng: random.Random) -> Layer:
    batch = rng.choice((1, 2, 3, 4, 8, 16, 32))
    height, width = (rng.randint(9, int(200 / batch**0.4)) for _ in range(2))
    in_channels, out_channels = (32 * rng.randint(2, 14) for _ in range(2))
    kernel, stride = rng.choice((1, 3, 3, 5, 7)), rng.choice((1, 1, 1, 2))
    dilation = rng.choice((1, 1, 2)) if kernel == 3 else 1
    return Layer(batch, height, width, in_channels, out_channels, kernel, stride, 1, dilation)


_FAMILIES: dict[str, Callable[[random.Random], Layer]] = {
    "U-Net": _random_unet,
    "VAE": _random_vae,
    "ResNet": _random_resnet,
    "other": _random_other,
}
