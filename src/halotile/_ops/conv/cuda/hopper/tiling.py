"""A tiling of a layer, and all that follows from it: tiles, patches and shared memory.

tiles.cuh explains the terms.
"""

import math
from typing import Literal, NamedTuple, TypeAlias

from halotile._core.elements import float32
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.conv.cuda.hopper.access import (
    ALIGNMENT,
    CONVERTED,
    MOST_BOX,
    Access,
    Order,
    can_gather,
    result_layout,
)
from halotile._ops.conv.cuda.hopper.shapes import CONSUMERS, MMA_M, TileShape, widths
from halotile._ops.conv.problem import ConvProblem

SLAB_BYTES = 128
MMA_K_BYTES = 32
CHUNK_ROW_BYTES = 128
BOX_COLUMNS = 8
BARRIER_BYTES = 1024  # room for two barriers for each of 64 slots
MOST_SPLIT = 8  # the largest portable cluster
_SWIZZLE_PERIOD = 1024
_PLANE_PADDING = 8  # pixels, as in multiply_parts.cuh
_MOST_STAGES = 8
_MOST_STAYING = 36  # slots of weights that are loaded once
_MOST_CHUNK_SLOTS = 6
_MOST_SUMS_COPIED = 160
_MOST_LOCKSTEP_N = 112
_MOST_BESIDE_L1 = 195 << 10  # copies by threads pass through the L1 cache, which has the rest

PatchKind: TypeAlias = Literal["box", "run", "gathered"]
PATCH_KINDS: tuple[PatchKind, ...] = ("box", "run", "gathered")
Triple: TypeAlias = tuple[int, int, int]  # images, rows, columns
Quadruple: TypeAlias = tuple[int, int, int, int]  # volumes, and those


class Rings(NamedTuple):
    """Slots, and the bytes of each."""

    patches: int
    patch_bytes: int
    weights: int
    weight_bytes: int
    chunks: int  # for each consumer
    chunk_bytes: int
    start: int  # past the barriers and the terms
    end: int
    weights_stay: bool


class GemmTiling(NamedTuple):
    """`Schedule.tiling`."""

    shape: TileShape
    patch: PatchKind
    split: int
    map_axes: int
    widths: tuple[int, ...]  # each n that the kernel takes
    access: Access
    store: Order
    store_piece: int  # the bytes that a thread copies at once, or 0 if TMA stores or they scatter
    extent: Quadruple  # of the result, as tiles see it
    tile: Triple
    patch_box: Triple
    patch_taps: int  # that one patch serves
    is_flat: bool
    counts: Quadruple  # of tiles, along images, rows, columns and channels
    tiles: int
    depth: int  # channels that a step loads: a slab, or fewer if that is all there are
    steps: int
    blocks: int
    rings: Rings
    pixels_first: bool = False  # and not channels, in the order of the tiles

    @property
    def pixels(self) -> int:
        return self.shape.pixels

    @property
    def channels(self) -> int:
        return self.shape.channels

    @property
    def stores_by_tma(self) -> bool:
        return self.store != "scattered" and not self.store_piece

    @property
    def lockstep_n(self) -> int:
        """The widest tile of its kernel whose products are quicker than the usual loop."""
        is_small = self.shape.m == MMA_M and not self.access.in_registers
        return _MOST_LOCKSTEP_N * (is_small and self.widths[0] <= _MOST_LOCKSTEP_N)

    @property
    def in_lockstep(self) -> bool:
        has_both = self.patch_taps == 1 and not self.rings.weights_stay  # at every step
        return has_both and self.shape.n <= self.lockstep_n

    @property
    def portion(self) -> int:
        """The pixels that each block of a cluster finishes."""
        return ceil_div(self.pixels, self.split)

    @property
    def patch_pixels(self) -> int:
        images, rows, columns = self.patch_box
        return images * rows * columns


