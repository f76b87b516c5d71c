"""The one device that a program sees, and the texts of errors."""

import ctypes
from typing import Any

from halotile._cuda.gpu import USUAL_SHARED, WARP, Gpu
from halotile.emulator import _limits
from halotile.emulator._host.allocations import TOTAL_BYTES
from halotile.emulator._host.calls.registry import call
from halotile.emulator._host.context import Context
from halotile.emulator._host.findings import Refusal

_UNKNOWN_ERROR = b"unrecognized error code"
_HEAP_LIMIT = 2  # cudaLimitMallocHeapSize
_LIMITS = {0: 1024, 1: 1 << 20, _HEAP_LIMIT: 8 << 20}  # after the stack's and printf's
# The threads and the blocks that a multiprocessor holds at once.
_RESIDENTS = {
    75: (1024, 16),
    80: (2048, 32),
    89: (1536, 24),
    90: (2048, 32),
    100: (2048, 32),
    103: (2048, 32),
    120: (1536, 24),
}
_USUAL_RESIDENTS = (1536, 16)
_BUS_BITS = 5120


def cuda() -> Any:
    """NVIDIA's own enums, structs and error texts. None of them needs a driver."""
    from cuda.bindings import runtime

    return runtime


def residents(gpu: Gpu) -> tuple[int, int]:
    return _RESIDENTS.get(gpu.capability, _USUAL_RESIDENTS)


def _properties(gpu: Gpu) -> list[tuple[str, str, int]]:
    """Each one's field in cudaDeviceProp, its name after cudaDevAttr, and its value."""
    threads, blocks = residents(gpu)
    return [
        ("major", "ComputeCapabilityMajor", gpu.capability // 10),
        ("minor", "ComputeCapabilityMinor", gpu.capability % 10),
        ("multiProcessorCount", "MultiProcessorCount", gpu.processors),
        ("warpSize", "WarpSize", WARP),
        ("maxThreadsPerBlock", "MaxThreadsPerBlock", _limits.MAX_BLOCK_THREADS),
        ("maxThreadsPerMultiProcessor", "MaxThreadsPerMultiProcessor", threads),
        ("maxBlocksPerMultiProcessor", "MaxBlocksPerMultiprocessor", blocks),
        *(("", f"MaxBlockDim{x}", n) for x, n in zip("XYZ", _limits.MAX_BLOCK, strict=True)),
        *(("", f"MaxGridDim{x}", n) for x, n in zip("XYZ", _limits.MAX_GRID, strict=True)),
        ("sharedMemPerBlock", "MaxSharedMemoryPerBlock", USUAL_SHARED),
        ("sharedMemPerBlockOptin", "MaxSharedMemoryPerBlockOptin", gpu.shared_limit),
        ("sharedMemPerMultiprocessor", "MaxSharedMemoryPerMultiprocessor", gpu.processor_shared),
        (
            "reservedSharedMemPerBlock",
            "ReservedSharedMemoryPerBlock",
            gpu.processor_shared - gpu.shared_limit,
        ),
        ("regsPerBlock", "MaxRegistersPerBlock", _limits.BLOCK_REGISTERS),
        ("regsPerMultiprocessor", "MaxRegistersPerMultiprocessor", _limits.BLOCK_REGISTERS),
        ("totalConstMem", "TotalConstantMemory", _limits.MAX_CONSTANT),
        ("l2CacheSize", "L2CacheSize", gpu.l2_bytes),
        ("memPitch", "MaxPitch", 2**31 - 1),
        ("textureAlignment", "TextureAlignment", 512),
        ("texturePitchAlignment", "TexturePitchAlignment", 32),
        ("memoryBusWidth", "GlobalMemoryBusWidth", _BUS_BITS),
        ("", "MemoryClockRate", round(gpu.bandwidth / (2 * _BUS_BITS / 8) / 1000)),  # kHz
        ("", "ClockRate", 1_410_000),
        ("asyncEngineCount", "AsyncEngineCount", 3),
        ("", "GpuOverlap", 1),
        ("concurrentKernels", "ConcurrentKernels", 1),
        ("canMapHostMemory", "CanMapHostMemory", 1),
        ("unifiedAddressing", "UnifiedAddressing", 1),
        ("managedMemory", "ManagedMemory", 1),
        ("concurrentManagedAccess", "ConcurrentManagedAccess", 1),
        ("cooperativeLaunch", "CooperativeLaunch", 1),
        ("clusterLaunch", "ClusterLaunch", int(gpu.capability >= 90)),
        ("memoryPoolsSupported", "MemoryPoolsSupported", 1),
        ("streamPrioritiesSupported", "StreamPrioritiesSupported", 1),
        ("globalL1CacheSupported", "GlobalL1CacheSupported", 1),
        ("localL1CacheSupported", "LocalL1CacheSupported", 1),
    ]


@call
def cudaGetDeviceCount(context: Context, to: int) -> None:
    context.give(to, "i", 1)


@call
def cudaGetDevice(context: Context, to: int) -> None:
    context.give(to, "i", 0)


@call
def cudaSetDevice(context: Context, device: int) -> None:
    if device:
        raise Refusal(
            "cudaErrorInvalidDevice", f"there is no device {device}: the emulator is device 0"
        )


@call
def cudaDeviceEnablePeerAccess(context: Context, peer: int) -> None:
    raise Refusal("cudaErrorInvalidDevice", "the emulator is one device, and has no peer")


@call
def cudaDeviceCanAccessPeer(context: Context, to: int, device: int, peer: int) -> None:
    cudaSetDevice(context, device or peer)
    context.give(to, "i", 0)


@call
def cudaGetDeviceProperties(context: Context, to: int, device: int, size: int) -> None:
    cudaSetDevice(context, device)
    properties = cuda().cudaDeviceProp()
    properties.name = f"halotile emulator ({context.gpu.arch})".encode().ljust(256, b"\0")
    properties.totalGlobalMem = TOTAL_BYTES
    properties.maxThreadsDim, properties.maxGridSize = [*_limits.MAX_BLOCK], [*_limits.MAX_GRID]
    for name, _, value in _properties(context.gpu):
        if name:
            setattr(properties, name, value)
    context.write(to, ctypes.string_at(properties.getPtr(), size))


@call
def cudaDeviceGetAttribute(context: Context, to: int, which: int, device: int) -> None:
    cudaSetDevice(context, device)
    names = cuda().cudaDeviceAttr
    values = {
        int(getattr(names, f"cudaDevAttr{name}")): value
        for _, name, value in _properties(context.gpu)
    }
    if which not in names.__members__.values():
        raise Refusal("cudaErrorInvalidValue", f"{which} is not a cudaDeviceAttr")
    context.give(to, "i", values.get(which, 0))


@call
def cudaDeviceGetLimit(context: Context, to: int, which: int) -> None:
    context.give(to, "q", context.limits.get(which, _LIMITS.get(which, 0)))


@call
def cudaDeviceSetLimit(context: Context, which: int, value: int) -> None:
    context.limits[which] = value
    if which == _HEAP_LIMIT:
        context.code.heap.size = value


@call
def cudaGetErrorName(context: Context, error: int, to: int) -> None:
    context.write(to, _text(cuda().cudaGetErrorName, error))


@call
def cudaGetErrorString(context: Context, error: int, to: int) -> None:
    context.write(to, _text(cuda().cudaGetErrorString, error))


def _text(lookup: Any, error: int) -> bytes:
    errors = cuda().cudaError_t
    text: bytes = (
        lookup(errors(error))[1] if error in errors.__members__.values() else _UNKNOWN_ERROR
    )
    return text[:255]  # the runtime has room for this and a NUL
