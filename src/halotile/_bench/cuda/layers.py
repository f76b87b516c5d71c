"""Cases for the suites of layers: a prepared `Conv2d` beside `F.conv2d` on cuDNN."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import halotile
from halotile._bench.cuda.data import TOLERANCES, Data, itemsize
from halotile._bench.cuda.suite import Case, Entrant, Race

_ACTIVATIONS: dict[str | None, Callable[..., Any]] = {
    None: lambda y: y,
    "relu": partial(F.relu, inplace=True),
    "relu6": partial(F.relu6, inplace=True),
    "silu": partial(F.silu, inplace=True),
}
_TF32_TOLERANCE = 2e-3


class Layer(NamedTuple):
    batch: int
    height: int
    width: int
    in_channels: int
    out_channels: int
    kernel: int = 3
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    padding: int | None = None  # None keeps the size, at a stride of 1

    def __str__(self) -> str:
        extras = {"stride": self.stride, "groups": self.groups, "dilation": self.dilation}
        return (
            f"{self.batch}×{self.height}×{self.width}×{self.in_channels}→{self.out_channels} "
            f"{self.kernel}×{self.kernel}"
        ) + "".join(f" {name} {value}" for name, value in extras.items() if value > 1)

    @property
    def options(self) -> dict[str, Any]:
        padding = self._span // 2 if self.padding is None else self.padding
        names = "stride", "padding", "dilation", "groups"
        return dict(zip(names, (self.stride, padding, self.dilation, self.groups), strict=True))

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return self.out_channels, self.in_channels // self.groups, self.kernel, self.kernel

    @property
    def out_pixels(self) -> int:
        margin: int = 2 * self.options["padding"] - self._span
        sides = ((side + margin) // self.stride + 1 for side in (self.height, self.width))
        return self.batch * math.prod(sides)

    @property
    def _span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


def layer_case(
    layer: Layer,
    dtype: str = "float16",
    *,
    layout: str = "NHWC",
    bias: bool = False,
    activation: str | None = None,
    algorithms: Mapping[str, str | halotile.Algorithm] | None = None,
    tf32: bool = False,
    weight_dtype: str | None = None,
    label: str = "",
    tags: tuple[str, ...] = (),
) -> Case:
    """Its entrants are "cuDNN" and the keys of `algorithms`, or else "halotile" with "auto".

    With a bias or an activation, "cuDNN" is eager PyTorch. `tf32` lets cuDNN use TF32.
    """
    channels_last = layout == "NHWC"
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    activate = _ACTIVATIONS[activation]

    def in_layout(tensor: Any) -> Any:
        return tensor.permute(0, 2, 3, 1) if channels_last else tensor

    def setup(data: Data) -> Race:
        x = data.normal((layer.batch, layer.in_channels, layer.height, layer.width), dtype)
        x = x.contiguous(memory_format=memory_format)
        scale = math.prod(layer.weight_shape[1:]) ** -0.5
        weight = data.normal(layer.weight_shape, weight_dtype or dtype, scale)
        biases = [data.normal([layer.out_channels], dtype)] if bias else []
        settings: dict[str, Any] = {**layer.options, "layout": layout, "activation": activation}
        entrants = []
        for name, algorithm in (algorithms or {"halotile": "auto"}).items():
            prepared = halotile.Conv2d(weight, *biases, **settings, algorithm=algorithm)
            entrants.append(Entrant(name, [partial(prepared, in_layout(x))], ours=True))

        options = layer.options
        theirs = [x, weight.to(x.dtype).contiguous(memory_format=memory_format), *biases]

        def eager(operands: list[Any]) -> Any:
            return activate(F.conv2d(*operands, **options))

        cudnn = partial(cudnn_settings, tf32)
        entrants.append(Entrant("cuDNN", [partial(eager, theirs)], False, in_layout, cudnn))
        # In float64, which no case times: PyTorch would remember this untuned choice of kernel.
        expected = eager([each.double().contiguous() for each in theirs])
        return Race(entrants, in_layout(expected).float())

    weights = math.prod(layer.weight_shape)
    images = layer.batch * layer.height * layer.width * layer.in_channels
    words = [label, str(layer), dtype, layout, "bias" * bias, activation, "TF32" * tf32]
    narrowed = tf32 and dtype == "float32"
    return Case(
        " ".join(filter(None, words)),
        setup,
        flops=2 * layer.out_pixels * weights,
        bytes=(images + weights + layer.out_pixels * layer.out_channels) * itemsize(dtype),
        tags=("conv", *tags),
        tolerance=_TF32_TOLERANCE if narrowed else TOLERANCES[weight_dtype or dtype],
    )


@contextlib.contextmanager
def cudnn_settings(tf32: bool = False) -> Iterator[None]:
    """cuDNN times its kernels at the first call of each shape, and keeps the fastest."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.allow_tf32
    cudnn.benchmark, cudnn.allow_tf32 = True, tf32
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32 = before