def tiling(
    problem: ConvProblem,
    gpu: Gpu,
    access: Access,
    shape: TileShape,
    patch: PatchKind,
    images: int = 1,
    split: int = 1,
    most_blocks: int | None = None,
) -> GemmTiling:
    """Raises Unsuitable if these do not go together."""
    is_flat = patch == "gathered" or (problem.pointwise and patch == "run")
    extent, tile, patch_box = _geometry(problem, access, shape, patch, images, is_flat)
    store, store_piece = _store(access, patch, is_flat, extent)
    if shape.swapped and (store == "scattered" or access.operand.size == 4):
        raise Unsuitable("a swapped tile needs a 16-bit result that is not scattered")
    if shape.swapped and store_piece and shape.sums > _MOST_SUMS_COPIED:
        raise Unsuitable(f"{shape} leaves too few registers to copy the result")
    along_images, along_rows, along_columns = map(ceil_div, extent[1:], tile)
    if problem.groups > 1 and problem.out_channels % shape.channels:
        raise Unsuitable(f"tiles of {shape.channels} channels would span groups")
    along_channels = problem.groups * ceil_div(problem.out_channels, shape.channels)
    counts = along_images, along_rows, along_columns, along_channels
    tiles = extent[0] * math.prod(counts)
    steps = ceil_div(problem.in_channels * access.operand.size, SLAB_BYTES) * problem.taps
    if split > steps or (split - 1) * ceil_div(shape.pixels, split) >= shape.pixels:
        raise Unsuitable(f"{split} blocks cannot share {steps} steps")
    processors = most_blocks or gpu.processors
    blocks = tiles * split if split > 1 else _blocks(tiles, along_channels, processors)
    patch_taps = 1 if is_flat else problem.y.taps * problem.x.taps
    depth = min(SLAB_BYTES, round_up(problem.in_channels * access.operand.size, MMA_K_BYTES))
    sizes = counts, tiles, depth // access.operand.size, steps, blocks
    found = GemmTiling(
        shape,
        patch,
        split,
        len(problem.axes) + 2,
        widths(shape, access),
        access,
        store,
        store_piece,
        extent,
        tile,
        patch_box,
        patch_taps,
        is_flat,
        *sizes,
        _NONE,
    )
    rings = _rings(problem, gpu, found)
    pixels_first = problem.out_channels >= 2 * problem.pixels and not rings.weights_stay
    return found._replace(rings=rings, pixels_first=pixels_first)


_NONE = Rings(0, 0, 0, 0, 0, 0, 0, 0, False)


def _geometry(
    problem: ConvProblem,
    access: Access,
    shape: TileShape,
    patch: PatchKind,
    images: int,
    is_flat: bool,
) -> tuple[Quadruple, Triple, Triple]:
    """The extent, the tile and the patch."""
    y, x, run = problem.y, problem.x, (1, 1, shape.pixels)
    volumes, depth, height, width, _ = result_layout(problem).shape
    source = CONVERTED if access.converts else access.x
    if images > 1 and patch != "box":
        raise Unsuitable("only a box spans images")
    if source.order == "by_planes" and (patch != "run" or shape.pixels % 64):
        raise Unsuitable("planes are read in runs of 64 pixels")
    if not source.by_tma and patch != "run":
        raise Unsuitable("threads copy only runs of pixels")
    if patch == "gathered" and not can_gather(problem):
        raise Unsuitable("the stride, the padding or the window is too large to gather")
    patch_box = run
    if source.order == "by_planes" and access.operand.size == 4:
        patch_box = 1, 1, shape.pixels + _PLANE_PADDING
    if is_flat:
        if patch == "run" and not source.joins_rows:
            raise Unsuitable("the input is not one run of pixels")
        mapped = [access.out, *[source] * (patch == "run")]
        if any(each.by_tma and each.joins_rows and not each.joins_images for each in mapped):
            return (volumes, depth, 1, height * width), run, patch_box
        return (1, 1, 1, problem.pixels), run, patch_box
    if any(axis.stride > 1 for axis in problem.axes):
        raise Unsuitable("a patch with a halo needs a stride of 1")
    rows, left_over = divmod(shape.pixels, BOX_COLUMNS * images)
    tile = run if patch == "run" else (images, rows, BOX_COLUMNS)
    patch_box = tile[0], y.span(tile[1]), x.span(tile[2])
    if left_over or max(patch_box) > MOST_BOX:
        raise Unsuitable(f"TMA cannot load a patch of {patch_box}")
    return (volumes, depth, height, width), tile, patch_box


