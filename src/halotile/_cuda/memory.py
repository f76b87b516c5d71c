"""Device memory that comes from the driver, for calls and weights that no library allocates for."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from halotile._core.arrays import address
from halotile._cuda import driver
from halotile._cuda.program import Kept

_NON_BLOCKING = 1  # a stream that does not wait for the default one
_uploading = threading.Lock()


class _Allocation:
    """Frees its memory when it is garbage collected."""

    def __init__(self, ordinal: int, size: int) -> None:
        self.address = int(driver.call("cuMemAlloc", size))
        weakref.finalize(self, _free, self.address, ordinal, os.getpid()).atexit = False


def address_of(kept: Kept, ordinal: int, release_cache: Callable[[], None]) -> int:
    """The bytes are there when this returns, for any stream to read."""
    with _uploading:
        if ordinal not in kept.allocations:
            data = kept.data
            with driver.beside_captures(ordinal):
                try:
                    allocation = _Allocation(ordinal, len(data))
                except MemoryError:
                    release_cache()
                    allocation = _Allocation(ordinal, len(data))
                stream = _upload_stream(ordinal)
                driver.call(
                    "cuMemcpyHtoDAsync", allocation.address, address(data), len(data), stream
                )
                driver.call("cuStreamSynchronize", stream)
            kept.allocations[ordinal] = allocation
        return int(kept.allocations[ordinal].address)


@contextlib.contextmanager
def scratch(size: int, stream: int) -> Iterator[int]:
    """The address of memory for the work that the block puts in `stream`."""
    if not size:
        yield 0
        return
    pointer = driver.call("cuMemAllocAsync", size, stream)
    try:
        yield int(pointer)
    finally:
        driver.call("cuMemFreeAsync", pointer, stream)


@functools.cache
def _upload_stream(ordinal: int) -> Any:
    """The caller's may be busy for long, or be capturing a graph."""
    return driver.call("cuStreamCreate", _NON_BLOCKING)


def _free(pointer: int, ordinal: int, process: int) -> None:
    if process != os.getpid():  # CUDA does not survive a fork
        return
    # A context that has failed has no memory left to free, and has told its callers why.
    with contextlib.suppress(RuntimeError), driver.beside_captures(ordinal):
        driver.call("cuMemFree", pointer)  # which waits for the kernels that may still read it
