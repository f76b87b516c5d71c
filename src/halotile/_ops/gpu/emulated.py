"""A recorded call, replayed on the emulator with the bytes that a driver would be given."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from halotile import emulator
from halotile._core import arrays
from halotile._core.elements import Array, uint8
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Kernel, compiled
from halotile._cuda.program import Clear, Download, Program, Run, Upload
from halotile._cuda.views import Buffer, View
from halotile.emulator import _packed
from halotile.emulator._heap import Heap
from halotile.emulator._tensor_maps import encode

_STEPS = 2**62  # these kernels end, however long a large problem keeps them


class _Memory:
    """Each piece of the workspace is an allocation of its own, so that an overrun is a fault."""

    def __init__(self, program: Program) -> None:
        self.heap, self._program = Heap(), program
        self._addresses: dict[Buffer, int] = {}
        self._overlaps = any(type(step) is Run and step.launch.overlaps for step in program.steps)

    def place(self, buffer: Buffer, data: Array, name: str) -> None:
        """Kernels may read `data`, and not write it."""
        # A launch that overlaps may read at once only what no other can write: what is kept.
        is_guarded = self._overlaps and not buffer.kept
        data = data.copy() if is_guarded else data.view()
        data.flags.writeable = is_guarded
        self._addresses[buffer] = self.heap.add(data, name)

    def address(self, view: View, name: str) -> int:
        buffer = view.buffer
        if buffer not in self._addresses:
            if buffer.kept:
                self.place(buffer, buffer.kept.data, name)
            elif buffer.slot in self._program.constants:
                self.place(buffer, self._program.constants[buffer.slot], name)
            else:
                data = arrays.empty((self._program.pieces[buffer.slot],), uint8)
                data.fill(0xFF)  # NaN in every float type, so that a missed cell shows
                self._addresses[buffer] = self.heap.add(data, name)
        return self._addresses[buffer] + view.offset

    def bytes_of(self, view: View) -> Array:
        return self.heap.bytes_at(self.address(view, "scratch"), view.size * view.itemsize)


def replay(gpu: Gpu, program: Program, operands: Sequence[Any]) -> None:
    memory = _Memory(program)
    for step in program.steps:
        match step:
            case Upload():
                name = f"operand {step.source.buffer.slot}"
                memory.place(step.target.buffer, step.data(operands), name)
            case Clear():
                memory.bytes_of(step.target).fill(0)
            case Run():
                _launch(gpu, step, memory)
            case Download():
                step.receive(operands, functools.partial(_copy, memory.bytes_of(step.source)))


def _launch(gpu: Gpu, step: Run, memory: _Memory) -> None:
    launch, data = step.launch, bytearray(step.params.data)
    for name, offset, size, view in step.params.pointers:
        data[offset : offset + size] = memory.address(view, name).to_bytes(size, "little")
    for name, offset, size, tensor_map in step.params.tensor_maps:
        data[offset : offset + size] = encode(tensor_map, memory.address(tensor_map.start, name))
    _packed.launch(
        _module(launch.kernel, gpu.arch),
        launch.kernel.name,
        launch.grid,
        launch.block,
        bytes(data),
        memory.heap,
        shared_bytes=launch.shared_bytes,
        cluster=launch.cluster,
        overlaps=launch.overlaps,
        max_steps=_STEPS,
    )


def _copy(source: Array, target: Array) -> None:
    np.copyto(target, source)


@functools.lru_cache(maxsize=64)
def _module(kernel: Kernel, arch: str) -> emulator.Module:
    return emulator.Module.from_ptx(compiled(kernel, arch).ptx)
