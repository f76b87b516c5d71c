"""What one instruction does to memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._lanes import Lanes
from halotile.emulator._patterns import Pattern
from halotile.emulator._races import Access
from halotile.emulator._regions import Region
from halotile.emulator._syntax import Instruction


@dataclass(eq=False)
class Site:
    """What is fixed about one instruction's accesses."""

    instruction: Instruction
    space: str  # "generic" if the address tells
    size: int  # bytes per lane
    strong: bool = False  # atomic, or volatile in a kernel that polls
    # The rest are set once the code around the instruction is known.
    may_pad: tuple[bool, ...] = (False,)  # elements that are only stored again, as padding is
    member_size: int = 1  # of the widest element that is loaded through the same pointer
    merged_size: int | None = None  # of the access that the assembler makes; 0 if another has it

    @property
    def may_be_remote(self) -> bool:
        """Whether it can reach the shared memory of another block."""
        return self.space == "generic" or "shared::cluster" in self.instruction.opcode


class Part(NamedTuple):
    """The lanes of an instruction that touch one region."""

    region: Region
    access: Access
    pattern: Pattern | None = None  # None if the addresses do not come from a register

    @property
    def lanes(self) -> Lanes:
        assert self.pattern
        return self.pattern.lanes

    @property
    def byte_offsets(self) -> Array:
        """A row for each lane."""
        offsets: Array = self.access.items[:, None] * self.access.size + np.arange(self.access.size)
        return offsets

    def rows(self, per_byte: Array) -> Array:
        """An array that has a value for each byte of the region, with a row for each item."""
        size = self.access.size
        return per_byte[: len(per_byte) // size * size].reshape(-1, size)

    def describe(self, at: int) -> str:
        offset, stride = int(self.access.items[at]) * self.access.size, self.region.stride
        return self.region.describe(offset % stride if stride else offset, self.access.size)

    def only(self, chosen: Array) -> "Part":
        """Some of the lanes, for a message that may be needed later."""
        access = self.access
        threads, items = access.threads[chosen], access.items[chosen]
        return Part(self.region, access._replace(threads=threads, items=items))
