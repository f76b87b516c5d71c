"""The one list of convolution algorithms."""

from halotile._core.plan import Operation
from halotile._ops.conv.cpu import depthwise, im2col, implicit_gemm, winograd
from halotile._ops.conv.cuda import hopper, narrow, tensor_cores
from halotile._ops.conv.cuda import implicit_gemm as plain_cores

# The earlier wins a tie, and `implicit_gemm` runs depthwise layers with the same kernel.
_ON_CPU = [depthwise.METHOD, implicit_gemm.METHOD, winograd.METHOD, im2col.METHOD]

_ON_GPU = [plain_cores.METHOD, *tensor_cores.METHODS, *hopper.METHODS, *narrow.METHODS]

OPERATION = Operation("conv2d", [*_ON_CPU, *_ON_GPU])
