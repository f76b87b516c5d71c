"""How `mma` cuts a layer into blocks, and a model of the time that each way takes."""

from collections.abc import Iterator
from typing import NamedTuple

from halotile._core.integers import ceil_div, round_up
from halotile._cuda.gpu import Gpu
from halotile._ops.conv.cuda.tensor_cores.operands import CHUNK
from halotile._ops.conv.cuda.tensor_cores.patches import PatchShape, best_patch
from halotile._ops.conv.problem import ConvProblem

BLOCK_K = 32
# (pixels, channels): how many of the four warps lie side by side along the channels.
WARP_COLS = {
    (128, 128): 2,
    (128, 64): 2,
    (64, 128): 2,
    (64, 64): 2,
    (256, 64): 1,
    (128, 80): 1,
    (128, 96): 2,
}
_ROW_BYTES = 2 * BLOCK_K
_MOST_SHARED = 99 << 10  # all that sm_86 has, and half of what sm_90 has
_MOST_PARTS = 1 << 28  # sums in the workspace of a split

# By compute capability: the seconds of a cycle, and the cycles of a 16×8×16 product.
_TENSOR_CORES = {80: (1 / 1.41e9, 8), 90: (1 / 1.755e9, 4), 100: (1 / 1.9e9, 4)}
_GEFORCE = (1 / 2e9, 32)
# The rest were fitted to timings on an H200.
_READ_CYCLES = 0.16  # for each row of a K tile that a warp loads
_COPY_CYCLES = 0.88  # for each row that is copied to shared memory
_SLOT_CYCLES = 2.7  # likewise, for a patch
_STORE_CYCLES = 0.04  # for each output
_STALL_CYCLES = 96  # at each K tile
_COLD_CYCLES = 750  # the least for a K tile, if the weights are too large to stay in L2
_START_CYCLES = 3500
_LAUNCH_SECONDS = 1.2e-6
_SPLIT_SECONDS = 1.4e-6
_PART_BYTES = 7.8  # that each sum of a split costs, in the time of the memory
_VOLUME_COST = 1.25  # how much longer a layer takes if its windows span planes
_BLEND = 1.8  # limits combine as a norm of this order


class MmaTiling(NamedTuple):
    """`Schedule.tiling`. It starts as `layer.GemmTiling` does."""

    pixels: int
    channels: int
    depth: int
    stages: int
    patch: PatchShape | None  # None if windows are gathered
    splits: int = 1

    @property
    def shared_bytes(self) -> int:
        tables = round_up(8 * (self.pixels + self.channels), 128)
        weights = self.stages * round_up(self.channels, 32) * _ROW_BYTES
        windows = self.pixels * (self.stages * _ROW_BYTES + 16)
        return tables + weights + (self.patch.shared_bytes if self.patch else windows)

    def tiles(self, problem: ConvProblem) -> int:
        across = self.patch.tiles(problem) if self.patch else ceil_div(problem.pixels, self.pixels)
        return across * ceil_div(problem.out_channels, self.channels)

    def steps(self, problem: ConvProblem) -> int:
        """K tiles in all."""
        if self.patch:
            return problem.taps * ceil_div(problem.in_channels, BLOCK_K)
        return ceil_div(problem.taps * round_up(problem.in_channels, CHUNK), BLOCK_K)

    def split_steps(self, problem: ConvProblem) -> int:
        """K tiles of one block, which takes all the taps of a patch."""
        unit = problem.taps if self.patch else 1
        return unit * ceil_div(self.steps(problem) // unit, self.splits)

    def split(self, problem: ConvProblem, splits: int) -> "MmaTiling":
        """Into as many of `splits` as have work."""
        if splits * parts_count(problem) > _MOST_PARTS:
            return self
        each = self._replace(splits=splits).split_steps(problem)
        return self._replace(splits=ceil_div(self.steps(problem), each) if each else 1)


def parts_count(problem: ConvProblem) -> int:
    """The sums that each split writes."""
    return problem.pixels * round_up(problem.out_channels, CHUNK)


def unsplit(
    problem: ConvProblem, gpu: Gpu, tile: tuple[int, int], stages: int
) -> Iterator[MmaTiling]:
    """With windows, and if they suit the layer, with patches."""
    gathered = MmaTiling(*tile, BLOCK_K, stages, None)
    yield gathered
    room = min(gpu.shared_limit, _MOST_SHARED) - gathered.shared_bytes
    room += gathered.pixels * (stages * _ROW_BYTES + 16)
    if (
        problem.in_channels
        and problem.taps >= stages - 1
        and (patch := best_patch(problem, gathered.pixels, room))
    ):
        yield gathered._replace(patch=patch)


def splits_worth_trying(problem: ConvProblem, gpu: Gpu, tiling: MmaTiling) -> list[int]:
    """Those that come closest to filling one, two, three or four blocks a multiprocessor."""
    if tiling.pixels > 128:  # a smaller tile is then the quicker way to more blocks
        return [1]
    tiles = max(tiling.tiles(problem), 1)
    return sorted({1, *(max(n * gpu.processors // tiles, 1) for n in (1, 2, 3, 4))})


def seconds(problem: ConvProblem, gpu: Gpu, tiling: MmaTiling) -> float:
    """For the multiprocessor with the most blocks, which it runs a few at a time."""
    cycle, product_cycles = _TENSOR_CORES.get(gpu.capability, _GEFORCE)
    blocks = ceil_div(tiling.tiles(problem) * tiling.splits, gpu.processors)
    steps, outputs = tiling.split_steps(problem), tiling.pixels * tiling.channels
    warp_cols = WARP_COLS[tiling.pixels, tiling.channels]
    read_rows = tiling.pixels * warp_cols + tiling.channels * 4 // warp_cols
    moving = read_rows * _READ_CYCLES + tiling.channels * _COPY_CYCLES
    if tiling.patch:
        moving += tiling.patch.slots / problem.taps * _SLOT_CYCLES
    else:
        moving += tiling.pixels * _COPY_CYCLES
    step = _soft_max(outputs / 256 * product_cycles, moving)
    busy = steps * step + outputs * _STORE_CYCLES
    is_cold = 2 * problem.weights > gpu.l2_bytes / 3
    stall = max(_STALL_CYCLES, _COLD_CYCLES - step if is_cold else 0)
    alone = busy + steps * stall + _START_CYCLES

    def together(count: int) -> float:
        """One block's stalls are filled by the others."""
        return _soft_max(count * busy, alone) if count > 1 else count * alone

    resident = min(_resident(tiling), max(gpu.processor_shared // (tiling.shared_bytes + 1024), 1))
    rounds, rest = divmod(blocks, resident)
    computing = cycle * (rounds * together(resident) + together(rest))
    computing *= _VOLUME_COST if problem.z.taps > 1 else 1
    total = _LAUNCH_SECONDS + _soft_max(computing, problem.bytes / gpu.bandwidth)
    if tiling.splits > 1:
        total += _SPLIT_SECONDS + _PART_BYTES * tiling.splits * parts_count(problem) / gpu.bandwidth
    return total


def _resident(tiling: MmaTiling) -> int:
    """The blocks whose registers one multiprocessor holds."""
    outputs = tiling.pixels * tiling.channels
    return 4 if outputs <= 64 * 64 else 3 if outputs <= 128 * (80 if tiling.patch else 64) else 2


def _soft_max(first: float, second: float) -> float:
    return float((first**_BLEND + second**_BLEND) ** (1 / _BLEND))
