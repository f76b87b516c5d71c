"""Where a kernel's parameters, shared variables and stack variables lie."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from halotile._core.integers import round_up
from halotile.emulator._names import source_name
from halotile.emulator._regions import PARAMETERS, Extent, base_of
from halotile.emulator._special import RESERVED_SHARED
from halotile.emulator._storage import Storage
from halotile.emulator._syntax import (
    Function,
    Instruction,
    Name,
    Register,
    Unit,
    Variable,
    registers_of,
)

# Shared arrays are kept this far apart, so that running off one is out of bounds.
_GAP = 256


class Packed(NamedTuple):
    offsets: dict[Variable, int]
    size: int


def pack(variables: Iterable[Variable]) -> Packed:
    offsets, end = {}, 0
    for variable in variables:
        offsets[variable] = round_up(end, variable.align)
        end = offsets[variable] + variable.size
    return Packed(offsets, end)


def frame_of(function: Function) -> Packed:
    """A function's part of the stack. Its local arrays come last, so that an overrun shows."""
    passed = [] if function.is_kernel else [*function.results, *function.parameters]
    own = [
        each for space in ("param", "local") for each in function.variables if each.space == space
    ]
    return pack([*passed, *own])


class Layout:
    def __init__(self, unit: Unit, kernel: Function, storage: Storage) -> None:
        self.unit, self.kernel, self.storage = unit, kernel, storage
        self.parameters = pack(kernel.parameters)
        self.functions = _reachable(unit, kernel)
        names = [name for function in self.functions for name in function.names]
        meanings = dict.fromkeys(m for name in names if isinstance(m := name.meaning, Variable))
        shared = [variable for variable in meanings if variable.space == "shared"]
        static = [variable for variable in shared if variable.size]
        declared = [*unit.variables.values(), *(v for f in self.functions for v in f.variables)]
        self._packed = pack(each for each in declared if each in static)
        self.static_shared = self._packed.size
        self.polls = any(map(_polls, self.functions))
        self.peeks = {each for function in self.functions for each in _peeks(function)}

        self.syncs_grid = any(name.text.startswith("%envreg") for name in names)
        is_reserved = any(name.text.startswith("%reserved_smem") for name in names)
        self._extents = [Extent(0, RESERVED_SHARED, "reserved shared memory")] * is_reserved
        self._shared: dict[Variable, int] = {}
        end = RESERVED_SHARED if is_reserved else 0
        for variable in static:
            start = self._shared[variable] = round_up(end + _GAP, max(variable.align, 128))
            end = start + variable.size
            name = f"shared {source_name(variable.name)}"
            self._extents.append(Extent(start, end, name, variable.align))
        dynamic = [variable for variable in shared if not variable.size]
        self._dynamic_start = round_up(end + _GAP, 1024) if dynamic else None
        self._shared |= dict.fromkeys(dynamic, self._dynamic_start or 0)

    def shared_extents(self, dynamic_bytes: int) -> list[Extent]:
        if (start := self._dynamic_start) is None:
            return self._extents
        name = "dynamic shared memory, whose size is the launch's shared_bytes"
        return [*self._extents, Extent(start, start + dynamic_bytes, name)]

    def packed_offset(self, variable: Variable) -> int:
        """Where a GPU has a shared variable, as far as its alignment goes."""
        return self._packed.offsets.get(variable, 0)

    def address(self, owner: Variable | Function) -> int | None:
        """Within its own space. None for a stack variable, whose place depends on the call."""
        if isinstance(owner, Function) or owner.space in ("global", "const"):
            return self.storage.address(owner)
        if owner in self.parameters.offsets:
            return base_of(PARAMETERS) + self.parameters.offsets[owner]
        return self._shared.get(owner)


def _reachable(unit: Unit, kernel: Function) -> list[Function]:
    found = [kernel]
    for function in found:
        mentioned = [name.text for name in function.names if isinstance(name.meaning, Function)]
        calls = (each for each in function.body or () if each.opcode.startswith("call"))
        if any(isinstance(operand, Register) for each in calls for operand in each.operands):
            mentioned = list(unit.functions)  # a pointer may lead to any of them
        callees = (unit.functions[name] for name in dict.fromkeys(mentioned))
        found += [each for each in callees if not each.is_kernel and each not in found]
    return found


def _peeks(function: Function) -> Iterator[Instruction]:
    """The loads that come before a conditional atomic with no barrier between.

    Code such as `old = *p; do ... atomicCAS(p, old, ...)` or `if (x > *p) atomicMax(p, x)` is right
    whatever the load sees, so those loads do not race with atomics.
    """
    is_before_atomic = False
    for each in reversed(function.body or ()):
        if each.opcode.startswith(("atom", "red.")):
            is_before_atomic |= bool(re.search(r"\.(cas|exch|min|max|or|and)\.", each.opcode))
        elif each.opcode.startswith("bar") and ".warp" not in each.opcode:
            is_before_atomic = False
        elif is_before_atomic and each.opcode.startswith("ld."):
            yield each


def _polls(function: Function) -> bool:
    """Whether a volatile load or an atomic decides when some loop ends.

    In such a kernel, volatile accesses are taken to be how its threads signal to each other.
    """
    body = function.body or []

    def target(each: Instruction) -> int | None:
        label = each.operands[0] if each.opcode.startswith("bra") and each.operands else None
        return label.meaning if isinstance(label, Name) and isinstance(label.meaning, int) else None

    if not any(".volatile" in each.opcode for each in body):
        return any(each.opcode.startswith("atom") for each in body) and not function.is_kernel
    for last, branch in enumerate(body):
        if (first := target(branch)) is None or first > last:
            continue
        heard: set[Register] = set()
        for each in body[first : last + 1] * 2:
            written, *read = [registers_of(operand) for operand in each.operands] or [[]]
            if (goal := target(each)) is not None:
                if not first < goal <= last and heard.intersection(registers_of(each.guard)):
                    return True
            elif each.opcode.startswith(("ld.volatile", "atom")) or any(
                map(heard.intersection, read)
            ):
                heard.update(written * (not each.opcode.startswith("st.")))
    return False
