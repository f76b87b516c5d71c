"""Allocating and freeing."""

import re

from halotile._core.integers import round_up
from halotile.emulator._faults import Line
from halotile.emulator._host.allocations import TOTAL_BYTES, Allocation, Kind
from halotile.emulator._host.calls.registry import call
from halotile.emulator._host.calls.streams import check_stream
from halotile.emulator._host.context import Context
from halotile.emulator._host.findings import Refusal, Slip

_PITCH = 512  # bytes
_MEMORY_TYPES = {"host": 0, "pinned": 1, "device": 2, "managed": 3}
_POINTER = re.compile(r"cuda(?:Malloc|HostAlloc)\w*\s*\([^,&]*&\s*\(?\s*((?:[\w.]|->|\[[^\]]*\])+)")


@call
def cudaMalloc(context: Context, to: int, size: int) -> None:
    _allocate(context, to, size, "device")


@call
def cudaMallocAsync(context: Context, to: int, size: int, stream: int) -> None:
    check_stream(context, stream)
    _allocate(context, to, size, "device")


@call
def cudaMallocManaged(context: Context, to: int, size: int) -> None:
    _allocate(context, to, size, "managed")


@call
def cudaMallocHost(context: Context, to: int, size: int) -> None:
    _allocate(context, to, size, "pinned")


@call
def cudaMallocPitch(context: Context, to: int, pitch_to: int, width: int, rows: int) -> None:
    pitch = round_up(width % 2**64, _PITCH)
    _allocate(context, to, pitch * (rows % 2**64), "device")
    context.give(pitch_to, "Q", pitch % 2**64)


@call
def cudaFree(context: Context, address: int) -> None:
    _free(context, address, ("device", "managed"))


@call
def cudaFreeAsync(context: Context, address: int, stream: int) -> None:
    check_stream(context, stream)
    _free(context, address, ("device",))


@call
def cudaFreeHost(context: Context, address: int) -> None:
    _free(context, address, ("pinned",))


@call
def cudaDeviceReset(context: Context) -> None:
    context.synchronize()
    for allocation in list(context.allocations.live()):
        _release(context, allocation)
    context.streams.clear()
    context.events.clear()
    context.limits.clear()
    context.code.reset()
    context.managed_variables = list(context.code.managed(context.executable.symbols))


@call
def cudaHostGetDevicePointer(context: Context, to: int, address: int) -> None:
    if context.places.kind_of(address) not in ("pinned", "managed"):
        raise NotImplementedError(
            "kernels can use host memory from cudaHostAlloc or cudaMallocHost, but no other, "
            "even after cudaHostRegister"
        )
    context.give(to, "Q", address)


@call
def cudaMemGetInfo(context: Context, available_to: int, total_to: int) -> None:
    context.give(available_to, "Q", TOTAL_BYTES - context.allocations.used)
    context.give(total_to, "Q", TOTAL_BYTES)


@call
def cudaPointerGetAttributes(
    context: Context, address: int, type_to: int, device_to: int, on_device_to: int, on_host_to: int
) -> None:
    allocation = context.allocations.nearest(address)
    kind = "host" if allocation and allocation.freed else context.places.kind_of(address)
    context.give(type_to, "i", _MEMORY_TYPES[kind])
    context.give(device_to, "i", -2 if kind == "host" else 0)
    context.give(on_device_to, "q", address * (kind != "host"))
    context.give(on_host_to, "q", address * (kind != "device"))


@call
def cudaMemAdvise(context: Context, address: int, size: int) -> None:
    if context.places.find(address, size, f"{context.question.name} names").kind != "managed":
        raise Refusal("cudaErrorInvalidValue", "the pointer is not from cudaMallocManaged")


@call
def cudaMemPrefetchAsync(context: Context, address: int, size: int, stream: int) -> None:
    check_stream(context, stream)
    cudaMemAdvise(context, address, size)


def _allocate(context: Context, to: int, size: int, kind: Kind) -> None:
    if not to:
        raise Refusal("cudaErrorInvalidValue", "it needs the address of a pointer, as in &d_x")
    if not size:
        return context.give(to, "Q", 0)
    allocations, line = context.allocations, context.line()
    allocation = allocations.add(size % 2**64 or size, kind, _pointer_name(line), line)
    if allocation and kind != "device":
        where = allocation.address, allocation.mapped_size, allocations.file_offset(allocation)
        if not context.process.map(*where):
            allocations.free(allocation, "the system, which could not map it")
            allocation = None
    if allocation is None:
        available = TOTAL_BYTES - allocations.used
        reason = f"{size % 2**64:,} bytes are asked for, and {available:,} are free"
        raise Refusal("cudaErrorMemoryAllocation", reason)
    context.give(to, "Q", allocation.address)


def _pointer_name(line: Line | None) -> str:
    names = _POINTER.findall(line.text) if line else []
    return names[0] if len(names) == 1 else ""


def _free(context: Context, address: int, kinds: tuple[Kind, ...]) -> None:
    context.synchronize()
    if not address:
        return
    given, allocation = f"{context.question.name} is given", context.allocations.nearest(address)
    if allocation is None:
        if what := context.places.host_object(address):
            raise Slip("host-pointer", f"{given} a pointer to {what}")
        raise Slip("invalid-free", f"{given} {address % 2**64:#x}, which CUDA did not allocate")
    if allocation.freed:
        raise Slip(
            "use-after-free", f"{given} {allocation.title}, which was freed by {allocation.freed}"
        )
    if allocation.address != address:
        raise Slip("invalid-free", f"{given} {allocation.describe(address)}, and not its start")
    if allocation.kind not in kinds:
        right = "cudaFreeHost" if allocation.kind == "pinned" else "cudaFree"
        raise Slip(
            "invalid-free",
            f"{given} {allocation.title}, which is {allocation.kind} memory: use {right}",
        )
    _release(context, allocation)


def _release(context: Context, allocation: Allocation) -> None:
    if allocation.kind != "device":
        context.process.unmap(allocation.address, allocation.mapped_size)
    line = context.line()
    context.allocations.free(allocation, context.question.name + f" at {line}" * bool(line))
