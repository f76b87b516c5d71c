"""`Schedule.tiling` of the narrow layers' algorithms, as `explain` shows it."""

import math
from typing import Any, NamedTuple


class BoxTiling(NamedTuple):
    tile: tuple[int, int, int]  # images, rows and columns
    channels: int
    depth: int  # the terms of a sum that are added at a time
    details: Any  # the algorithm's own record

    @property
    def pixels(self) -> int:
        return math.prod(self.tile)
