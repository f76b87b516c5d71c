"""How many threads a call may use."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

from halotile._core import arguments, system

MAX_THREADS = 1024

_count = 0  # 0 until it is first needed or set
_override: ContextVar[int] = ContextVar("halotile_threads", default=0)


def get_num_threads() -> int:
    """The number of threads that a call may use, the calling one included."""
    global _count
    if not _count:
        _count = _default()
    return _override.get() or _count


def set_num_threads(n: int) -> None:
    """Let later calls use up to `n` threads. Their results do not depend on it."""
    global _count
    _count = arguments.integer(n, "the number of threads", 1, MAX_THREADS)


@contextlib.contextmanager
def using_threads(n: int) -> Iterator[None]:
    """Set the number for the calling thread alone, as a task of someone else's pool must."""
    token = _override.set(n)
    try:
        yield
    finally:
        _override.reset(token)


def _default() -> int:
    if ours := os.environ.get("HALOTILE_NUM_THREADS", "").strip():
        if not ours.isdecimal():
            raise ValueError(f"HALOTILE_NUM_THREADS must be a positive integer, not {ours!r}")
        return arguments.integer(int(ours), "HALOTILE_NUM_THREADS", 1, MAX_THREADS)
    # OpenMP's variable may list one count per level of nesting, and is not ours to refuse.
    openmp = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    count = int(openmp) if openmp.isdecimal() else 0
    return min(count or system.usable_cpus(), MAX_THREADS)
