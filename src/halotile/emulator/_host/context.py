"""All that a running program's calls share: its memory, its kernels and its findings so far."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from halotile._core.elements import Array
from halotile._cuda.gpu import Gpu
from halotile.emulator._faults import Line
from halotile.emulator._host.allocations import Allocations
from halotile.emulator._host.device_code import DeviceCode
from halotile.emulator._host.executable import Executable
from halotile.emulator._host.findings import Finding, Slip
from halotile.emulator._host.places import NULL_PAGES, Place, Places, as_bytes
from halotile.emulator._host.process import Process, Question
from halotile.emulator._host.unawaited import Unawaited
from halotile.emulator._report import Report


@dataclass
class Event:
    is_timed: bool
    seconds: float | None = None  # when it was recorded


class Context:
    def __init__(
        self,
        process: Process,
        executable: Executable,
        allocations: Allocations,
        code: DeviceCode,
        gpu: Gpu,
        max_steps: int | None,
        on_launch: Callable[[Report], None],
    ) -> None:
        self.process, self.executable, self.allocations = process, executable, allocations
        self.code, self.gpu, self.max_steps, self.on_launch = code, gpu, max_steps, on_launch
        self.places = Places(process, executable, allocations, code)
        self.unawaited = Unawaited(process, allocations)
        self.managed_variables = list(code.managed(executable.symbols))
        self.question = Question("", (), ())  # the one being answered
        self.streams: set[int] = set()
        self.events: dict[int, Event] = {}
        self.handles = 0  # how many streams and events there have been
        self.limits: dict[int, int] = {}
        self.printed: list[str] = []  # by kernels, and not yet shown
        self.printed_by: Line | None = None  # the launch that printed the last of it
        self.warnings: dict[tuple[object, ...], Finding] = {}  # one of a kind for each line
        self.asked_for_times = False

    def lines(self) -> list[Line]:
        """The program's lines that led to the call being answered, from the innermost."""
        return self.executable.lines(self.question.frames)

    def line(self) -> Line | None:
        return next(iter(self.lines()), None)

    def skip_stand_in(self) -> None:
        """Drop the frames within the host's stand-in for a kernel or a device function."""
        frames = self.question.frames
        inside = next((at for at, each in enumerate(frames) if self.executable.lines([each])), -1)
        self.question = self.question._replace(frames=frames[inside + 1 :])

    def warn(self, finding: Finding) -> None:
        self.warnings.setdefault(finding[:3], finding)

    def show_printed(self) -> None:
        """A GPU holds back what kernels print until the host waits for it."""
        self.process.print("".join(self.printed))
        self.printed.clear()

    def synchronize(self) -> None:
        self.show_printed()
        self.unawaited.clear()

    def read(self, address: int, size: int) -> Array:
        """Memory that the host's side of a call reads."""
        doing = f"{self.question.name} reads"
        return self.places.load(self._on_host(address, size, doing), doing)

    def write(self, address: int, data: bytes) -> None:
        doing = f"{self.question.name} stores its result of"
        self.places.store(self._on_host(address, len(data), doing), as_bytes(data), doing)

    def give(self, address: int, code: str, value: float) -> None:
        """Store a call's result, in the form of `struct`."""
        self.write(address, struct.pack(code, value))

    def _on_host(self, address: int, size: int, doing: str) -> Place:
        if self.places.kind_of(address) == "host" and address >= NULL_PAGES:
            return Place(address, size, "host", f"the host address {address:#x}")
        place = self.places.find(address, size, doing)
        if place.kind == "device":
            detail = f"{doing} {size} bytes at {place.description}, which is device memory"
            raise Slip("device-pointer", detail)
        return place
