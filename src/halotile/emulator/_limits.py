"""What a GPU refuses to launch, and what the emulator refuses to attempt."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from halotile._core.arguments import integer

MAX_BLOCK = (1024, 1024, 64)
MAX_BLOCK_THREADS = 1024
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_STATIC_SHARED = 48 << 10
MAX_CONSTANT = 64 << 10
MAX_PARAMETERS = 32764
MAX_STACK = 512 << 10
BLOCK_REGISTERS = 65536
# The shared memory that a block may opt in to, in KB. Later chips of each line have the least.
_SHARED_KB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
_USUAL_SHARED_KB = 99

MAX_RESIDENT_THREADS = 132 * 2048  # of an H100, for a cooperative launch

MAX_LAUNCH_THREADS = 2**31 - 1  # a thread's number must fit in a stamp of the race check
MAX_VARIABLE = 4 << 30
MAX_CALL_DEPTH = 512
MAX_NESTING = 64  # of braces in PTX


class Dim3(NamedTuple):
    x: int
    y: int = 1
    z: int = 1

    @property
    def size(self) -> int:
        return math.prod(self)

    def __repr__(self) -> str:
        return f"({self.x}, {self.y}, {self.z})"

    def coordinates(self, index: Any) -> tuple[Any, Any, Any]:
        """Where an index, or an array of them, lies when x runs fastest."""
        return index % self.x, index // self.x % self.y, index // (self.x * self.y)


ONE = Dim3(1)


def dimensions(value: Any, name: str, most: tuple[int, int, int]) -> Dim3:
    """The argument `grid` or `block`."""
    sizes = tuple(value) if isinstance(value, tuple | list) or np.ndim(value) else (value,)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{name} must have one to three sizes, not {value!r}")
    return Dim3(*(integer(n, f"{name}.{'xyz'[i]}", 1, most[i]) for i, n in enumerate(sizes)))


def shared_limit(arch: str) -> int:
    """The most shared memory that one block can have, in bytes."""
    number = _number(arch)
    return _SHARED_KB.get(number, 48 if number < 70 else _USUAL_SHARED_KB) << 10


def cluster_limit(arch: str) -> int:
    """The most blocks in a cluster. Over 8 needs the kernel's consent, and a large chip."""
    return 1 if _number(arch) < 90 else 16 if _number(arch) < 120 else 8


def _number(arch: str) -> int:
    return int(re.sub(r"\D", "", arch) or 0)
