"""A kernel's faults, and the lines of source that they point to."""

from typing import Any, NamedTuple

from halotile.emulator._syntax import Instruction


class Line(NamedTuple):
    file: str
    number: int
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class KernelFault(RuntimeError):
    """A kernel did something that is wrong on a GPU, whether or not a GPU would notice.

    `kind` is "out-of-bounds", "misaligned", "race", "uninitialized", "barrier", "assert" or
    "timeout". `file`, `line`, `block` and `thread` say where.
    """

    __module__ = "halotile.emulator"

    def __init__(
        self,
        message: str,
        kind: str,
        file: str,
        line: int,
        block: tuple[int, int, int],
        thread: tuple[int, int, int],
    ) -> None:
        super().__init__(message)
        self.kind, self.file, self.line, self.block, self.thread = kind, file, line, block, thread

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelFault, (str(self), self.kind, self.file, self.line, self.block, self.thread)


class Fault(Exception):
    """A fault on its way to the scheduler, which knows the instruction and makes it a KernelFault.

    Threads are numbered across the launch. Where a second thread has a part, `detail` holds
    "{other}" for it and "{there}" for its instruction.
    """

    def __init__(
        self,
        kind: str,
        thread: int,
        detail: str,
        other: tuple[int, Instruction] | None = None,
        at: Instruction | None = None,  # if that may not be the one that is running
    ) -> None:
        self.kind, self.thread, self.detail = kind, int(thread), detail
        self.other, self.at = other, at
