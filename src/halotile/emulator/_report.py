"""What a launch did, in total and for each line of source."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

from halotile.emulator._faults import KernelFault, Line


@dataclass(kw_only=True)
class Counters:
    instructions: int = 0  # issued, per warp
    global_load_requests: int = 0  # per warp
    global_load_sectors: int = 0  # of 32 bytes; distinct within each request
    global_load_bytes: int = 0  # distinct within each request
    global_store_requests: int = 0
    global_store_sectors: int = 0
    global_store_bytes: int = 0
    shared_requests: int = 0
    shared_bank_conflicts: int = 0  # extra passes
    atomic_requests: int = 0  # counted as neither loads nor stores

    def add(self, other: "Counters") -> None:
        for name in COUNTERS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


COUNTERS = tuple(each.name for each in dataclasses.fields(Counters))


@dataclass(kw_only=True)
class Report(Counters):
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int  # per block, static and dynamic
    registers: int | None  # per thread; PTX alone does not tell
    spill_bytes: int | None
    lines: Mapping[Line, Counters] = field(repr=False)
    opcodes: Mapping[str, int] = field(repr=False)  # with their modifiers; issued, per warp
    # Hazards that leave the result as a GPU gives it today.
    warnings: list[KernelFault] = field(default_factory=list, repr=False, compare=False)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"warnings": [], **state})  # an older release's pickles have none

    def count(self, opcode: str) -> int:
        """The instructions issued whose opcode starts with these parts, such as "mma.sync"."""
        return sum(n for name, n in self.opcodes.items() if f"{name}.".startswith(f"{opcode}."))


_recordings: ContextVar[tuple[list[Report], ...]] = ContextVar("recordings", default=())


@contextlib.contextmanager
def record() -> Iterator[list[Report]]:
    """Collect the report of every launch that this thread makes inside the `with` block."""
    reports: list[Report] = []
    token = _recordings.set((*_recordings.get(), reports))
    try:
        yield reports
    finally:
        _recordings.reset(token)


def publish(report: Report) -> None:
    for reports in _recordings.get():
        reports.append(report)
