"""Large blocks of memory, kept from one layer of a model to the next, and from call to call.

The C allocator returns such a block to the system when it is freed. The next one is then cleared
page by page, which can take longer than the layer that fills it.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from halotile._core.elements import Array

T = TypeVar("T")

LARGE = 4 << 20  # bytes


class _Local(threading.local):
    blocks: tuple[list[Array], list[Array]] | None = None  # this call's, and the last one's


_local = _Local()


class Store:
    """The blocks that the latest call used."""

    def __init__(self) -> None:
        self._kept = deque[list[Array]](maxlen=1)  # taken atomically, so no two callers share them

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function`, whose large arrays come from here unless it is inside another's call."""
        if _local.blocks is not None:
            return function(*arguments)
        used: list[Array] = []
        try:
            _local.blocks = used, self._take()
            return function(*arguments)
        finally:
            _local.blocks = None
            self._kept.append(used)

    def _take(self) -> list[Array]:
        try:
            return self._kept.pop()
        except IndexError:
            return []


def block(size: int) -> Array:
    """So many uninitialised bytes."""
    if size < LARGE or _local.blocks is None:
        return np.empty(size, np.uint8)
    used = _local.blocks[0]
    for blocks in _local.blocks:
        for n in range(len(blocks)):
            # Every view refers to its block, so it is free if only the list and this call do.
            if blocks[n].size == size and sys.getrefcount(blocks[n]) == 2:
                used.append(blocks.pop(n))
                return used[-1]
    used.append(np.empty(size, np.uint8))
    return used[-1]
