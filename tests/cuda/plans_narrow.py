"""The narrow layers' kernels, each with many sums in a thread."""

import numpy as np

from halotile._ops.conv.api import plan_conv2d


def calls(device):
    x = np.empty((32, 56, 56, 128), np.float16)
    for algorithm, groups, layout in (
        ("depthwise", 128, "NHWC"),
        ("depthwise_planes", 56, "NCHW"),
        ("toeplitz", 128, "NHWC"),
        ("narrow_mma", 32, "NHWC"),
    ):
        channels = x.shape[layout.index("C")]
        weight = np.zeros((channels, channels // groups, 3, 3), np.float16)
        options = {"groups": groups, "padding": 1, "activation": "silu", "layout": layout}
        yield plan_conv2d(x, weight, **options, algorithm=algorithm, device=device)
    x, weight = np.empty((8, 3, 203, 203), np.float16), np.zeros((64, 3, 3, 3), np.float16)
    yield plan_conv2d(x, weight, activation="silu", algorithm="narrow_mma", device=device)  # staged
