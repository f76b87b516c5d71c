"""The emulator, behind the interface that a real GPU has."""

import functools
from collections.abc import Sequence
from typing import Any

from halotile import emulator
from halotile._core import arrays
from halotile._core.elements import Array, uint8
from halotile._core.resident import DeviceArray
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Kernel, Launch, compiled

_STEPS = 2**62  # these kernels end, however long a large problem keeps them


class Queue:
    def __init__(self, gpu: Gpu) -> None:
        self._arch = gpu.arch

    def allocate(self, size: int) -> DeviceArray:
        memory = arrays.empty((size,), uint8)
        memory.fill(0xFF)  # NaN in every float type, so that a missed cell shows
        return _as_array(memory)

    def upload(self, data: Array, keep: bool = False) -> DeviceArray:
        memory = data.copy() if keep else data.view()
        memory.flags.writeable = False
        return _as_array(memory)

    def download(self, memory: DeviceArray, data: Array) -> None:
        data[:] = memory.owner

    def clear(self, memory: DeviceArray) -> None:
        memory.owner.fill(0)

    def launch(self, launch: Launch, args: Sequence[Any]) -> None:
        values = [a.owner if isinstance(a, DeviceArray) else a for a in args]
        _module(launch.kernel, self._arch).launch(
            launch.kernel.name, launch.grid, launch.block, values, launch.shared_bytes, _STEPS
        )


@functools.lru_cache(maxsize=64)
def _module(kernel: Kernel, arch: str) -> emulator.Module:
    return emulator.Module.from_ptx(compiled(kernel, arch).ptx)


def _as_array(memory: Array) -> DeviceArray:
    return DeviceArray(memory, 0, memory.shape, memory.strides, memory.dtype)
