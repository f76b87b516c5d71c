"""Run CUDA kernels on the CPU, find their faults and count their memory traffic.

module = Module.from_cuda(source)
report = module.launch("scale", grid=(4,), block=(128,), args=[array, np.int32(500)])
"""

from halotile.emulator._faults import KernelFault
from halotile.emulator._module import Module
from halotile.emulator._report import record

__all__ = ["KernelFault", "Module", "record"]
