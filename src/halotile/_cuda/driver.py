"""NVIDIA's driver, through cuda.bindings: its errors, its contexts, and whether it is usable."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from halotile._cuda import nvrtc

_FIRST_RELEASES = {12: 525, 13: 580}  # of the driver, for each major version of CUDA
_RELAXED_CAPTURE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED


class Missing(RuntimeError):
    """The message says whether it is the extra, the driver or the device."""


def api() -> Any:
    from cuda.bindings import driver

    return driver


def call(name: str, *arguments: object) -> Any:
    """The result of a driver function that has succeeded."""
    status, *results = getattr(api(), name)(*arguments)
    if status:
        raise failure(name, status)
    return results[0] if results else None


def failure(name: str, status: Any) -> Exception:
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        return MemoryError(f"{_current_device()} is out of memory")
    return RuntimeError(f"{_current_device()} failed: {name} gave {status.name}")


def current_ordinal() -> int:
    """The GPU that this thread is using."""
    status, device = api().cuCtxGetDevice()
    return 0 if status else int(device)


@functools.cache
def context(ordinal: int) -> Any:
    """The primary one, which PyTorch, CuPy and JAX use too."""
    return call("cuDevicePrimaryCtxRetain", ordinal)


@contextlib.contextmanager
def using(ordinal: int) -> Iterator[None]:
    """PyTorch and CuPy take their current device from the thread's context, so it is put back."""
    before = call("cuCtxGetCurrent")
    call("cuCtxSetCurrent", context(ordinal))
    try:
        yield
    finally:
        call("cuCtxSetCurrent", before)


@contextlib.contextmanager
def beside_captures(ordinal: int) -> Iterator[None]:
    """For work that is no part of any graph, such as loading a kernel or freeing memory.

    While a graph is being captured, on any thread, such work would otherwise fail and ruin it.
    """
    with using(ordinal):
        mode = call(
            "cuThreadExchangeStreamCaptureMode", api().CUstreamCaptureMode(_RELAXED_CAPTURE)
        )
        try:
            yield
        finally:
            call("cuThreadExchangeStreamCaptureMode", mode)


def version() -> tuple[int, int]:
    """The newest CUDA that the driver knows. Raises Missing."""
    try:
        number = int(call("cuDriverGetVersion"))
    except ImportError as error:
        raise Missing(f"the cuda extra is missing: {nvrtc.INSTALL}") from error
    except (RuntimeError, OSError) as error:
        raise Missing("the NVIDIA driver is missing: install release 525 or later") from error
    return number // 1000, number % 1000 // 10


@functools.cache
def count() -> int:
    """How many GPUs there are, once the driver has started and is known to suit. Raises Missing."""
    major, minor = version()
    (status,) = api().cuInit(0)
    if status.name == "CUDA_ERROR_NO_DEVICE":
        raise Missing("the device is missing: the driver sees no GPU")
    if status:
        raise Missing(f"the NVIDIA driver does not start: {status.name}")
    try:
        needed, _ = nvrtc.version()
    except RuntimeError as error:
        raise Missing(str(error)) from error
    if major < needed:
        advice = ", or install the extra cuda12 in place of cuda" * (major == 12)
        raise Missing(
            f"the NVIDIA driver is for CUDA {major}.{minor}, and NVRTC for CUDA {needed}: "
            f"install release {_FIRST_RELEASES.get(needed, 580)} or later of the driver{advice}"
        )
    return int(call("cuDeviceGetCount"))


def _current_device() -> str:
    return f"cuda:{current_ordinal()}"