def _store(access: Access, patch: PatchKind, is_flat: bool, extent: Quadruple) -> tuple[Order, int]:
    out = access.out
    fits_tma = out.by_tma and (out.joins_rows or not is_flat)
    if out.order == "by_planes":
        fits_tma &= patch != "box" and extent[-1] * 2 % ALIGNMENT == 0
    piece = out.flat_piece if is_flat else out.piece
    return (out.order, 0) if fits_tma else (out.order, piece) if piece else ("scattered", 0)


def _blocks(tiles: int, channel_tiles: int, processors: int) -> int:
    """If it costs no wave, a multiple of `channel_tiles`, so that a block keeps its channels."""
    even = processors - processors % channel_tiles
    is_free = even and ceil_div(tiles, even) == ceil_div(tiles, processors)
    return min(tiles, even if is_free else processors)


def _rings(problem: ConvProblem, gpu: Gpu, t: GemmTiling) -> Rings:
    shape, in_parts = t.shape, t.access.operand == float32
    term_rows = 1 + (problem.activation == "leaky_relu") + in_parts
    most_channels = shape.m if shape.swapped else t.widths[-1]
    start = round_up(BARRIER_BYTES + CONSUMERS * term_rows * most_channels * 4, _SWIZZLE_PERIOD)
    patch_bytes = round_up(t.patch_pixels * SLAB_BYTES, _SWIZZLE_PERIOD)
    weight_bytes = shape.channels * SLAB_BYTES * (1 + in_parts)
    has_chunks = t.store != "scattered" and t.split == 1
    chunk_bytes = MMA_M * CHUNK_ROW_BYTES * has_chunks
    chunks = 2  # one is written while the other is stored
    limit = min(gpu.shared_limit, _MOST_BESIDE_L1) if t.access.load_piece else gpu.shared_limit
    room = limit - start - CONSUMERS * chunks * chunk_bytes

    has_halo = t.patch_taps > 1
    patches, weights = min(_MOST_STAGES, (room - t.steps * weight_bytes) // patch_bytes), t.steps
    repeats = t.tiles > t.blocks and t.blocks % t.counts[3] == 0
    weights_stay = repeats and patches >= (2 if has_halo else 3) and weights <= _MOST_STAYING
    if has_halo and weights_stay:
        patches = min(patches, 3)
    elif has_halo:
        patches, weights = 2, min(_MOST_STAGES, (room - 2 * patch_bytes) // weight_bytes)
    elif not weights_stay:
        patches = weights = min(_MOST_STAGES, room // (patch_bytes + weight_bytes))
    if has_chunks and t.stores_by_tma and not has_halo:  # with few steps, stores need slots more
        patches = min(patches, max(4, 2 * t.steps))
        weights = weights if weights_stay else patches
    operand_bytes = patches * patch_bytes + weights * weight_bytes
    if has_chunks and t.stores_by_tma:
        chunks = min(_MOST_CHUNK_SLOTS, chunks + (room - operand_bytes) // chunk_bytes // CONSUMERS)

    partial_pixels = shape.pixels + (t.split - 1) * t.portion  # its own, and those it receives
    partial_bytes = partial_pixels * (shape.channels + 8) * 4 * (t.split > 1)
    end = start + max(operand_bytes + CONSUMERS * chunks * chunk_bytes, partial_bytes)
    if end > gpu.shared_limit or (weights < 3 and not weights_stay):
        raise Unsuitable(f"{shape} does not fit in shared memory")
    slots = patches, patch_bytes, weights, weight_bytes, chunks, chunk_bytes
    return Rings(*slots, start, end, weights_stay)
