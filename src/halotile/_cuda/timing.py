"""The time that a call's kernels take on a real GPU, without the host's share."""

import ctypes
import time
from collections.abc import Callable
from contextvars import ContextVar

from halotile._cuda import driver, launch, modules
from halotile._cuda.gpu import Gpu

DELAY = launch.kernel(__file__, "delay")
_CYCLES_PER_SECOND = 2e9  # about the fastest clock
_TIMED_SECONDS = 1e-3  # a call is repeated for this long
_MOST_REPEATS = 32

# While it holds a list, each replay times itself and adds its seconds.
timings: ContextVar[list[float] | None] = ContextVar("timings", default=None)


def kernel_seconds(call: Callable[[], object]) -> float:
    """Transfers do not count. `call` must not write to its inputs, since its work is repeated."""
    token = timings.set(found := list[float]())
    try:
        call()
    finally:
        timings.reset(token)
    return sum(found)


def measure(gpu: Gpu, stream: int, enqueue: Callable[[], None]) -> float:
    """Repeats all of a call's launches, since one alone may depend on those before it."""
    start = time.perf_counter()
    enqueue()
    lead = 2 * (time.perf_counter() - start) + 2e-5  # ample for the host to queue one call
    once = _behind_delay(gpu, stream, enqueue, 1, lead)
    repeats = min(round(_TIMED_SECONDS / max(once, 1e-9)), _MOST_REPEATS)
    return _behind_delay(gpu, stream, enqueue, repeats, lead) if repeats > 1 else once


def _behind_delay(
    gpu: Gpu, stream: int, enqueue: Callable[[], None], repeats: int, lead: float
) -> float:
    before, after = (driver.call("cuEventCreate", 0) for _ in range(2))
    try:
        cycles = ctypes.c_int64(round((repeats + 1) * lead * _CYCLES_PER_SECOND))
        arguments = ctypes.c_void_p(ctypes.addressof(cycles))
        config = modules.config(launch.Launch(DELAY, (1, 1, 1), (1, 1, 1)))
        config.hStream = stream
        function = modules.function(DELAY, gpu)
        driver.call("cuLaunchKernelEx", config, function, ctypes.addressof(arguments), 0)
        driver.call("cuEventRecord", before, stream)
        for _ in range(repeats):
            enqueue()
        driver.call("cuEventRecord", after, stream)
        driver.call("cuEventSynchronize", after)
        return float(driver.call("cuEventElapsedTime", before, after)) / 1e3 / repeats
    finally:
        driver.call("cuEventDestroy", before)
        driver.call("cuEventDestroy", after)
