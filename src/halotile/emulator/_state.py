"""What instructions act on, and the forms that they take once they are decoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from halotile._core.elements import Array
from halotile._core.lazy import lazy
from halotile.emulator._access import Part
from halotile.emulator._clusters import ClusterBarrier
from halotile.emulator._lanes import Geometry, Lanes
from halotile.emulator._memory import Memory
from halotile.emulator._syntax import Function, Instruction, Variable

if TYPE_CHECKING:
    from halotile.emulator._blocks import BasicBlock


def uniform(value: int | float, dtype: np.typing.DTypeLike) -> Array:
    """A register that has one value in every lane."""
    return np.array([[value]], dtype)


NO_DOUBT = uniform(0, np.int64)
SURE_BITS = 1 << 30


class Copy(NamedTuple):
    """A `cp.async` that nobody has waited for yet."""

    part: Part
    group: Array  # how many groups each thread had committed before it
    lanes: Lanes  # those for which it is still in flight


class Product(NamedTuple):
    """A recent result of wgmma."""

    matrices: Array
    registers: Sequence[Array]  # views of one array
    lanes: Lanes
    time: int
    instruction: Instruction


@dataclass
class Batch:
    """What the threads of a run of blocks share."""

    geometry: Geometry
    memory: Memory
    dynamic_shared: int  # bytes
    alive: Lanes
    work: int = 0  # see `Decoder.cost`; the clock registers count it too
    copies: list[Copy] = field(default_factory=list)
    committed: Array = field(default_factory=lambda: uniform(0, np.int32))
    # Matrices that were lately gathered from registers, and those registers, by their ids.
    fragments: dict[object, tuple[Array, Sequence[Array]]] = field(default_factory=dict)
    products: dict[int, Product] = field(default_factory=dict)  # by their first register's id
    # Each mbarrier's vector clock: of all arrivals so far, and as of its last complete phase.
    gathered: dict[int, Array] = field(default_factory=dict)
    completed: dict[int, Array] = field(default_factory=dict)
    initialised: dict[int, int] = field(default_factory=dict)  # each mbarrier's stamp

    @lazy
    def cluster_barrier(self) -> ClusterBarrier:
        return ClusterBarrier(self.memory.clock)


class Caller(NamedTuple):
    """Where a call returns to."""

    block: "BasicBlock"
    registers: dict[int, Array]
    frame: int
    doubts: dict[int, Array]


class Lap(NamedTuple):
    """What `Watch` remembers of a loop that some threads are in."""

    ranks: range  # of its blocks
    path: tuple[int, ...]
    number: int
    state: int  # a hash


@dataclass(slots=True, eq=False)
class Group:
    """Threads that are at one place in the program.

    Each group has its own registers, so that an instruction computes every lane and masks nothing.
    Their arrays are never changed in place, so groups share them freely.
    """

    batch: Batch
    lanes: Lanes
    block: "BasicBlock"
    registers: dict[int, Array]  # the live ones
    frame: int = 0  # where the function's variables start in each thread's stack
    callers: tuple[Caller, ...] = ()
    path: tuple[int, ...] = ()  # the calls that led here
    # Of each register that has any. SURE_BITS + its index may give the bits that they spare, and
    # ~rank gives those of a branch whose sides have not met again.
    doubts: dict[int, Array] = field(default_factory=dict)
    laps: tuple[Lap, ...] = ()

    def part(self, lanes: Lanes) -> "Group":
        place = self.frame, self.callers, self.path
        registers, doubts = self.registers.copy(), self.doubts.copy()
        return Group(self.batch, lanes, self.block, registers, *place, doubts, self.laps)

    def split(self, lanes: Lanes | None) -> "tuple[Group | None, Group | None]":
        """The threads in a subset, and the others."""
        if lanes is None or lanes is self.lanes:
            return (self, None) if lanes else (None, self)
        part = self.part(lanes)
        self.lanes -= lanes
        return part, self

    def absorb(self, other: "Group") -> None:
        """Take in a group that has come to the same place."""

        def merged(mine: dict[int, Array], theirs: dict[int, Array]) -> dict[int, Array]:
            pairs = ((key, value, theirs[key]) for key, value in mine.items() if key in theirs)
            return {key: a if a is b else self.lanes.select(a, b) for key, a, b in pairs}

        def doubts(mine: dict[int, Array], theirs: dict[int, Array]) -> dict[int, Array]:
            none = dict.fromkeys((*mine, *theirs), NO_DOUBT)
            return merged(none | mine, none | theirs)

        def caller(a: Caller, b: Caller) -> Caller:
            registers = merged(a.registers, b.registers)
            return Caller(a.block, registers, a.frame, doubts(a.doubts, b.doubts))

        self.registers = merged(self.registers, other.registers)
        if self.doubts or other.doubts:
            self.doubts = doubts(self.doubts, other.doubts)
        pairs = zip(self.callers, other.callers, strict=True)
        self.callers = tuple(a if a is b else caller(a, b) for a, b in pairs)
        self.lanes |= other.lanes


Reader: TypeAlias = Callable[[Group], Array]
Writer: TypeAlias = Callable[[Group, Array], None]
Step: TypeAlias = Callable[[Group], None]


@dataclass(frozen=True)
class Jump:
    targets: Sequence[int]  # indices of instructions
    choice: Reader | None = None  # which of several


@dataclass(frozen=True)
class Leave:
    is_exit: bool  # or else a return, which in a kernel is the same


@dataclass(frozen=True)
class FunctionCall:
    callee: Function | Reader
    arguments: Sequence[Variable]
    results: Sequence[Variable]


@dataclass(frozen=True)
class Barrier:
    number: Reader
    threads: Reader | None  # how many it waits for, if not for the whole block
    waits: bool
    then: Step | None = None  # runs on the threads that leave it together


@dataclass(frozen=True)
class Collective:
    """An instruction that lanes of one warp execute together."""

    members: Reader | None  # a bit for each lane; None if all 32 are required
    sources: Sequence[Reader] = ()
    targets: Sequence[Writer] = ()
    # (batch, lanes, members, *sources) -> targets
    apply: Callable[..., Sequence[Array]] = lambda *_: ()
    orders_memory: bool = True
    is_warpgroup: bool = False  # it takes four whole warps
    exchanges: bool = False  # a shuffle or a vote: see `Clock.warp_barrier`
    controls: int | None = None  # if doubts pass through it, how many sources come before its data
    # For a shuffle: (batch, lanes, members, *sources) -> each lane's source, and if that is absent
    route: Callable[..., tuple[Array, Array]] | None = None


@dataclass(frozen=True)
class Wait:
    """An instruction that holds each thread until a condition is true for it."""

    is_ready: Reader
    then: Step
    subject: Callable[[Group], str]  # what the first thread waits for
    may_give_up: bool = False  # when nothing else can run, `then` runs all the same


Control: TypeAlias = Jump | Leave | FunctionCall | Barrier | Collective | Wait
