"""`wmma`, `im2col` and `mma`, with the tile and the epilogue that take the most registers."""

import ml_dtypes
import numpy as np

from halotile import Algorithm, Conv2d
from halotile._ops.conv.api import plan_layer


def calls(device):
    half = np.float16 if device[-2:] in ("75", "90") else ml_dtypes.bfloat16
    weight = np.zeros((64, 64, 3, 3), half)
    pixels, planes = np.zeros((1, 16, 16, 64), np.float32), np.zeros((1, 64, 16, 16), half)
    cases = [("wmma", pixels, "NHWC"), ("im2col", planes, "NCHW")]
    if not device.endswith("75"):
        cases += [
            (Algorithm("mma", tile=(128, 128), halo=True, splits=2), pixels.astype(half), "NHWC"),
            (Algorithm("mma", tile=(128, 128), halo=False, splits=1), planes, "NCHW"),
        ]
    for algorithm, x, layout in cases:
        layer = Conv2d(weight, padding=1, layout=layout, algorithm=algorithm, device=device)
        yield plan_layer(layer, x, residual=x)
