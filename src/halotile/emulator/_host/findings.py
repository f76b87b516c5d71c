"""What is wrong with a program, whether it stops the run or not."""

from typing import NamedTuple

from halotile.emulator._faults import KernelFault, Line


class Finding(NamedTuple):
    kind: str
    file: str | None
    line: int | None
    message: str  # with the kind, the place and the line of source

    @classmethod
    def at(cls, kind: str, line: Line | None, detail: str) -> "Finding":
        if line is None:
            return cls(kind, None, None, f"{kind}: {detail}")
        quoted = f"\n  line {line.number}: {line.text}" * bool(line.text)
        return cls(kind, line.file, line.number, f"{kind} at {line}: {detail}{quoted}")

    @classmethod
    def of(cls, fault: KernelFault) -> "Finding":
        """A kernel's, in the words of this command."""
        message = str(fault).replace("max_steps", "--max-steps")
        message = message.replace("the launch's shared_bytes", "the third number in <<< >>>")
        return cls(fault.kind, fault.file, fault.line, message)


class Slip(Exception):
    """A fault of the host's, on its way to the session, which knows the line."""

    def __init__(self, kind: str, detail: str) -> None:
        self.kind, self.detail = kind, detail


class Refusal(Exception):
    """A call fails as it would on a GPU, with the error of this name, and the program goes on."""

    def __init__(self, error: str, reason: str = "") -> None:
        self.error, self.reason = error, reason  # a reason is shown as a warning
