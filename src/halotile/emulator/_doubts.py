"""Values that may be garbage, and that are a fault only if they matter.

Right kernels read unset cells in threads that are idle, and compilers add loads that are not in the
source. So a load that races, or that finds nothing written, gives its value a doubt: a number that
follows the value through registers, shared memory and the stack. The load is reported when such a
value decides an address or a branch with effects, or leaves for global memory. One that races is
reported in shared memory too.
"""

import bisect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._faults import Fault
from halotile.emulator._syntax import Instruction

# What a doubt becomes when it matters. A volatile value that only steers may be meant as a flag.
WARNING, VOLATILE, UNSET, RACE = range(4)
_SERIALS = 1 << 48


class _Cause(NamedTuple):
    first: int  # serial number
    explain: Callable[[int], Fault]


class Doubts:
    """Zero is no doubt. Of two doubts the graver, or else the earlier, has the larger number."""

    def __init__(self) -> None:
        self.warnings: dict[tuple[str, Instruction | None], Fault] = {}
        self._causes: list[_Cause] = []
        self._count = 0

    def start(self) -> None:
        """Begin a batch."""
        self._causes = []

    def new(self, count: int, level: int, explain: Callable[[int], Fault]) -> Array:
        """Doubts for `count` lanes. `explain` gives the fault of one, by its place among them."""
        self._causes.append(_Cause(self._count, explain))
        self._count += count
        return (level + 1) * _SERIALS - 1 - np.arange(self._count - count, self._count)

    def matter(self, doubts: Array, is_branch: bool = False) -> None:
        """Values with these doubts are being used."""
        if gravest := int(doubts.max(initial=0)):
            level, rest = divmod(gravest, _SERIALS)
            serial = _SERIALS - 1 - rest
            cause = self._causes[bisect.bisect(self._causes, serial, key=lambda c: c.first) - 1]
            fault = cause.explain(serial - cause.first)
            if level > (VOLATILE if is_branch else WARNING):
                raise fault
            self.warn(fault)

    def share(self, doubts: Array) -> None:
        """Values with these doubts are being stored in shared memory."""
        self.matter(doubts[np.isin(doubts // _SERIALS, (VOLATILE, RACE))])

    def warn(self, hazard: Fault) -> None:
        self.warnings.setdefault((hazard.kind, hazard.at), hazard)
