"""The three ways in which a block can cover a stencil, as arithmetic on sizes in CUDA's order."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from halotile._core.integers import power_above
from halotile._core.plan import Unsuitable
from halotile._cuda import launch
from halotile._cuda.gpu import WARP

Sizes: TypeAlias = tuple[int, ...]

MOST_PER_THREAD = 32  # sums that a thread holds in registers
_THREADS = 256
_PER_THREAD = 4  # enough to share most reads of a small mask, and to keep blocks many
_MOST_OUTPUTS = 2048  # by default; the largest blocks have few registers for each thread


class Tiles(NamedTuple):
    """What one block does in one pass. Each field has a size for x, and for y and z if in use."""

    mask: Sizes
    block: Sizes
    per_thread: Sizes
    output_tile: Sizes
    shared_tile: Sizes

    @property
    def input_tile(self) -> Sizes:
        """The cells on which the output tile depends: itself, and its halo."""
        return _with_halo(self.output_tile, self.mask)

    @property
    def loads_per_thread(self) -> float:
        """Into shared memory, on average."""
        return math.prod(self.shared_tile) / math.prod(self.block)

    @property
    def halo_loads_per_thread(self) -> float:
        """From global memory while summing, on average. Only `core_tile` makes any."""
        if self.shared_tile == self.input_tile:
            return 0.0
        pairs = zip(self.block, self.mask, strict=True)
        in_core = (sum(max(n - abs(t - w // 2), 0) for t in range(w)) / n for n, w in pairs)
        return math.prod(self.mask) - math.prod(in_core)

    @property
    def idle_share(self) -> float:
        """Of a whole tile's threads, those that compute nothing."""
        return 1 - math.prod(self.output_tile) / math.prod(self.block + self.per_thread)


# (mask, outputs, the cells that fit in shared memory, block, per_thread); None is the default.
Strategy: TypeAlias = Callable[[Sizes, Sizes, int, Sizes | None, Sizes | None], Tiles]


def output_tile(
    mask: Sizes, outputs: Sizes, room: int, block: Sizes | None, per_thread: Sizes | None
) -> Tiles:
    block = block or _usual_block(mask, outputs)
    ones = (1,) * len(mask)
    if per_thread is None:
        tile = _grown(
            block, mask, outputs, min(_PER_THREAD * math.prod(block), _MOST_OUTPUTS), most=None
        )
        fits = math.prod(_with_halo(tile, mask)) <= room
        per_thread = tuple(n // b for n, b in zip(tile, block, strict=True)) if fits else ones
    if math.prod(per_thread) > MOST_PER_THREAD:
        raise Unsuitable(
            f"per_thread={per_thread} is {math.prod(per_thread):,} outputs, "
            f"and a thread's registers hold at most {MOST_PER_THREAD}"
        )
    tile = tuple(b * n for b, n in zip(block, per_thread, strict=True))
    return Tiles(mask, block, per_thread, tile, _with_halo(tile, mask))


def input_tile(
    mask: Sizes, outputs: Sizes, room: int, block: Sizes | None, per_thread: Sizes | None
) -> Tiles:
    if block is None:
        if not _is_legal(mask):
            raise Unsuitable(
                f"the block must be at least as wide as the mask, and a mask of {_spelled(mask)} "
                f"is wider than any block: the limit is {launch.MAX_THREADS} threads, "
                f"{launch.MAX_BLOCK[2]} deep"
            )
        needed = _with_halo(outputs, mask)
        starts = _started([power_above(w) for w in mask], needed), _started(mask, needed)
        start = next(each for each in (*starts, mask) if _is_legal(each))
        block = _grown(start, mask, needed, max(2 * _THREADS, 8 * math.prod(mask)))
    for name, size, width in zip("xyz", block, mask, strict=False):
        if size < width:
            raise Unsuitable(
                f"the mask is wider than the block: along {name} it has {width} taps and the "
                f"block {size} threads, so the output tile, block − (mask − 1), is empty"
            )
    tile = tuple(size - (width - 1) for size, width in zip(block, mask, strict=True))
    return Tiles(mask, block, (1,) * len(mask), tile, block)


def core_tile(
    mask: Sizes, outputs: Sizes, room: int, block: Sizes | None, per_thread: Sizes | None
) -> Tiles:
    block = block or _usual_block(mask, outputs)
    return Tiles(mask, block, (1,) * len(mask), block, block)


def _usual_block(mask: Sizes, outputs: Sizes) -> Sizes:
    return _grown(_started([1] * len(mask), outputs), mask, outputs, _THREADS)


def _started(least: Sequence[int], needed: Sizes) -> Sizes:
    """A warp along x, so that loads coalesce, unless the array is narrower."""
    return (max(least[0], min(needed[0], WARP)), *least[1:])


def _grown(
    sizes: Sizes,
    mask: Sizes,
    needed: Sizes,
    total: int,
    most: Sizes | None = launch.MAX_BLOCK,
) -> Sizes:
    """Double the axis whose halo costs the most, while the product stays within `total`."""
    grown, total = list(sizes), min(total, launch.MAX_THREADS) if most else total
    while 2 * math.prod(grown) <= total:
        open_ = [a for a, n in enumerate(grown) if n < needed[a] and (not most or 2 * n <= most[a])]
        if not open_:
            break
        grown[max(open_, key=lambda a: ((mask[a] - 1) / grown[a], a if mask[a] > 1 else -a))] *= 2
    return tuple(grown)


def _is_legal(block: Sizes) -> bool:
    return math.prod(block) <= launch.MAX_THREADS and block[2:] <= launch.MAX_BLOCK[2:]


def _with_halo(tile: Sizes, mask: Sizes) -> Sizes:
    return tuple(size + width - 1 for size, width in zip(tile, mask, strict=True))


def _spelled(sizes: Sizes) -> str:
    return "×".join(map(str, sizes))
