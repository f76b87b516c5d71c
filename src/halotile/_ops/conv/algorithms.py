"""The one list of convolution algorithms, and the operations that choose among them."""

from halotile._core.plan import Operation
from halotile._ops.conv import transposed
from halotile._ops.conv.cpu import depthwise, im2col, implicit_gemm, planar, winograd
from halotile._ops.conv.cuda import hopper, narrow, tensor_cores
from halotile._ops.conv.cuda import implicit_gemm as plain_cores
from halotile._ops.conv.options import Kind

# The earlier wins a tie, and `implicit_gemm` runs depthwise layers with the same kernel.
_ON_CPU = [depthwise.METHOD, implicit_gemm.METHOD, winograd.METHOD, planar.METHOD, im2col.METHOD]
_ON_GPU = [plain_cores.METHOD, *tensor_cores.METHODS, *hopper.METHODS, *narrow.METHODS]

OPERATION = Operation("conv2d", [*_ON_CPU, *_ON_GPU])
_VOLUMES = Operation("conv3d", [*_ON_CPU, *(method for method in _ON_GPU if method.volumes)])
_TRANSPOSED = transposed.operation_over(OPERATION, "conv_transpose2d")

# A 1-D layer is a 2-D one with one row.
OPERATIONS = {
    Kind(1): OPERATION,
    Kind(2): OPERATION,
    Kind(3): _VOLUMES,
    Kind(1, transposed=True): _TRANSPOSED,
    Kind(2, transposed=True): _TRANSPOSED,
    Kind(3, transposed=True): transposed.operation_over(_VOLUMES, "conv_transpose3d"),
}
