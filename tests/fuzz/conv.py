"""Convolution layers."""

import math
from typing import NamedTuple

import numpy as np
from fuzz import trial
from fuzz.dice import ALL_FORMS
from support.checks import FLOATS, guarded

import halotile
from halotile._ops.conv import api, reference
from halotile._ops.conv.algorithms import OPERATION

_TF32_TOLERANCE = 4e-3


class Family(NamedTuple):
    setting: trial.Setting
    x_type: np.dtype
    weight_type: np.dtype
    activation: str | None
    layout: str
    # The channels of a narrow group, and its taps, stride and dilation along a row.
    narrow: tuple


def draw_family(dice, device):
    setting = trial.draw_setting(dice, device, OPERATION, ALL_FORMS)
    x_type = dice.element_type()
    weight_type = dice.one(x_type, x_type, dice.element_type())
    if device != "cpu" and dice.chance(0.3 if setting.algorithm == "implicit_gemm" else 0.9):
        types = FLOATS[1:2] if setting.algorithm == "tf32" else FLOATS[1:] + FLOATS[2:]
        x_type = weight_type = dice.choice(types)  # what tensor cores take
    activation = dice.one(None, None, None, "relu", "relu6", "silu", "leaky_relu")
    narrow = dice.one(2, 4, 8), dice.one(1, 2, 3, 3, 5, 7), dice.one(1, 1, 2, 3), dice.one(1, 1, 2)
    return Family(setting, x_type, weight_type, activation, dice.one("NCHW", "NHWC"), narrow)


def check(dice, family, note):
    setting = family.setting
    most, work = {"cpu": (20_000, 3e6), "cuda": (200_000, 1e8)}.get(setting.device, (3000, 3e6))
    while True:
        x_shape, weight_shape, options, outputs = _draw_layer(dice, family)
        cells = max(math.prod(x_shape), math.prod(weight_shape), outputs * weight_shape[0])
        if cells < most and outputs * math.prod(weight_shape) < work:
            break
    x = dice.held(dice.spoiled(dice.values(x_shape, family.x_type)), setting.forms)
    weight = dice.values(weight_shape, family.weight_type)
    operands = [x, dice.held(weight, setting.forms)]
    if dice.chance(0.6):
        operands.append(guarded(dice.values(weight_shape[:1], dice.element_type())))
    options["activation"] = family.activation
    if family.activation == "leaky_relu":
        slope = dice.one(0.25, dice.values(weight_shape[:1], FLOATS[1]) / 4)
        options["activation"] = "leaky_relu", slope

    expected = reference.conv2d(*operands, **options)
    dtype = trial.widened(family.x_type, family.weight_type)
    scale = trial.largest(x) * trial.largest(weight) * math.sqrt(weight[0].size)
    call = dice.one((halotile.conv2d, api.describe_conv2d), (through_a_layer, _describe_layer))
    tolerance = _TF32_TOLERANCE if setting.algorithm == "tf32" else trial.sum_tolerance(dtype)
    outcome = expected, dtype, scale, tolerance
    trial.run(dice, setting, trial.Trial(OPERATION, *call, operands, options, *outcome), note)


def through_a_layer(x, *weights, out=None, **options):
    return halotile.Conv2d(*weights, **options)(x, out)


def _describe_layer(x, *weights, **options):
    return api.describe_layer(halotile.Conv2d(*weights, **options), x)


def _draw_layer(dice, family):
    """The shapes of x and the weight, the options, and a bound on the number of output pixels."""
    name = family.setting.algorithm
    shape = name if name in ("winograd", "depthwise") else dice.one("any", "any", "narrow", "3x3")
    groups, inputs, outputs = dice.one(1, 1, 1, 2, 3), dice.size(200), dice.size(100)
    if family.setting.device != "cpu" and dice.chance(0.5):  # whole 16-byte loads
        inputs, outputs = (-(-count // 8) * 8 for count in (inputs, outputs))
    taps = [dice.size(7), dice.size(7)]
    stride, dilation = ([dice.one(1, 1, 1, 2, 3, 9) for _ in "yx"] for _ in "sd")
    if shape in ("narrow", "depthwise"):
        groups, inputs = dice.size(70), 1 if shape == "depthwise" else family.narrow[0]
        outputs = dice.one(1, 1, 2, 3) if shape == "depthwise" else inputs
    if inputs == 1 or (groups > 1 and inputs == outputs):
        taps[1], stride[1], dilation[1] = family.narrow[1:]
    if shape in ("3x3", "winograd"):
        taps, stride, dilation = [3, 3], [1, 1], [dice.one(1, 1, 2, 5), family.narrow[3]]
    padding = [[dice.one(0, 0, 1, 1, 2, dice.size(12)) for _ in "ab"] for _ in "yx"]
    windows = [(t - 1) * d + 1 for t, d in zip(taps, dilation, strict=True)]
    sizes = [max(dice.size(70), w - sum(p)) for w, p in zip(windows, padding, strict=True)]
    batch = dice.one((), (1,), (1,), (2,), (dice.size(9) - 1,))
    pixels = math.prod(batch) * math.prod(n + sum(p) for n, p in zip(sizes, padding, strict=True))
    image = (*sizes, groups * inputs) if family.layout == "NHWC" else (groups * inputs, *sizes)
    options = {"stride": stride, "dilation": dilation, "groups": groups, "layout": family.layout}
    options["padding"] = dice.one(padding, padding, "same")
    return (*batch, *image), (groups * outputs, inputs, *taps), options, pixels
