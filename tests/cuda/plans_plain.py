"""Implicit GEMM on plain cores, with its largest and its smallest tile."""

import numpy as np

from halotile import Algorithm, Conv2d
from halotile._ops.conv.api import plan_layer


def calls(device):
    x, weight = np.zeros((1, 64, 16, 16), np.float32), np.zeros((64, 64, 3, 3), np.float16)
    for side in (1, 128):
        algorithm = Algorithm("implicit_gemm", tile=(side, side))
        layer = Conv2d(weight, padding=1, algorithm=algorithm, device=device)
        yield plan_layer(layer, x, residual=x)
