"""The Hopper kernel with the most sums that a thread holds, and the passes that feed it."""

import numpy as np
from support.hopper import EMULATED, tiled

from halotile._ops.conv.api import plan_conv2d


def calls(device):
    if device != EMULATED:
        return
    x, weight = np.zeros((1, 16, 16, 96), np.float16), np.zeros((192, 96, 3, 3), np.float16)
    options = {"activation": "silu", "device": device}
    yield plan_conv2d(x, weight, layout="NHWC", algorithm=tiled((256, 192), "box"), **options)
    planes = x.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    yield plan_conv2d(planes, weight, algorithm=tiled((128, 128), "box"), **options)
    unreachable, pointwise = np.zeros((2, 96, 14, 14), np.float16), weight[:, :, :1, :1]
    yield plan_conv2d(unreachable, pointwise, algorithm=tiled((128, 256), "run"), **options)
