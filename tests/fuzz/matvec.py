"""The matrix-vector product."""

import math
from typing import NamedTuple

import numpy as np
from fuzz import trial
from fuzz.dice import ALL_FORMS

import halotile
from halotile._ops.matvec import api, reference
from halotile._ops.matvec.algorithms import OPERATION


class Family(NamedTuple):
    setting: trial.Setting
    matrix_type: np.dtype
    x_type: np.dtype
    batch: tuple


def draw_family(dice, device):
    setting = trial.draw_setting(dice, device, OPERATION, ALL_FORMS)
    matrix_type = dice.element_type()
    x_type = dice.one(matrix_type, matrix_type, dice.element_type())
    return Family(setting, matrix_type, x_type, dice.one((), (), (dice.size(20),), (2, 3)))


def check(dice, family, note):
    setting = family.setting
    cells = dice.size({"cpu": 60_000, "cuda": 1_000_000}.get(setting.device, 5000)) + 100
    short = dice.size(math.isqrt(cells)) - dice.chance(0.02)
    rows, cols = dice.sample([short, dice.randint(1, cells // max(short, 1))], 2)
    matrix = dice.spoiled(dice.values((rows, cols), family.matrix_type))
    x = dice.spoiled(dice.values((*family.batch, cols), family.x_type), 0.05)
    if dice.chance(0.5):
        matrix = dice.held(matrix, setting.forms)
    else:
        matrix = dice.held(matrix.T, setting.forms).T
    operands = matrix, dice.held(x, ALL_FORMS)

    dtype = trial.widened(family.x_type, family.matrix_type)
    scale = trial.largest(matrix) * trial.largest(x) * math.sqrt(cols)
    outcome = reference.matvec(*operands), dtype, scale, trial.sum_tolerance(dtype)
    call = halotile.matvec, api.describe_matvec
    trial.run(dice, setting, trial.Trial(OPERATION, *call, operands, {}, *outcome), note)
