"""What the operating system says about this computer. Every question has a fallback."""

import contextlib
import ctypes
import functools
import math
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

_USUAL_CACHES = (32 << 10, 512 << 10, 8 << 20)


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs that affinity and the cgroup quota allow."""
    affinity = getattr(os, "sched_getaffinity", None)
    count = len(affinity(0)) if affinity else os.cpu_count() or 1
    for group in _cgroups("cpu", root):
        words = _text(group / "cpu.max").split() or [
            _text(group / "cpu.cfs_quota_us"),
            _text(group / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            count = min(count, math.ceil(int(words[0]) / int(words[1])))
    return count


@functools.cache
def memory_bytes() -> int:
    """The most memory that this process could have, swap included."""
    total = sys.maxsize
    with contextlib.suppress(AttributeError, ValueError, OSError):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _cgroups("memory", Path("/")):
        limit = _text(group / "memory.max") or _text(group / "memory.limit_in_bytes")
        if limit.isdecimal():
            total = min(total, int(limit))
    swap = _field("/proc/meminfo", "SwapTotal").removesuffix(" kB")
    return total + (int(swap) << 10 if swap.isdigit() else 0)


def cache_bytes() -> tuple[int, int, int]:
    """The sizes of the first-, second- and third-level data caches."""
    sizes = {}
    for number in range(8):
        index = Path(f"/sys/devices/system/cpu/cpu0/cache/index{number}")
        size = _text(index / "size").removesuffix("K")
        if _text(index / "type") != "Instruction" and size.isdigit():
            sizes[_text(index / "level")] = int(size) << 10
    if platform.system() == "Darwin":
        names = {"1": "hw.l1dcachesize", "2": "hw.l2cachesize", "3": "hw.l3cachesize"}
        sizes = {level: _sysctl(name) for level, name in names.items()}
    l1, l2, l3 = (sizes.get(str(n + 1)) or usual for n, usual in enumerate(_USUAL_CACHES))
    return l1, l2, max(l2, l3)


def cpu_model() -> str:
    return _field("/proc/cpuinfo", "model name") or platform.processor() or platform.machine()


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroup folders and their ancestors, any of which may set a limit."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if name and (not controllers or controller in controllers.split(",")):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(name.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _field(path: str, name: str) -> str:
    lines = (line.partition(":") for line in _text(Path(path)).splitlines())
    return next((value.strip() for key, _, value in lines if key.strip() == name), "")


def _sysctl(name: str) -> int:
    value, size = ctypes.c_int64(), ctypes.c_size_t(8)
    ctypes.CDLL(None).sysctlbyname(
        name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return value.value
