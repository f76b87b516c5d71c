"""The special registers, such as %tid.x."""

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._lanes import Geometry
from halotile.emulator._regions import WORKSPACE, base_of
from halotile.emulator._state import Group, Reader, uniform

RESERVED_SHARED = 1024  # bytes that the system keeps at the start of a block's shared memory
_TICKS = 1000  # per unit of work, so that a loop that waits for the clock soon ends


def _block_numbers(geometry: Geometry) -> Array:
    return np.arange(geometry.first_block, geometry.first_block + geometry.blocks)[:, None]


def _compact(value: Array) -> Array:
    return (value[:1, :1] if value.min() == value.max() else value).astype(np.uint32)


def _axis(axis: int) -> dict[str, Reader]:
    def thread(group: Group) -> Array:
        geometry = group.batch.geometry
        return _compact(geometry.block.coordinates(geometry.columns)[axis])

    def block(group: Group) -> Array:
        geometry = group.batch.geometry
        return _compact(geometry.block_index(_block_numbers(geometry))[axis])

    def cluster(group: Group) -> Array:
        return block(group) // np.uint32(group.batch.geometry.cluster[axis])

    def block_in_cluster(group: Group) -> Array:
        return block(group) % np.uint32(group.batch.geometry.cluster[axis])

    name = "xyz"[axis]
    return {
        f"%tid.{name}": thread,
        f"%ctaid.{name}": block,
        f"%ntid.{name}": lambda g: uniform(g.batch.geometry.block[axis], np.uint32),
        f"%nctaid.{name}": lambda g: uniform(g.batch.geometry.grid[axis], np.uint32),
        f"%clusterid.{name}": cluster,
        f"%cluster_ctaid.{name}": block_in_cluster,
        f"%nclusterid.{name}": lambda g: uniform(g.batch.geometry.clusters[axis], np.uint32),
        f"%cluster_nctaid.{name}": lambda g: uniform(g.batch.geometry.cluster[axis], np.uint32),
    }


def _rank(group: Group) -> Array:
    geometry = group.batch.geometry
    return _compact(_block_numbers(geometry) % geometry.cluster.size)


def _workspace(group: Group) -> int:
    """The driver gives a cooperative launch some memory for the grid's barrier."""
    return base_of(WORKSPACE) if WORKSPACE in group.batch.memory.regions else 0


def _constant(value: int) -> Reader:
    return lambda group: uniform(value, np.uint32)


def _own_bit(group: Group) -> Array:
    return np.uint32(1) << group.batch.geometry.lane_ids


def _clock(group: Group) -> Array:
    return uniform(group.batch.work * _TICKS, np.uint64)


SPECIAL: dict[str, Reader] = {
    **_axis(0),
    **_axis(1),
    **_axis(2),
    "%laneid": lambda g: g.batch.geometry.lane_ids,
    "%warpid": lambda g: g.batch.geometry.columns // np.uint32(WARP),
    "%lanemask_eq": _own_bit,
    "%lanemask_lt": lambda g: _own_bit(g) - 1,
    "%lanemask_le": lambda g: 2 * _own_bit(g) - 1,
    "%lanemask_ge": lambda g: ~(_own_bit(g) - 1),
    "%lanemask_gt": lambda g: ~(2 * _own_bit(g) - 1),
    "%dynamic_smem_size": lambda g: uniform(g.batch.dynamic_shared, np.uint32),
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), _clock),
    **dict.fromkeys(("%smid", "%gridid", "%clock_hi", "%globaltimer_hi"), _constant(0)),
    **dict.fromkeys(("%reserved_smem_offset_begin", "%reserved_smem_offset_0"), _constant(0)),
    "%reserved_smem_offset_1": _constant(RESERVED_SHARED // 4),
    "%cluster_ctarank": _rank,
    "%cluster_nctarank": lambda g: uniform(g.batch.geometry.cluster.size, np.uint32),
    "%is_explicit_cluster": lambda g: uniform(g.batch.geometry.cluster.size > 1, bool),
    "%envreg1": lambda g: uniform(_workspace(g) >> 32, np.uint32),
    "%envreg2": lambda g: uniform(_workspace(g) % 2**32, np.uint32),
    "%nsmid": _constant(1),
    "%nwarpid": _constant(64),
    "WARP_SZ": _constant(WARP),
}
