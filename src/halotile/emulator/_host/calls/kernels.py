"""Launches, and what a program may ask and set about a kernel."""

import contextlib
import ctypes
import io
import math
from collections.abc import Iterator

import numpy as np

from halotile._core.integers import ceil_div, round_up
from halotile._cuda.gpu import USUAL_SHARED, WARP
from halotile.emulator import _config, _limits, _packed
from halotile.emulator._host.calls.device import cuda, residents
from halotile.emulator._host.calls.registry import call
from halotile.emulator._host.calls.streams import check_stream
from halotile.emulator._host.context import Context
from halotile.emulator._host.device_code import Entry
from halotile.emulator._host.findings import Finding, Refusal
from halotile.emulator._layout import frame_of
from halotile.emulator._limits import Dim3
from halotile.emulator._regions import Region

_MAX_DYNAMIC_SHARED = 8  # cudaFuncAttributeMaxDynamicSharedMemorySize
_SCHEDULERS = 4  # of a multiprocessor; each has its own quarter of the registers


class _Heap:
    """The program's memory, as one launch sees it."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def region(self, number: int) -> Region | None:
        for allocation in self._context.allocations.in_region(number):
            self._context.unawaited.watch(allocation)
        return self._context.allocations.region(number) or self._context.code.region(number)

    def stray(self, address: int) -> tuple[str, str] | None:
        if allocation := self._context.allocations.nearest(address):
            is_freed = bool(allocation.freed)
            return ("use-after-free", f"at {allocation.describe(address)}") if is_freed else None
        what = self._context.places.host_object(address)
        return ("host-pointer", f"through a host pointer, to {what}") if what else None


@call
def cudaLaunchKernel(
    context: Context,
    kernel: int,
    arguments: int,
    shared_bytes: int,
    stream: int,
    is_cooperative: int,
    *sizes: int,
) -> None:
    if kernel - 1 in context.question.frames:  # it is a return address: <<< >>> was used
        context.skip_stand_in()
    entry = _entry(context, kernel)
    name = entry.kernel.signature.name
    context.question = context.question._replace(name=f"the launch of {name}")
    grid, block, cluster = (Dim3(*sizes[at : at + 3]) for at in (0, 3, 6))
    check_stream(context, stream)
    _check(context, entry, grid, block, shared_bytes % 2**64, bool(is_cooperative))
    _check_cluster(entry, grid, block, cluster)
    parameters = _parameters(context, entry, arguments)
    with _printing(context), _managed_variables(context):
        report = _packed.launch(
            entry.module,
            entry.symbol,
            grid,
            block,
            parameters,
            _Heap(context),
            shared_bytes=shared_bytes,
            cluster=cluster,
            cooperative=bool(is_cooperative),
            max_steps=context.max_steps,
        )
    context.on_launch(report)
    for hazard in report.warnings:
        context.warn(Finding.of(hazard))
    context.unawaited.close_changed(name)


@call
def cudaFuncSetAttribute(context: Context, kernel: int, which: int, value: int) -> None:
    entry = _entry(context, kernel)
    if which == _MAX_DYNAMIC_SHARED:
        most = context.gpu.shared_limit - entry.kernel._layout.static_shared
        if not 0 <= value <= most:
            reason = f"{context.gpu.arch} has {most:,} bytes of shared memory for it, not {value:,}"
            raise Refusal("cudaErrorInvalidValue", reason)
        entry.dynamic_shared_limit = value


@call
def cudaFuncGetAttributes(context: Context, to: int, kernel: int, size: int) -> None:
    entry, attributes = _entry(context, kernel), cuda().cudaFuncAttributes()
    layout = entry.kernel._layout
    attributes.sharedSizeBytes = layout.static_shared
    attributes.localSizeBytes = frame_of(layout.kernel).size
    attributes.maxThreadsPerBlock = min(_bound(entry), _warps_by_registers(entry) * WARP)
    attributes.numRegs = _registers(entry)
    attributes.ptxVersion = attributes.binaryVersion = context.gpu.capability
    attributes.maxDynamicSharedSizeBytes = _dynamic_shared_limit(entry)
    attributes.preferredShmemCarveout = -1
    context.write(to, ctypes.string_at(attributes.getPtr(), size))


@call
def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    context: Context, to: int, kernel: int, threads: int, shared_bytes: int
) -> None:
    if threads <= 0:
        raise Refusal("cudaErrorInvalidValue", f"a block cannot have {threads} threads")
    context.give(to, "i", _occupancy(context, _entry(context, kernel), threads, shared_bytes))


def _entry(context: Context, address: int) -> Entry:
    symbol = context.executable.symbol_at(address)
    if symbol and (entry := context.code.entry(symbol)):
        return entry
    raise Refusal("cudaErrorInvalidDeviceFunction", "the function is not a kernel")


def _check(
    context: Context, entry: Entry, grid: Dim3, block: Dim3, shared_bytes: int, is_cooperative: bool
) -> None:
    """Refuse a launch with the error that a GPU gives under CUDA 13."""
    for name, sizes, most in (
        ("grid", grid, _limits.MAX_GRID),
        ("block", block, _limits.MAX_BLOCK),
    ):
        if not all(1 <= size <= limit for size, limit in zip(sizes, most, strict=True)):
            raise Refusal(
                "cudaErrorInvalidValue",
                f"its {name} is {sizes}, and must be from (1, 1, 1) to {most}",
            )
    has = f"its block {block} has {block.size:,} threads"
    if block.size > _limits.MAX_BLOCK_THREADS:
        raise Refusal(
            "cudaErrorInvalidValue",
            f"{has}, and a GPU allows {_limits.MAX_BLOCK_THREADS:,}",
        )
    if block.size > _bound(entry):
        raise Refusal(
            "cudaErrorInvalidValue", f"{has}, and its __launch_bounds__ allow {_bound(entry)}"
        )
    if ceil_div(block.size, WARP) > _warps_by_registers(entry):
        raise Refusal(
            "cudaErrorLaunchOutOfResources", f"{has}, and each needs {_registers(entry)} registers"
        )
    if shared_bytes > (limit := _dynamic_shared_limit(entry)):
        reason = f"it asks for {shared_bytes:,} bytes of shared memory, and may have {limit:,}"
        raise Refusal("cudaErrorInvalidValue", f"{reason}. cudaFuncSetAttribute can allow more")
    if is_cooperative:
        at_once = _occupancy(context, entry, block.size, shared_bytes) * context.gpu.processors
        if grid.size > at_once:
            raise Refusal(
                "cudaErrorCooperativeLaunchTooLarge",
                f"it has {grid.size:,} blocks, and {at_once:,} run at once",
            )


def _check_cluster(entry: Entry, grid: Dim3, block: Dim3, cluster: Dim3) -> None:
    config = _config.Config(grid, block, 0, None, cluster)
    try:
        _config._cluster(config, entry.kernel.signature.name, entry.kernel._layout)
    except ValueError as error:
        raise Refusal("cudaErrorInvalidClusterSize", str(error)) from None


def _registers(entry: Entry) -> int:
    resources = entry.kernel._resources
    return resources.registers if resources else 1


def _warps_by_registers(entry: Entry) -> int:
    of_a_warp = round_up(max(_registers(entry), 1), 8) * WARP
    return _limits.BLOCK_REGISTERS // _SCHEDULERS // of_a_warp * _SCHEDULERS


def _bound(entry: Entry) -> int:
    bounds = entry.kernel._layout.kernel.directives.get("maxntid")
    return math.prod(bounds) if bounds else _limits.MAX_BLOCK_THREADS


def _dynamic_shared_limit(entry: Entry) -> int:
    if entry.dynamic_shared_limit is None:
        return USUAL_SHARED - entry.kernel._layout.static_shared
    return entry.dynamic_shared_limit


def _occupancy(context: Context, entry: Entry, threads: int, dynamic_shared: int) -> int:
    """How many blocks a multiprocessor holds at once."""
    if threads > _limits.MAX_BLOCK_THREADS or dynamic_shared > _dynamic_shared_limit(entry):
        return 0
    gpu, warps = context.gpu, ceil_div(threads, WARP)
    most_threads, most_blocks = residents(gpu)
    reserved = gpu.processor_shared - gpu.shared_limit
    shared = round_up(entry.kernel._layout.static_shared + dynamic_shared + reserved, 128)
    most_warps = min(most_threads // WARP, _warps_by_registers(entry))
    return min(most_blocks, most_warps // warps, gpu.processor_shared // max(shared, 1))


def _parameters(context: Context, entry: Entry, arguments: int) -> bytes:
    """`arguments` points to the address of each. That of one without a name is null."""
    layout = entry.kernel._layout.parameters
    packed = np.zeros(layout.size, np.uint8)
    if not layout.offsets:
        return b""
    addresses = context.read(arguments, 8 * len(layout.offsets)).view(np.int64)
    for address, (variable, offset) in zip(addresses, layout.offsets.items(), strict=True):
        if address:
            packed[offset : offset + variable.size] = context.read(int(address), variable.size)
    words = packed[: layout.size // 8 * 8].view(np.int64)
    for symbol, managed in context.managed_variables:  # they have another address on the device
        start = context.executable.base + symbol.start
        words[(start <= words) & (words < start + symbol.size)] += managed.address - start
    return packed.tobytes()


@contextlib.contextmanager
def _printing(context: Context) -> Iterator[None]:
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            yield
    finally:
        if printed.tell():
            context.printed.append(printed.getvalue())
            context.printed_by = context.line()


@contextlib.contextmanager
def _managed_variables(context: Context) -> Iterator[None]:
    """A `__managed__` variable is the host's between launches, and the device's during one."""
    pairs = [(context.executable.base + s.start, v.data) for s, v in context.managed_variables]
    for address, data in pairs:
        data[:] = context.read(address, len(data))
    yield
    for address, data in pairs:
        context.process.write(address, data)
