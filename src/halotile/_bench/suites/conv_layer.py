"""A layer of the convolution benchmark, and its operands."""

import math
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, float32
from halotile._core.integers import ceil_div


class Layer(NamedTuple):
    height: int
    width: int
    in_channels: int
    out_channels: int
    kernel: tuple[int, int] = (3, 3)
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    batch: int = 1

    @property
    def name(self) -> str:
        words = {
            f"{self.height}×{self.width}×{self.in_channels}→{self.out_channels}": True,
            "{}×{}".format(*self.kernel): self.kernel != (3, 3),
            f"stride {self.stride}": self.stride > 1,
            f"dilation {self.dilation}": self.dilation > 1,
            "depthwise" if self.groups == self.in_channels else f"{self.groups} groups": self.groups
            > 1,
            f"batch {self.batch}": self.batch > 1,
        }
        return ", ".join(word for word, applies in words.items() if applies)

    @property
    def padding(self) -> tuple[int, int]:
        """The same on both sides, which every library can do without a copy."""
        return self.kernel[0] // 2 * self.dilation, self.kernel[1] // 2 * self.dilation

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    @property
    def result_size(self) -> tuple[int, int]:
        """Its height and width."""
        return ceil_div(self.height, self.stride), ceil_div(self.width, self.stride)

    @property
    def flops(self) -> int:
        return 2 * self._pixels * math.prod(self._weight_shape)

    @property
    def bytes(self) -> int:
        cells = self.batch * self.height * self.width * self.in_channels
        return 4 * (cells + math.prod(self._weight_shape) + self._pixels * self.out_channels)

    @property
    def _pixels(self) -> int:
        return self.batch * math.prod(self.result_size)

    @property
    def _weight_shape(self) -> tuple[int, ...]:
        return self.out_channels, self.in_channels // self.groups, *self.kernel

    def operands(self) -> tuple[Array, Array, Array]:
        """x in NHWC, weight and bias: the same in every process, and aligned as tensors are."""
        draw = np.random.default_rng(0)
        shapes = ((self.batch, self.height, self.width, self.in_channels), self._weight_shape)
        x, weight, bias = (
            arrays.empty(shape, float32) for shape in (*shapes, (self.out_channels,))
        )
        for array in (x, weight, bias):
            draw.random(dtype=np.float32, out=array)
            array -= 0.5
        return x, weight, bias


def from_nhwc(x: Array, layout: str) -> Array:
    return x if layout == "NHWC" else aligned(x.transpose(0, 3, 1, 2))


def to_nhwc(result: Any, layout: str) -> Array:
    return np.asarray(result) if layout == "NHWC" else np.asarray(result).transpose(0, 2, 3, 1)


def aligned(array: Array) -> Array:
    copy = arrays.empty(array.shape, float32)
    copy[...] = array
    return copy
