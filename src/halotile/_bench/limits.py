"""What this machine can do at best: float32 multiply-adds, and reading from memory."""

import statistics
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


class Gauges:
    """Measures the limits as often as it is asked, since those of a shared machine drift."""

    def __init__(self) -> None:
        cpu = this_cpu()
        lanes, tasks = cpu.target.lanes(float32), 64 * cpu.threads
        self._sums = arrays.empty((tasks, _CHAINS, lanes), float32)
        self._sums[...] = 0.5
        kernel = compiled(_multiply_add, None, cpu.target)
        self._multiplying = Job(kernel, _Nothing(), tasks=tasks, seconds=1e-2)

        tasks = max(_LEAST_BYTES, 8 * cpu.l3) // _TASK_BYTES
        self._data = arrays.empty((tasks, _TASK_BYTES // 4), float32)
        self._data[...] = 1
        self._totals = arrays.empty((tasks,), float32)
        # No one way to read is the best on every machine.
        ways = [_Reading(streams, far) for streams in (1, 2, 4, 8) for far in (0, 256)]
        kernels = [compiled(_read, way, cpu.target) for way in ways]
        jobs = [Job(kernel, _Nothing(), tasks=tasks, seconds=0.05) for kernel in kernels]
        rounds = [[self._read_with(job) for job in jobs] for _ in range(3)]
        rates = [statistics.median(samples) for samples in zip(*rounds, strict=True)]
        self._reading = jobs[rates.index(max(rates))]

    def measure(self, bound: str) -> float:
        """One sample of the field of `Limits` with that name."""
        if bound == "bytes":
            return self._read_with(self._reading)
        seconds = timing.seconds_per_call(lambda: self._multiplying(self._sums), 0.02)
        return 2 * self._sums.size * _STEPS / seconds

    def limits(self) -> Limits:
        samples = ([self.measure(bound) for _ in range(7)] for bound in Limits._fields)
        return Limits(*map(statistics.median, samples))

    def _read_with(self, job: Job) -> float:
        seconds = timing.seconds_per_call(lambda: job(self._data, self._totals), 0.005)
        return self._data.nbytes / seconds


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
