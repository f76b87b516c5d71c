"""The median, minimum and maximum filters."""

import math
from typing import NamedTuple

import numpy as np
from fuzz import trial
from fuzz.dice import ALL_FORMS

import halotile
from halotile._ops.call import describing
from halotile._ops.filters.boundary import BOUNDARIES
from halotile._ops.rank import api, reference
from halotile._ops.rank.algorithms import OPERATION

_ONLY_MEDIANS = ("network", "histogram", "bisection")


class Family(NamedTuple):
    setting: trial.Setting
    x_type: np.dtype
    statistic: str
    window: np.ndarray  # a network is compiled for its window, so those cases keep to this one


def draw_family(dice, device):
    setting = trial.draw_setting(dice, device, OPERATION, ALL_FORMS)
    statistics = ["minimum", "maximum"] * (setting.algorithm not in _ONLY_MEDIANS)
    statistics += ["median", "median"] * (setting.algorithm not in ("runs", "separable"))
    statistic = dice.choice(statistics)
    return Family(setting, dice.element_type(), statistic, _draw_window(dice, 5))


def check(dice, family, note):
    shape, axes, window = _draw_geometry(dice, family)
    x = dice.held(dice.spoiled(dice.values(shape, family.x_type), 0.4), family.setting.forms)
    may_skip = family.setting.algorithm != "network" or family.setting.device == "cpu"
    options = {
        "footprint": window,
        "axes": axes,
        "boundary": dice.choice(BOUNDARIES[: 5 + may_skip]),
        "cval": dice.one(0, 1),
        "nan_policy": "omit" if may_skip and dice.chance(0.3) else "propagate",
    }
    name = f"{family.statistic}_filter"
    describe = describing(getattr(api, f"plan_{name}"))
    try:
        problem = describe(x, **options).problem
    except ValueError as error:
        if "leaves a window of this footprint empty" in str(error):
            raise trial.Refused from error
        raise
    expected = reference.rank_filter(problem, x, options["cval"]).astype(np.float64)
    call = getattr(halotile, name), describe, (x,), options
    trial.run(
        dice, family.setting, trial.Trial(OPERATION, *call, expected, family.x_type, 0, 0), note
    )


def _draw_window(dice, most):
    taps = [dice.size(most) for _ in range(dice.one(1, 2, 2, 3))]
    window = np.random.default_rng(dice.getrandbits(32)).random(taps) < dice.one(1, 1, 0.9, 0.5)
    window.flat[dice.randrange(window.size)] = True
    return window


def _draw_geometry(dice, family):
    on_cpu = family.setting.device == "cpu"
    is_free = family.statistic != "median" or family.setting.algorithm not in ("auto", "network")
    while True:
        window = _draw_window(dice, dice.one(6, 40)) if is_free else family.window
        shape = [dice.size(dice.one(6, 40, 600)) for _ in range(window.ndim + dice.one(0, 0, 1, 2))]
        axes = dice.sample(range(len(shape)), window.ndim)
        if math.prod(shape) * window.size < (400_000 if on_cpu else 30_000):
            return shape, axes if is_free else sorted(axes), window
