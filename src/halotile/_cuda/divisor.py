"""The host's side of divisor.cuh, by Granlund and Montgomery's method."""

from typing import NamedTuple

import numpy as np


class Divisor(NamedTuple):
    value: int
    multiplier: np.uint32  # without its 33rd bit, which is always set
    shift: int


def divisor(value: int) -> Divisor:
    shift = (value - 1).bit_length()
    return Divisor(value, np.uint32(-(-(1 << (32 + shift)) // value) - (1 << 32)), shift)
