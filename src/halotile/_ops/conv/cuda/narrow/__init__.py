"""Layers that are too narrow for a dense kernel: depthwise, grouped, first and last ones."""

from halotile._ops.conv.cuda.narrow import depthwise, depthwise_planes, narrow_mma, patchify

METHODS = [depthwise.METHOD, depthwise_planes.METHOD, narrow_mma.METHOD, patchify.METHOD]
