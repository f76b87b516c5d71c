"""The description of a CPU from which plans are made."""

import functools
import os
import platform
from typing import NamedTuple

from halotile._core import arguments, system
from halotile._core.elements import Element
from halotile._core.threads import get_num_threads

CLOCK = 3e9  # Hz. Cost models count cycles; only ratios and orders of magnitude are relied on.


class Target(NamedTuple):
    """A vector unit, as far as tiling is concerned."""

    name: str
    vector_bytes: int
    registers: int
    fma: bool  # without one, each product takes a register of its own

    def lanes(self, element: Element) -> int:
        return self.vector_bytes // element.size


TARGETS = {
    "sse2": Target("sse2", 16, 16, fma=False),
    "avx2": Target("avx2", 32, 16, fma=True),
    "avx512": Target("avx512", 64, 32, fma=True),
    "neon": Target("neon", 16, 32, fma=True),
}


class Isa(NamedTuple):
    """The instructions that generated code may use, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


class Cpu(NamedTuple):
    """All that a plan may know of the machine."""

    target: Target
    l1: int  # bytes
    l2: int
    l3: int
    threads: int  # may shape how work is shared out, and never the order of a sum

    @property
    def kind(self) -> str:
        """Which algorithms run here."""
        return "cpu"

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def is_emulated(self) -> bool:
        return False


def this_cpu() -> Cpu:
    return _cpu_with(get_num_threads())


@functools.cache
def _cpu_with(threads: int) -> Cpu:
    return Cpu(_target(), *system.cache_bytes(), threads)


@functools.cache
def host_isa() -> Isa:
    import llvmlite.binding as llvm

    try:
        features = ",".join(sorted(llvm.get_host_cpu_features().flatten().split(",")))
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
        features = ""
    return Isa(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def _target() -> Target:
    if asked := os.environ.get("HALOTILE_TARGET", "").strip().lower():
        return TARGETS[arguments.one_of(asked, "HALOTILE_TARGET", list(TARGETS))]
    isa = host_isa()
    if platform.machine().lower() in ("aarch64", "arm64"):
        return TARGETS["neon"]
    if isa.has("avx512f") and isa.has("avx512bw") and isa.has("avx512vl"):
        return TARGETS["avx512"]
    return TARGETS["avx2" if isa.has("avx2") and isa.has("fma") else "sse2"]
