"""16-bit layers on the tensor cores that every GPU since sm_75 has."""

from halotile._ops.conv.cuda.tensor_cores.plans import METHODS

__all__ = ["METHODS"]
