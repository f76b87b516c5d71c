"""Tensor maps as the 128 bytes that a kernel is given, and the cells that a copy by one moves.

The driver's layout of those bytes is not published, so this one is the emulator's own.
"""

import functools
import math
import struct
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.tensor_map import SIZE, TensorMap

CHUNK = 16  # bytes: the unit in which the copy engine and the swizzles work
_MAGIC = b"TMAP"
# Address, magic, element's name and size, rank, swizzle, is im2col, then the per-axis fields.
_LAYOUT = struct.Struct("<Q4s8sBBB?5I4Q5H5B3h3h")
_CORNER_BITS = {3: 16, 4: 8, 5: 5}  # by rank


class Decoded(NamedTuple):
    address: int
    element: str
    itemsize: int
    swizzle: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes, of every axis but the innermost
    box: tuple[int, ...]
    traversal: tuple[int, ...]
    corners: tuple[tuple[int, ...], tuple[int, ...]] | None  # in im2col mode

    @property
    def row_bytes(self) -> int:
        return self.box[0] * self.itemsize

    @property
    def pitch(self) -> int:
        """From one row of a box to the next in shared memory. A swizzle's rows fill its span."""
        return self.swizzle or self.row_bytes


def encode(tensor_map: TensorMap, address: int) -> bytes:
    """The map of the array at `address`. What the driver would refuse is a ValueError."""
    _check(tensor_map)
    lower, upper = tensor_map.im2col or ((), ())

    def padded(values: tuple[int, ...], length: int) -> tuple[int, ...]:
        return (*values, *[0] * (length - len(values)))

    buffer = bytearray(SIZE)
    _LAYOUT.pack_into(
        buffer,
        0,
        *(0, _MAGIC, tensor_map.element.name.encode(), tensor_map.element.size),
        *(len(tensor_map.shape), tensor_map.swizzle, tensor_map.im2col is not None),
        *padded(tuple(size - 1 for size in tensor_map.shape), 5),
        *padded(tensor_map.strides, 4),
        *padded(tensor_map.box, 5),
        *padded(tensor_map.traversal_strides, 5),
        *padded(lower, 3),
        *padded(upper, 3),
    )
    replace_address(buffer, address)
    return bytes(buffer)


def replace_address(buffer: bytearray | memoryview | Array, address: int) -> None:
    """Point the map at the start of `buffer` to another array."""
    if address % CHUNK:
        raise ValueError(f"a tensor map's address must be a multiple of {CHUNK}, not {address:#x}")
    struct.pack_into("<Q", buffer, 0, address)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)
def decode(data: bytes) -> Decoded | None:
    """None if the bytes are not a tensor map."""
    address, magic, name, itemsize, rank, swizzle, is_im2col, *rest = _LAYOUT.unpack_from(data)
    if magic != _MAGIC or not 1 <= rank <= 5:
        return None

    def field(start: int, length: int) -> tuple[int, ...]:
        return tuple(rest[start : start + length])

    return Decoded(
        address,
        name.rstrip(b"\0").decode(errors="replace"),
        itemsize,
        swizzle,
        shape=tuple(last + 1 for last in field(0, rank)),
        strides=field(5, rank - 1),
        box=field(9, 2 if is_im2col else rank),
        traversal=field(14, rank),
        corners=(field(19, rank - 2), field(22, rank - 2)) if is_im2col else None,
    )


def _check(m: TensorMap) -> None:
    def require(holds: bool, rule: str, value: object) -> None:
        if not holds:
            raise ValueError(f"a tensor map's {rule}, not {value}")

    def within(what: str, values: tuple[int, ...], count: int, least: int, most: int) -> None:
        fits = len(values) == count and all(least <= each <= most for each in values)
        require(fits, f"{what} must be {count} numbers from {least:,} to {most:,}", values)

    rank, least_rank = len(m.shape), 3 if m.im2col else 1
    require(least_rank <= rank <= 5, f"rank must be from {least_rank} to 5", rank)
    within("shape", m.shape, rank, 1, 2**32)
    within("strides", m.strides, rank - 1, 0, 2**40 - 1)
    is_aligned = all(each % CHUNK == 0 for each in m.strides)
    require(is_aligned, f"strides must be multiples of {CHUNK} bytes", m.strides)
    within("traversal strides", m.traversal_strides, rank, 1, 8)
    require(m.swizzle in (0, 32, 64, 128), "swizzle must be 0, 32, 64 or 128", m.swizzle)
    promotion = m.l2_promotion
    require(promotion in (0, 64, 128, 256), "L2 promotion must be 0, 64, 128 or 256", promotion)
    if m.im2col:
        within("channels and pixels", m.box, 2, 1, 1024)
        require(m.box[0] <= 256, "channels of a pixel must be at most 256", m.box[0])
        most = 1 << _CORNER_BITS[rank] - 1
        within("lower corner", m.im2col.lower, rank - 2, -most, most - 1)
        within("upper corner", m.im2col.upper, rank - 2, -most, most - 1)
        spans = zip(m.shape[1:-1], *m.im2col, strict=True)
        has_area = all(size + upper > lower for size, lower, upper in spans)
        require(has_area, "corners must enclose some pixels", m.im2col)
    else:
        within("box", m.box, rank, 1, 256)
    row = m.box[0] * m.element.size
    require(row % CHUNK == 0, f"box must have rows of a multiple of {CHUNK} bytes", row)
    require(row <= (m.swizzle or row), f"box must have rows of at most {m.swizzle} bytes", row)


def tiled_rows(m: Decoded, start: list[int]) -> list[Array]:
    """The coordinates of each row of a box, along every axis but the innermost."""
    steps = _box_steps(m.box[1:], m.traversal[1:])
    return [each + first for each, first in zip(steps, start[1:], strict=True)]


@functools.lru_cache(maxsize=64)
def _box_steps(box: tuple[int, ...], traversal: tuple[int, ...]) -> list[Array]:
    counts = [math.ceil(size / stride) for size, stride in zip(box, traversal, strict=True)]
    indices = np.indices(counts[::-1]).reshape(len(box), math.prod(counts))[::-1]
    return [index * stride for index, stride in zip(indices, traversal, strict=True)]


def im2col_rows(m: Decoded, start: list[int], offsets: list[int]) -> list[Array] | None:
    """As `tiled_rows`, for a walk through the bounding box. None if it starts outside that."""
    assert m.corners
    steps, rows = np.arange(m.box[1]), []
    axes = zip(start[1:-1], m.shape[1:], m.traversal[1:], *m.corners, offsets, strict=False)
    for first, size, stride, lower, upper, offset in axes:
        if not lower <= first < size + upper:
            return None
        rest, whole = (len(range(each, size + upper, stride)) for each in (first, lower))
        laps, later = np.divmod(steps - rest, whole)
        rows.append(np.where(steps < rest, first + steps * stride, lower + later * stride) + offset)
        steps = np.where(steps < rest, 0, laps + 1)
    return [*rows, start[-1] + steps * m.traversal[-1]]


def swizzled(addresses: Array, span: int | Array, phase: int | Array = 0) -> Array:
    """Where bytes lie in shared memory. The bits that number 128-byte lines permute the chunks."""
    mask = np.maximum(span // CHUNK - 1, 0)
    return np.asarray(addresses ^ ((addresses >> 7) - phase & mask) << 4)
