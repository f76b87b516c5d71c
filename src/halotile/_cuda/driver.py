"""A real GPU, through cuda.core."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from halotile._core.arrays import address
from halotile._core.elements import Array
from halotile._core.resident import DeviceArray
from halotile._cuda import nvrtc
from halotile._cuda.gpu import USUAL_SHARED, Gpu
from halotile._cuda.launch import Kernel, Launch, compiled

_OLDEST_DRIVER = 13000  # CUDA 13.0
_OLDEST_CAPABILITY = 75
_LEGACY_STREAM = 1  # the handle of the default stream. Libraries also call it 0.
_TIMED_SECONDS = 2e-3  # a launch is repeated for this long, to dwarf the host's share
_MOST_REPEATS = 100

_kernels: dict[tuple[Kernel, str, bool], Any] = {}  # never unloaded, as a launch may be queued
_timings: ContextVar[list[float] | None] = ContextVar("timings", default=None)


class Missing(RuntimeError):
    """The message says whether it is the extra, the driver or the device."""


def find(ordinal: int | None) -> Gpu:
    """That GPU, or with None the one that this thread is using. Raises Missing."""
    count = _count()
    if ordinal is None:
        status, current = _bindings().cuCtxGetDevice()
        ordinal = 0 if status else int(current)
    if ordinal >= count:
        raise Missing(f"the device is missing: the driver sees {count} GPU{'s' * (count != 1)}")
    return _describe(ordinal)


def kernel_seconds(call: Callable[[], object]) -> float:
    """The time that the kernels of `call` take on a GPU, by CUDA events. Copies do not count."""
    token = _timings.set(timings := list[float]())
    try:
        call()
    finally:
        _timings.reset(token)
    return sum(timings)


class Queue:
    """One call's work, in the order of one stream."""

    def __init__(self, gpu: Gpu, device: Any, stream: Any) -> None:
        self._gpu, self._device, self._stream = gpu, device, stream
        self._scratch: list[Any] = []
        self._sources: list[Array] = []  # host memory that a copy may still be reading

    def allocate(self, size: int) -> DeviceArray:
        self._scratch.append(buffer := self._device.allocate(size, stream=self._stream))
        return _as_array(buffer, buffer)

    def upload(self, data: Array, keep: bool = False) -> DeviceArray:
        memory = _kept(self._device, data.nbytes) if keep else self.allocate(data.nbytes)
        self._sources.append(data)
        _call("cuMemcpyHtoDAsync", memory.pointer, address(data), data.nbytes, self._stream.handle)
        if keep:  # another thread may use it at once, on another stream
            self._stream.sync()
        return memory

    def download(self, memory: DeviceArray, data: Array) -> None:
        _call("cuMemcpyDtoHAsync", address(data), memory.pointer, data.nbytes, self._stream.handle)
        self._stream.sync()

    def clear(self, memory: DeviceArray) -> None:
        memory.owner.fill(0, stream=self._stream)

    def launch(self, launch: Launch, args: Sequence[Any]) -> None:
        core = _core()
        config = core.LaunchConfig(launch.grid, block=launch.block, shmem_size=launch.shared_bytes)
        kernel = _load(launch.kernel, self._gpu, launch.shared_bytes > USUAL_SHARED)
        # cuda.core passes a Python int as a pointer, so every number is a NumPy scalar already.
        values = [a.pointer if isinstance(a, DeviceArray) else 0 if a is None else a for a in args]
        start = functools.partial(core.launch, self._stream, config, kernel, *values)
        start()
        if (timings := _timings.get()) is not None:
            once = max(self._seconds(start, 1), _TIMED_SECONDS / _MOST_REPEATS)
            timings.append(self._seconds(start, max(1, round(_TIMED_SECONDS / once))))

    def close(self) -> None:
        for buffer in self._scratch:
            buffer.close(self._stream)
        if self._sources:
            self._stream.sync()

    def _seconds(self, start: Callable[[], None], repeats: int) -> float:
        """A launch never writes what it reads, so to repeat one changes nothing."""
        timed = _core().EventOptions(timing_enabled=True)
        before = self._stream.record(options=timed)
        for _ in range(repeats):
            start()
        after = self._stream.record(options=timed)
        after.sync()
        return float(after - before) / 1e3 / repeats


