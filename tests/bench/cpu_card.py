"""A `Card` whose tensors are on the CPU, so that the GPU's suites can run without one."""

import time

from halotile._bench.cuda.card import Card


class CpuCard(Card):
    def __init__(self):
        self.device, self.name = "cpu", "a CPU"
        self.l2_bytes, self.memory_bytes = 1 << 12, 1 << 30
        self.paused_until = 0

    def event(self):
        return _Event(self)

    def pause(self, seconds):
        self.paused_until = time.perf_counter() + seconds

    def synchronize(self):
        self.paused_until = 0


class _Event:
    def __init__(self, card):
        self.card = card

    def record(self):
        self.time = time.perf_counter()

    def query(self):
        return time.perf_counter() > self.card.paused_until

    def synchronize(self):
        self.card.synchronize()

    def elapsed_time(self, later):
        return 1e3 * (later.time - self.time)
