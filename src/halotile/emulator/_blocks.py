"""Decoded instructions, and the straight runs of them that the scheduler executes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from halotile.emulator._access import Site
from halotile.emulator._layout import Packed
from halotile.emulator._state import Control, Reader, Step
from halotile.emulator._syntax import Instruction

if TYPE_CHECKING:
    from halotile.emulator._unrolling import CountedLoop


class Decoded(NamedTuple):
    instruction: Instruction
    action: Step | Control
    guard: Reader | None
    sources: list[int]
    uses: list[int]  # with what a guard may leave as it is
    defines: list[int]
    cost: int
    is_pure: bool  # it reads and writes only registers
    site: Site | None  # of a plain load or store


@dataclass(eq=False)
class BasicBlock:
    frame: Packed
    code: list[Decoded] = field(default_factory=list)
    # Each step comes with the registers that are dead after it.
    steps: list[tuple[Step, tuple[int, ...], Decoded]] = field(default_factory=list)
    end: Control | None = None
    guard: Reader | None = None  # of the end
    spent: tuple[int, ...] = ()  # registers that are dead after the end
    next: "BasicBlock | None" = None
    targets: "list[BasicBlock]" = field(default_factory=list)
    rank: int = 0
    cost: int = 1
    polls: bool = False  # it closes a loop that may be waiting for another thread
    joins: dict[int, set[int]] = field(default_factory=dict)  # see `_propagation.enter_block`
    # Of a loop's latch: the registers that can decide whether it ends, and what else can.
    steering: tuple[int, ...] = ()
    hears_others: bool = False
    is_timed: bool = False
    unrolled: "CountedLoop | None" = None  # if it is a whole loop that the assembler unrolls

    @property
    def successors(self) -> "list[BasicBlock]":
        return [*self.targets, self.next] if self.next else self.targets

    def reach(self, avoiding: "BasicBlock") -> "set[BasicBlock]":
        """This block, and those that it leads to without passing through another."""
        found, pending = {self}, [self]
        while pending:
            new = set(pending.pop().successors) - found - {avoiding}
            found |= new
            pending += new
        return found
