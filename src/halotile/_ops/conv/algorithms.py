"""The one list of convolution algorithms."""

from halotile._core.plan import Operation
from halotile._ops.conv.cpu import depthwise, im2col, implicit_gemm, winograd

# The earlier wins a tie, and `implicit_gemm` runs depthwise layers with the same kernel.
OPERATION = Operation(
    "conv2d", [depthwise.METHOD, implicit_gemm.METHOD, winograd.METHOD, im2col.METHOD]
)
