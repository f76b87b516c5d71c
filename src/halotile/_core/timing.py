"""How a call is timed, for benchmarks and tuning alike."""

import statistics
import time
from collections.abc import Callable
from typing import Any

_SHORTEST_SAMPLE = 2e-4  # seconds; quicker calls are timed in batches
_NO_WARM_UP = 3  # seconds; in a slower call, cold caches and fresh pages do not show


def seconds_per_call(call: Callable[[], Any], budget: float) -> float:
    """The median over about `budget` seconds of calls, after a quarter as long to warm up."""
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < budget / 4:
        call()
        calls += 1
    estimate = (time.perf_counter() - start) / calls
    if estimate > _NO_WARM_UP:
        return estimate
    batch = range(max(1, int(_SHORTEST_SAMPLE / estimate)))
    samples: list[float] = []
    end = time.perf_counter() + budget
    while len(samples) < (1 if estimate > budget else 3) or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in batch:
            call()
        samples.append((time.perf_counter() - start) / len(batch))
    return statistics.median(samples)


def wait_until_idle(most_seconds: float = 1.0) -> None:
    """Return once this process's threads have stopped spinning, so that they slow nothing else."""
    end, nap = time.perf_counter() + most_seconds, 0.006  # longer than a scheduler tick
    while time.perf_counter() < end:
        used = time.process_time()
        time.sleep(nap)
        if time.process_time() - used < nap / 10:
            return
