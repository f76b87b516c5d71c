"""The four filters."""

import functools
import math
from typing import NamedTuple

import numpy as np
from fuzz import trial
from fuzz.dice import ALL_FORMS

import halotile
from halotile._ops.filters import api, reference
from halotile._ops.filters.algorithms import OPERATION
from halotile._ops.filters.boundary import BOUNDARIES, MODES

_FLOAT64 = np.dtype(np.float64)


class Family(NamedTuple):
    setting: trial.Setting
    x_type: np.dtype
    dtype: np.dtype | None
    skips: bool
    taps: list  # kernels are compiled for the sizes of small masks, so most cases keep to these


def draw_family(dice, device):
    setting = trial.draw_setting(dice, device, OPERATION, ALL_FORMS)
    dtype = dice.one(None, None, dice.element_type())
    taps = [dice.size(9) for _ in range(dice.one(1, 2, 2, 3))]
    return Family(setting, dice.element_type(), dtype, dice.chance(0.25), taps)


def check(dice, family, note):
    shape, axes, taps = _draw_geometry(dice, family)
    x = dice.spoiled(dice.values(shape, family.x_type), 0.7 if family.skips else 0.2)
    x = dice.held(x, family.setting.forms)
    options = {"axes": axes, "boundary": dice.choice(BOUNDARIES[:5]), "cval": dice.one(0, 0, 2.5)}
    if family.skips:
        omits, renormalizes = dice.one((True, False), (False, True), (True, True))
        options["nan_policy"] = "omit" if omits else "propagate"
        options["boundary"] = "renormalize" if renormalizes else options["boundary"]

    name = dice.one("correlate", "convolve", "correlate", "box_blur", "gaussian_blur")
    if name == "box_blur":
        window = np.array(taps)
    elif name == "gaussian_blur":
        options["truncate"] = dice.one(4.0, 2.0)
        window = np.array(taps) // 2 / options["truncate"]
    else:
        window = dice.held(_draw_kernel(dice, family, taps), family.setting.forms)
        fits = all(n <= shape[axis] for axis, n in zip(axes, taps, strict=True))
        options["mode"] = dice.choice(MODES[: 2 + fits])

    expected = getattr(reference, name)(x, window, **options)
    dtype = family.dtype or trial.float_type(family.x_type)
    gain = 1 if name.endswith("blur") else trial.largest(window) * math.sqrt(window.size)
    outcome = expected, dtype, gain * max(trial.largest(x), options["cval"])
    call = getattr(halotile, name), getattr(api, f"describe_{name}")
    arguments = (x, window), {**options, "dtype": family.dtype}
    tolerance = trial.sum_tolerance(family.x_type, dtype)
    trial.run(
        dice, family.setting, trial.Trial(OPERATION, *call, *arguments, *outcome, tolerance), note
    )


def _draw_geometry(dice, family):
    on_cpu = family.setting.device == "cpu"
    while True:
        taps = family.taps
        if on_cpu and dice.chance(0.4):
            taps = [dice.size(dice.one(12, 40, 300)) for _ in range(dice.one(1, 2, 2, 3))]
        shape = [dice.size(dice.one(6, 40, 600)) for _ in range(len(taps) + dice.one(0, 0, 1, 2))]
        axes = dice.sample(range(len(shape)), len(taps))
        if not on_cpu or dice.chance(0.5):
            axes.sort()
        padded = list(shape)
        for axis, count in zip(axes, taps, strict=True):
            padded[axis] += 2 * count
        cells, count = math.prod(padded), math.prod(taps)
        # The reference takes a pass over the array for each tap.
        if cells < (40_000 if on_cpu else 20_000) and count * (cells + 4000) < dice.size(3e7):
            return shape, axes, taps


def _draw_kernel(dice, family, taps):
    signed = not family.skips
    if family.setting.algorithm == "separable" or dice.chance(0.2):
        factors = [np.floor(dice.values(count, _FLOAT64, signed)) for count in taps]
        return functools.reduce(np.multiply.outer, factors)
    return dice.values(taps, dice.element_type(), signed)
