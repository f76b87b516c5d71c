"""Convolution layers."""

import functools
import math
from typing import NamedTuple

import numpy as np
from fuzz import trial
from fuzz.dice import ALL_FORMS
from support.checks import FLOATS, guarded

from halotile._ops.call import describing
from halotile._ops.conv import api, reference
from halotile._ops.conv.algorithms import OPERATIONS
from halotile._ops.conv.options import LAYOUTS, Kind

_TF32_TOLERANCE = 4e-3


class Family(NamedTuple):
    setting: trial.Setting
    x_type: np.dtype
    weight_type: np.dtype
    activation: str | None
    layout: str
    # The channels of a narrow group, and its taps, stride and dilation along a row.
    narrow: tuple
    kind: Kind = Kind(2)


def draw_family(dice, device):
    kind = dice.one(Kind(2), Kind(2), Kind(2), *OPERATIONS)
    setting = trial.draw_setting(dice, device, OPERATIONS[kind], ALL_FORMS)
    x_type = dice.element_type()
    weight_type = dice.one(x_type, x_type, dice.element_type())
    if device != "cpu" and dice.chance(0.3 if setting.algorithm == "implicit_gemm" else 0.9):
        types = FLOATS[1:2] if setting.algorithm == "tf32" else FLOATS[1:] + FLOATS[2:]
        x_type = weight_type = dice.choice(types)  # what tensor cores take
    activation = dice.one(None, None, None, "relu", "relu6", "silu", "leaky_relu")
    narrow = dice.one(2, 4, 8), dice.one(1, 2, 3, 3, 5, 7), dice.one(1, 1, 2, 3), dice.one(1, 1, 2)
    return Family(setting, x_type, weight_type, activation, dice.one("NCHW", "NHWC"), narrow, kind)


def check(dice, family, note):
    setting, kind = family.setting, family.kind
    most, work = {"cpu": (20_000, 3e6), "cuda": (200_000, 1e8)}.get(setting.device, (3000, 3e6))
    while True:
        x_shape, weight_shape, options, outputs = _draw_layer(dice, family)
        channels = weight_shape[1] * options["groups"] if kind.transposed else weight_shape[0]
        cells = max(math.prod(x_shape), math.prod(weight_shape), outputs * channels)
        if cells < most and outputs * math.prod(weight_shape) < work:
            break
    x = dice.held(dice.spoiled(dice.values(x_shape, family.x_type)), setting.forms)
    weight = dice.values(weight_shape, family.weight_type)
    operands = [x, dice.held(weight, setting.forms)]
    if dice.chance(0.6):
        operands.append(guarded(dice.values(channels, dice.element_type())))
    options["activation"] = family.activation
    if family.activation == "leaky_relu":
        slope = dice.one(0.25, dice.values(channels, FLOATS[1]) / 4)
        options["activation"] = "leaky_relu", slope

    expected = reference.layer(kind, *operands, **options)
    dtype = trial.widened(family.x_type, family.weight_type)
    scale = trial.largest(x) * trial.largest(weight) * math.sqrt(weight.size / channels)
    call = dice.one(_as_function(kind), _as_layer(kind))
    tolerance = _TF32_TOLERANCE if setting.algorithm == "tf32" else trial.sum_tolerance(dtype)
    outcome = expected, dtype, scale, tolerance
    trial.run(
        dice, setting, trial.Trial(OPERATIONS[kind], *call, operands, options, *outcome), note
    )


def _as_function(kind):
    return api.FUNCTIONS[kind], describing(functools.partial(api.plan_function, kind))


def _as_layer(kind):
    def run(x, *weights, out=None, **options):
        return api.CLASSES[kind](*weights, **options)(x, out)

    def describe(x, *weights, **options):
        return api.describe_layer(api.CLASSES[kind](*weights, **options), x)

    run.__name__ = kind.class_name
    return run, describe


def _draw_layer(dice, family):
    """The shapes of x and the weight, the options, and a bound on the number of output pixels."""
    name = family.setting.algorithm
    particular = name in ("winograd", "depthwise", "planar")
    shape = name if particular else dice.one("any", "any", "narrow", "3x3")
    groups, inputs, outputs = dice.one(1, 1, 1, 2, 3), dice.size(200), dice.size(100)
    if family.setting.device != "cpu" and dice.chance(0.5):  # whole 16-byte loads
        inputs, outputs = (-(-count // 8) * 8 for count in (inputs, outputs))
    rank, transposed = family.kind
    taps = [dice.size(7) for _ in range(rank)]
    stride, dilation = ([dice.one(1, 1, 1, 2, 3, 9) for _ in taps] for _ in "sd")
    if shape in ("narrow", "depthwise"):
        groups, inputs = dice.size(70), 1 if shape == "depthwise" else family.narrow[0]
        outputs = dice.one(1, 1, 2, 3) if shape == "depthwise" else inputs
    if inputs == 1 or (groups > 1 and inputs == outputs):
        taps[-1], stride[-1], dilation[-1] = family.narrow[1:]
    if shape == "3x3" or (shape == "winograd" and dice.chance(0.3)):
        taps, stride = [3] * rank, [1] * rank
        dilation = [*(dice.one(1, 1, 2, 5) for _ in taps[1:]), family.narrow[3]]
    elif shape == "planar":
        outputs, stride[-2:] = dice.size(8), [1] * min(rank, 2)
    elif shape == "winograd":  # it needs more taps than the stride, and no dilation with a stride
        taps[-1] = max(taps[-1], stride[-1] * dice.one(1, 2) + 1) if stride[-1] < 9 else 19
        dilation = [1 if step > 1 else gap for step, gap in zip(stride, dilation, strict=True)]
    padding = [[dice.one(0, 0, 1, 1, 2, dice.size(12)) for _ in "ab"] for _ in taps]
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["layout"] = LAYOUTS[rank][family.layout == "NHWC"]
    sizes, pixels = [], math.prod(batch := dice.one((), (1,), (1,), (2,), (dice.size(9) - 1,)))
    for count, step, gap, sides in zip(taps, stride, dilation, map(sum, padding), strict=True):
        spare = (count - 1) * gap + 1 - sides
        least = 1 + max(0, (step - spare) // step) if transposed else spare
        sizes.append(max(dice.size((900, 70, 20)[rank - 1]), least))
        pixels *= sizes[-1] * step + spare + gap if transposed else sizes[-1] + sides
    options["padding"] = padding if transposed else dice.one(padding, padding, "same")
    weight_shape = groups * outputs, inputs, *taps
    if transposed:
        options["output_padding"] = list(map(dice.randrange, map(max, stride, dilation)))
        weight_shape = groups * inputs, outputs, *taps
    image = (*sizes, groups * inputs) if family.layout == "NHWC" else (groups * inputs, *sizes)
    return (*batch, *image), weight_shape, options, pixels
