"""The group norm, with the widest pack and the dearest activation."""

import numpy as np

from halotile._ops.group_norm.api import plan_group_norm


def calls(device):
    x, terms = np.zeros((1, 8, 8, 64), np.float16), np.zeros(64, np.float16)
    yield plan_group_norm(("auto", device, 32, 1e-5, "gelu"), (x, terms, terms), None)