@contextlib.contextmanager
def queue(gpu: Gpu, streams: Sequence[int]) -> Iterator[Queue]:
    """Work goes to the first of `streams`, and takes its place in the order of the others."""
    core = _core()
    handles = dict.fromkeys(handle or _LEGACY_STREAM for handle in streams or [0])
    try:
        with _current(gpu.ordinal) as device:
            stream, *others = map(core.Stream.from_handle, handles)
            for other in others:
                stream.wait(other)
            with contextlib.closing(Queue(gpu, device, stream)) as opened:
                yield opened
            for other in others:
                other.wait(stream)
    except core.CUDAOutOfMemoryError as error:
        raise MemoryError(f"{gpu.device} ({gpu.name}) is out of memory") from error
    except core.CUDAError as error:
        raise RuntimeError(f"{gpu.device} ({gpu.name}) failed: {error}") from error


@contextlib.contextmanager
def _current(ordinal: int) -> Iterator[Any]:
    """PyTorch and CuPy take their current device from the thread's context, so it is put back."""
    before = _call("cuCtxGetCurrent")
    device = _core().Device(ordinal)
    device.set_current()
    try:
        yield device
    finally:
        _call("cuCtxSetCurrent", before)


def _load(kernel: Kernel, gpu: Gpu, large: bool) -> Any:
    if (key := (kernel, gpu.device, large)) in _kernels:
        return _kernels[key]
    loaded = _core().ObjectCode.from_cubin(compiled(kernel, gpu.arch).cubin).get_kernel(kernel.name)
    if large:
        most = _bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call("cuKernelSetAttribute", most, gpu.shared_limit, loaded.handle, gpu.ordinal)
    return _kernels.setdefault(key, loaded)


class _Kept:
    """Its end frees a buffer that has outlived its call."""


def _kept(device: Any, size: int) -> DeviceArray:
    stream = _core().LEGACY_DEFAULT_STREAM  # a caller's stream may be gone before the buffer is
    buffer, owner = device.allocate(size, stream=stream), _Kept()
    stream.sync()
    weakref.finalize(owner, _free, buffer, device.device_id, os.getpid())
    return _as_array(owner, buffer)


def _free(buffer: Any, ordinal: int, process: int) -> None:
    if process != os.getpid():  # CUDA does not survive a fork
        return
    # A context that has failed has no memory left to free, and has told its callers why.
    with contextlib.suppress(RuntimeError, _core().CUDAError), _current(ordinal) as device:
        device.sync()  # any stream may still be reading it
        buffer.close()


def _as_array(owner: Any, buffer: Any) -> DeviceArray:
    return DeviceArray(owner, int(buffer.handle), (buffer.size,), (1,), np.dtype(np.uint8))


@functools.cache
def _count() -> int:
    try:
        nvrtc.version()
        driver = _bindings()
    except (ImportError, RuntimeError) as error:
        raise _no_extra() from error
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise Missing("the NVIDIA driver is missing: install release 580 or later") from error
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise Missing("the device is missing: the driver sees no GPU")
    if status:
        raise Missing(f"the NVIDIA driver does not start: {status.name}")
    if (version := _call("cuDriverGetVersion")) < _OLDEST_DRIVER:
        raise Missing(
            f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, "
            "and CUDA 13 is needed: install release 580 or later"
        )
    return int(_call("cuDeviceGetCount"))


@functools.cache
def _describe(ordinal: int) -> Gpu:
    device = _core().Device(ordinal)
    capability, facts = int(device.arch), device.properties
    if capability < _OLDEST_CAPABILITY:
        raise Missing(
            f"the device, {device.name}, is sm_{capability}, "
            f"and CUDA 13 needs sm_{_OLDEST_CAPABILITY} or later"
        )
    limits = facts.multiprocessor_count, facts.max_shared_memory_per_block_optin
    return Gpu(f"cuda:{ordinal}", device.name, capability, *limits)


def _call(name: str, *arguments: object) -> Any:
    """One of the few driver functions that cuda.core does not offer."""
    status, *results = getattr(_bindings(), name)(*arguments)
    if status:
        raise RuntimeError(f"the CUDA driver's {name} failed with {status.name}")
    return results[0] if results else None


def _bindings() -> Any:
    from cuda.bindings import driver

    return driver


def _core() -> Any:
    try:
        import cuda.core
    except ImportError as error:
        raise _no_extra() from error
    return cuda.core


def _no_extra() -> Missing:
    return Missing("the cuda extra is missing: pip install 'halotile[cuda]'")
