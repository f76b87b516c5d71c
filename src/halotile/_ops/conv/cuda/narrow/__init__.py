"""Layers that are too narrow for a dense kernel: depthwise, grouped, first and last ones."""

from halotile._ops.conv.cuda.narrow import (
    depthwise,
    depthwise_planes,
    narrow_mma,
    patchify,
    toeplitz,
)

METHODS = [each.METHOD for each in (depthwise, depthwise_planes, toeplitz, narrow_mma, patchify)]
