"""What a warm call costs its caller, on operands so small that the GPU's time does not count."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import halotile
from halotile._bench.cuda.data import TOLERANCES, Data, itemsize
from halotile._bench.cuda.layers import cudnn_settings
from halotile._bench.cuda.suite import Case, Entrant, Race, Suite
from halotile._bench.suite import Comparison

_SIDE, _CHANNELS = 8, 64


def _convolution(dtype: str, prepared: bool) -> Case:
    def setup(data: Data) -> Race:
        x = data.normal((1, _SIDE, _SIDE, _CHANNELS), dtype)
        weight = data.normal((_CHANNELS, 3, 3, _CHANNELS), dtype, 0.04).permute(0, 3, 1, 2)
        image = x.permute(0, 3, 1, 2)
        if prepared:
            ours = partial(halotile.Conv2d(weight, padding=1, layout="NHWC"), x)
        else:
            ours = partial(halotile.conv2d, x, weight, padding=1, layout="NHWC")
        theirs = partial(F.conv2d, image, weight, padding=1)
        entrants = [
            Entrant("halotile", [ours], ours=True),
            Entrant("PyTorch", [theirs], result=_channels_last, settings=cudnn_settings),
        ]
        return Race(entrants, _channels_last(F.conv2d(image.double(), weight.double(), padding=1)))

    pixels, weights = _SIDE**2, 9 * _CHANNELS**2
    return Case(
        f"{'Conv2d' if prepared else 'conv2d'} {_SIDE}×{_SIDE}×{_CHANNELS}→{_CHANNELS} {dtype}",
        setup,
        flops=2 * pixels * weights,
        bytes=(2 * pixels * _CHANNELS + weights) * itemsize(dtype),
        tags=("warm" if prepared else "one-off",),
        tolerance=TOLERANCES[dtype],
        waited=True,
    )


def _channels_last(image: Any) -> Any:
    return image.permute(0, 2, 3, 1)


def _product(side: int, dtype: str) -> Case:
    def setup(data: Data) -> Race:
        matrix, x = data.normal((side, side), dtype), data.normal([side], dtype)
        entrants = [
            Entrant("halotile", [partial(halotile.matvec, matrix, x)], ours=True),
            Entrant("PyTorch", [partial(torch.mv, matrix, x)]),
        ]
        return Race(entrants, matrix.double() @ x.double())

    name, size = f"matvec {side}×{side} {dtype}", (side + 2) * side * itemsize(dtype)
    return Case(name, setup, 2 * side**2, size, ("warm",), TOLERANCES[dtype], waited=True)


SUITE = Suite(
    [
        _convolution("float16", prepared=True),
        _convolution("bfloat16", prepared=True),
        _product(64, "float32"),
        _product(256, "float16"),
        _convolution("float16", prepared=False),
    ],
    [
        Comparison("a warm Conv2d or matvec, over PyTorch", "halotile", ["PyTorch"], ("warm",)),
        Comparison("a one-off conv2d, over F.conv2d", "halotile", ["PyTorch"], ("one-off",)),
    ],
)
