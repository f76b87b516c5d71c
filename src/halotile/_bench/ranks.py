"""The 1-D, 3-D and transposed layers that the CPU's and the GPU's suite `ranks` both time."""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

from halotile._core.elements import float32
from halotile._ops.conv.options import LAYOUTS, Kind, parse
from halotile._ops.conv.problem import ConvProblem, WeightFacts
from halotile._ops.conv.shapes import problem_of


class RankLayer(NamedTuple):
    network: str
    size: tuple[int, ...]
    in_channels: int
    out_channels: int
    kernel: int = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    padding: int | None = None  # None keeps the size, or scales it by just the stride
    transposed: bool = False
    batch: int = 1

    def __str__(self) -> str:
        extras = {name: getattr(self, name) for name in ("stride", "dilation", "groups", "batch")}
        sizes = "×".join(map(str, (*self.size, self.in_channels)))
        words = [
            f"{self.network} {sizes}→{self.out_channels}",
            "transposed " * self.transposed + "×".join([str(self.kernel)] * len(self.size)),
            *(f"{name} {value}" for name, value in extras.items() if value > 1),
        ]
        return ", ".join(words).strip()

    @property
    def kind(self) -> Kind:
        return Kind(len(self.size), self.transposed)

    @property
    def layout(self) -> str:
        return LAYOUTS[self.kind.rank][1]

    @property
    def options(self) -> dict[str, Any]:
        spare = self.dilation * (self.kernel - 1) + (2 - self.stride) * self.transposed
        padding = spare // 2 if self.padding is None else self.padding
        options = {name: getattr(self, name) for name in ("stride", "dilation", "groups")}
        more = {"output_padding": (self.kernel - self.stride) % 2} if self.transposed else {}
        return {**options, "padding": padding, **more}

    @property
    def x_shape(self) -> tuple[int, ...]:
        """With its channels last."""
        return self.batch, *self.size, self.in_channels

    @property
    def weight_shape(self) -> tuple[int, ...]:
        first, second = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        return first, second // self.groups, *[self.kernel] * len(self.size)

    @property
    def problem(self) -> ConvProblem:
        """In float32."""
        options, _ = parse(self.kind, **self.options, layout=self.layout, activation=None)
        facts = WeightFacts(self.weight_shape, float32, widens=True, prepared=True)
        return problem_of(self.x_shape, None, float32, facts, options)

    @property
    def family(self) -> str:
        if self.transposed:
            return "transposed"
        return "1d" if len(self.size) == 1 else "strided" if self.stride > 1 else "3x3x3"


def listed(scale: int) -> list[RankLayer]:
    """At a `scale` of 1 for a CPU. At 2 each side is twice as long, and sound comes in batches."""

    def cube(side: int) -> tuple[int, ...]:
        return (side * scale,) * 3

    def clip(frames: int, side: int) -> tuple[int, ...]:
        return frames * scale, side * scale, side * scale

    up: dict[str, Any] = {"transposed": True}
    sound = [
        RankLayer("wav2vec2", (80_000,), 1, 512, 10, 5, padding=0),
        RankLayer("wav2vec2", (15_999,), 512, 512, 3, 2, padding=0),
        RankLayer("wav2vec2", (1999,), 512, 512, 3, 2, padding=0),
        RankLayer("wav2vec2", (999,), 512, 512, 2, 2, padding=0),
        RankLayer("wav2vec2", (249,), 768, 768, 128, groups=16, padding=64),
        RankLayer("HiFi-GAN", (430,), 80, 512, 7),
        RankLayer("HiFi-GAN", (430,), 512, 256, 16, 8, **up),
        RankLayer("HiFi-GAN", (3440,), 256, 256, 3),
        RankLayer("HiFi-GAN", (3440,), 256, 256, 11, dilation=5),
        RankLayer("HiFi-GAN", (3440,), 256, 128, 16, 8, **up),
        RankLayer("HiFi-GAN", (27_520,), 128, 128, 7, dilation=3),
        RankLayer("HiFi-GAN", (55_040,), 64, 32, 4, 2, **up),
        RankLayer("HiFi-GAN", (110_080,), 32, 32, 11),
    ]
    return [
        RankLayer("U-Net", cube(48), 1, 32),
        RankLayer("U-Net", cube(48), 32, 32),
        RankLayer("U-Net", cube(48), 64, 32),
        RankLayer("U-Net", cube(24), 64, 64),
        RankLayer("U-Net", cube(12), 256, 128),
        RankLayer("U-Net", cube(6), 256, 256),
        RankLayer("U-Net", cube(48), 32, 64, stride=2),
        RankLayer("U-Net", cube(12), 128, 256, stride=2),
        RankLayer("U-Net", cube(24), 64, 32, 2, 2, **up),
        RankLayer("U-Net", cube(6), 256, 128, 2, 2, **up),
        RankLayer("video VAE", clip(5, 60), 128, 128),
        RankLayer("video VAE", clip(3, 30), 512, 256),
        RankLayer("video VAE", clip(5, 60), 128, 128, stride=2),
        *(layer._replace(batch=scale**3) for layer in sound),
        RankLayer("decoder", (40 * scale,) * 2, 256, 128, 4, 2, **up, batch=scale),
        RankLayer("decoder", (60 * scale,) * 2, 128, 64, 3, 2, **up, batch=scale),
    ]


def drawn(count: int, seed: int, suits: Callable[[int], bool]) -> list[RankLayer]:
    """Of the same families. `suits` is given a layer's flops."""
    draw, found = random.Random(seed), list[RankLayer]()
    while len(found) < count:
        rank, transposed = draw.choice((1, 1, 3, 3, 3, 2)), draw.random() < 0.25
        most = {1: 60_000, 2: 160, 3: 100}[rank]
        size = tuple(round(6 * (most / 6) ** draw.random()) for _ in range(rank))
        channels = [draw.choice((32, 48, 64, 96, 128, 192, 256, 320, 512)) for _ in "io"]
        layer = RankLayer("", size, channels[0], channels[1], batch=draw.choice((1, 1, 2, 4)))
        if transposed or rank == 2:
            kernel, stride = draw.choice([(2, 2), (4, 2), (3, 2), *[(8, 4), (10, 5)] * (rank == 1)])
            layer = layer._replace(kernel=kernel, stride=stride, transposed=True)
        elif draw.random() < 0.25:
            layer = layer._replace(stride=2)
        elif rank == 1:
            layer = layer._replace(
                kernel=draw.choice((3, 5, 7, 11)), dilation=draw.choice((1, 1, 3))
            )
        if suits(layer.problem.flops) and math.prod(layer.x_shape) < 1 << 27:
            found.append(layer)
    return found


def with_a_row(options: dict[str, Any]) -> dict[str, Any]:
    """A 1-D layer's options, for PyTorch's 2-D function."""
    along_rows = {"stride": 1, "dilation": 1, "padding": 0, "output_padding": 0}
    return options | {name: (n, options[name]) for name, n in along_rows.items() if name in options}
