"""A recorded call on a real GPU. Its parameters are packed once, and a replay patches addresses."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from halotile._core.arrays import address as host_address
from halotile._core.elements import Array
from halotile._cuda import driver, encoding, memory, modules, timing, workspace
from halotile._cuda.gpu import Gpu
from halotile._cuda.program import Clear, Download, Program, Run, Upload
from halotile._cuda.views import View

# For each operand its address, or on the host the array. Then the workspace's address, and a zero.
Table: TypeAlias = Sequence[Any]
Place: TypeAlias = tuple[int, int]  # an index into the table, and the bytes to add
Enqueue: TypeAlias = Callable[[Table, int], None]  # (table, stream)

_PARAMS_ALIGNMENT = 128  # as a CUtensorMap among them needs
_STREAM_OFFSET = 32  # of hStream in a CUlaunchConfig
_put_address = struct.Struct("Q").pack_into


class Replay:
    def __init__(self, gpu: Gpu, program: Program, release_cache: Callable[[], None]) -> None:
        self._gpu, self._program, self._release_cache = gpu, program, release_cache
        self._workspace = workspace.lay_out(program)
        self.workspace_bytes, self.transfers = self._workspace.size, program.transfers
        self._uploads = [step for step in program.steps if isinstance(step, Upload)]
        self._downloads = [step for step in program.steps if isinstance(step, Download)]
        self._steps = [
            self._launcher(step) if isinstance(step, Run) else self._clearer(step)
            for step in (*self._workspace.fills, *program.steps)
            if isinstance(step, Run | Clear)
        ]
        self._lock = threading.Lock()  # parameters are patched in place, and a launch drops the GIL
        self._context = int(driver.context(gpu.ordinal))
        self._current_context = driver.api().cuCtxGetCurrent

    def enqueue(self, table: Table, stream: int) -> None:
        """Launch the kernels. It neither waits, nor moves what is on the host."""
        if int(self._current_context()[1]) != self._context:
            with driver.using(self._gpu.ordinal):
                return self.enqueue(table, stream)
        with self._lock:
            for step in self._steps:
                step(table, stream)
        if timing.timings.get() is not None:
            self._time(table, stream)

    def transfer_and_wait(self, table: Table, stream: int) -> None:
        """The whole of a call that has operands on the host. The GPU's context is current."""
        sources = [upload.data(table) for upload in self._uploads]
        try:
            for upload, data in zip(self._uploads, sources, strict=True):
                target = self._address(upload.target, table)
                driver.call("cuMemcpyHtoDAsync", target, host_address(data), len(data), stream)
            self.enqueue(table, stream)
            for download in self._downloads:
                source = self._address(download.source, table)
                download.receive(table, functools.partial(_fetch, source, stream))
        finally:
            driver.call("cuStreamSynchronize", stream)  # an upload may still be reading its source

    def _time(self, table: Table, stream: int) -> None:
        found, token = timing.timings.get(), timing.timings.set(None)
        try:
            assert found is not None
            found.append(timing.measure(self._gpu, stream, lambda: self.enqueue(table, stream)))
        finally:
            timing.timings.reset(token)

    def _place(self, view: View) -> Place:
        buffer, operands = view.buffer, self._program.operands
        if buffer.kept:
            start = memory.address_of(buffer.kept, self._gpu.ordinal, self._release_cache)
            return operands + 1, start + view.offset
        if buffer.slot < operands:
            return buffer.slot, view.offset
        return operands, self._workspace.offsets[buffer.slot] + view.offset

    def _address(self, view: View, table: Table) -> int:
        index, more = self._place(view)
        return int(table[index] + more)

    def _clearer(self, step: Clear) -> Enqueue:
        (index, more), size = self._place(step.target), step.target.size

        def clear(table: Table, stream: int) -> None:
            driver.call("cuMemsetD8Async", table[index] + more, 0, size, stream)

        return clear

    def _launcher(self, step: Run) -> Enqueue:
        data, launch_kernel = _aligned(step.params.data), driver.api().cuLaunchKernelEx
        function, config = (
            modules.function(step.launch.kernel, self._gpu),
            modules.config(step.launch),
        )
        config_stream = ctypes.c_void_p.from_address(config.getPtr() + _STREAM_OFFSET)
        arguments = ctypes.c_void_p(ctypes.addressof(data))  # a list of one, for the struct
        pointers = [(m.offset, *self._place(m.value)) for m in step.params.pointers]
        tensor_maps = [
            (_MapPatch(m.value, ctypes.addressof(data) + m.offset), *self._place(m.value.start))
            for m in step.params.tensor_maps
        ]
        address_of = ctypes.addressof

        def launch(table: Table, stream: int) -> None:
            for offset, index, more in pointers:
                _put_address(data, offset, table[index] + more)
            for patch, index, more in tensor_maps:
                if (address := table[index] + more) != patch.address:
                    patch.point_at(address)
            config_stream.value = stream
            if status := launch_kernel(config, function, address_of(arguments), 0)[0]:
                raise driver.failure(f"launching {step.launch.kernel.name}", status)

        return launch


class _MapPatch:
    """A tensor map among a kernel's parameters."""

    def __init__(self, tensor_map: Any, place: int) -> None:
        self._tensor_map, self._place = tensor_map, place
        self._encoded = driver.api().CUtensorMap(_ptr=place)
        self._replace_address = driver.api().cuTensorMapReplaceAddress
        self.address: int | None = None  # of the array that it now maps

    def point_at(self, address: int) -> None:
        known, self.address = self.address is not None, None
        if not known:
            encoding.encode(self._tensor_map, address, self._place)
        elif status := self._replace_address(self._encoded, address)[0]:
            raise driver.failure("cuTensorMapReplaceAddress", status)
        self.address = address


def _aligned(data: bytes) -> Any:
    room = ctypes.create_string_buffer(len(data) + _PARAMS_ALIGNMENT)
    start = -ctypes.addressof(room) % _PARAMS_ALIGNMENT
    aligned = (ctypes.c_char * len(data)).from_buffer(room, start)
    aligned.raw = data
    return aligned


def _fetch(source: int, stream: int, data: Array) -> None:
    driver.call("cuMemcpyDtoHAsync", host_address(data), source, len(data), stream)
    driver.call("cuStreamSynchronize", stream)
