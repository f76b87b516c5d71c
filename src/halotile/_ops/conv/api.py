"""What the rest of halotile uses of the convolution layers."""

import functools

from halotile._ops.call import describing
from halotile._ops.conv.functions import FUNCTIONS, conv2d, plan_function
from halotile._ops.conv.layers import CLASSES, Conv2d, Layer, layer_of, parts_of, plan_layer
from halotile._ops.conv.options import Kind

plan_conv2d = functools.partial(plan_function, Kind(2))
describe_conv2d, describe_layer = describing(plan_conv2d), describing(plan_layer)

__all__ = [
    "CLASSES",
    "FUNCTIONS",
    "Conv2d",
    "Layer",
    "conv2d",
    "describe_conv2d",
    "describe_layer",
    "layer_of",
    "parts_of",
    "plan_conv2d",
    "plan_function",
    "plan_layer",
]
