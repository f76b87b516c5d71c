"""The rank filters: packed and 64-bit keys, and the largest networks."""

import numpy as np

from halotile._ops.rank.api import plan_maximum_filter, plan_median_filter


def calls(device):
    half, double = (np.zeros((300, 400), dtype) for dtype in (np.float16, np.float64))
    for x in (half, double):
        yield plan_maximum_filter(x, 9, algorithm="runs", device=device)
    yield plan_median_filter(half, 5, algorithm="network", device=device)
    yield plan_median_filter(double, 7, algorithm="network", device=device)
    yield plan_median_filter(double, 21, algorithm="direct", device=device)
