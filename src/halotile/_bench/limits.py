"""What this machine can do at best: float32 multiply-adds, and reading from memory."""

from typing import NamedTuple

from halotile._core import arrays, timing
from halotile._core.elements import float32
from halotile._core.machine import this_cpu
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Kernel
from halotile._cpu.pool import Job

_LEAST_BYTES = 512 << 20
_TASK_BYTES = 4 << 20
_STEPS = 20_000
_CHAINS = 12  # independent sums: more than latency × ports on any core, and they fit 16 registers


class Limits(NamedTuple):
    flops: float  # per second, on all threads
    bytes: float


class _Reading(NamedTuple):
    streams: int  # places that a thread reads from at once
    prefetch: int  # elements ahead, or 0


class _Nothing(NamedTuple):
    pass


def measure() -> Limits:
    return Limits(fma_peak(0.2), read_bandwidth())


def fma_peak(budget: float) -> float:
    cpu = this_cpu()
    lanes, tasks = cpu.target.lanes(float32), 64 * cpu.threads
    sums = arrays.empty((tasks, _CHAINS, lanes), float32)
    sums[...] = 0.5
    job = Job(compiled(_multiply_add, None, cpu.target), _Nothing(), tasks=tasks, seconds=1e-2)
    seconds = timing.seconds_per_call(lambda: job(sums), budget)
    return 2 * sums.size * _STEPS / seconds


def read_bandwidth() -> float:
    """The best of several ways to read, since no one way is the best on every machine."""
    cpu = this_cpu()
    tasks = max(_LEAST_BYTES, 8 * cpu.l3) // _TASK_BYTES
    data = arrays.empty((tasks, _TASK_BYTES // 4), float32)
    data[...] = 1
    sums = arrays.empty((tasks,), float32)

    def seconds(reading: _Reading) -> float:
        job = Job(compiled(_read, reading, cpu.target), _Nothing(), tasks=tasks, seconds=0.05)
        return timing.seconds_per_call(lambda: job(data, sums), 0.04)

    return data.nbytes / min(seconds(_Reading(n, far)) for n in (1, 2, 4, 8) for far in (0, 256))


def _multiply_add(k: Kernel, _: None) -> None:
    lanes = k.target.lanes(float32)
    own = k.arrays(float32)[0] + k.task * (_CHAINS * lanes)
    sums = [k.variable(own.load(n * lanes, lanes)) for n in range(_CHAINS)]
    half = k.constant(0.5, float32, lanes)
    with k.loop(_STEPS):
        for total in sums:
            total.set(total.fma(half, half))
    for n, total in enumerate(sums):
        own.store(n * lanes, total)


def _read(k: Kernel, reading: _Reading) -> None:
    data, out = k.arrays(float32, float32)
    lanes, line = k.target.lanes(float32), arrays.CACHE_LINE // 4
    length = _TASK_BYTES // 4 // reading.streams
    sums = k.accumulators(reading.streams, float32, lanes)
    with k.loop(0, length, line) as at:
        for n, total in enumerate(sums):
            here = data + ((k.task * reading.streams + n) * length + at)
            if reading.prefetch:
                here.prefetch(reading.prefetch)
            first, *others = (here.load(i, lanes) for i in range(0, line, lanes))
            total.add(sum(others, first))
    out[k.task] = sum(sums[1:], sums[0].get()).sum()
