"""16-bit layers on the tensor cores that every GPU since sm_75 has."""

from halotile._ops.conv.cuda.tensor_cores import im2col, mma, wmma

METHODS = [wmma.METHOD, mma.METHOD, im2col.METHOD]
