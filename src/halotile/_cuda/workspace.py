"""A program's pieces of scratch memory as one block, and the launches that fill its constants."""

from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile._cuda import launch, params
from halotile._cuda.launch import Launch
from halotile._cuda.program import Program, Run
from halotile._cuda.views import Buffer, View

_PIECE_ALIGNMENT = 256  # as every allocator gives
_CHUNK_BYTES, _CHUNKS = 16, 255  # as in constants.cu
_CONSTANTS = Launch(launch.kernel(__file__, "constants"), (1, 1, 1), (256, 1, 1))


class Params(NamedTuple):
    target: View
    length: int
    unused: int
    chunks: Array


class Workspace(NamedTuple):
    size: int
    offsets: dict[int, int]  # of each piece, by its slot
    fills: list[Run]  # to be launched first


def lay_out(program: Program) -> Workspace:
    """The constants come first, side by side, so that one launch usually writes them all."""
    offsets, size = {}, 0
    for slot, data in program.constants.items():
        offsets[slot], size = size, size + round_up(len(data), _CHUNK_BYTES)
    fills = _fills(program, offsets, size)
    for slot, length in program.pieces.items():
        if slot not in offsets:
            offsets[slot] = round_up(size, _PIECE_ALIGNMENT)
            size = offsets[slot] + length
    return Workspace(size, offsets, fills)


def _fills(program: Program, offsets: dict[int, int], size: int) -> list[Run]:
    most = _CHUNKS * _CHUNK_BYTES
    block, runs = np.zeros(round_up(size, most), np.uint8), []
    for slot, data in program.constants.items():
        block[offsets[slot] : offsets[slot] + len(data)] = data
    for start in range(0, size, most):
        target = View(Buffer(next(iter(offsets))), start, (most,), (1,), block.dtype)
        count = min(size - start, most) // _CHUNK_BYTES
        values = Params(target, count, 0, block[start : start + most])
        runs.append(Run(_CONSTANTS, params.pack(values)))
    return runs
