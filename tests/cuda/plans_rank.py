"""The rank filters, with packed keys and with 64-bit ones."""

import numpy as np

from halotile._ops.rank.api import plan_maximum_filter, plan_median_filter


def calls(device):
    half, double = (np.zeros((3000, 4000), dtype) for dtype in (np.float16, np.float64))
    yield plan_maximum_filter(half, 9, algorithm="runs", device=device)
    for name in ("network", "bisection", "direct"):
        yield plan_median_filter(double, 5, algorithm=name, device=device)
