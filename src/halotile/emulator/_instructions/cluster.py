"""The instructions of clusters: their barrier, and addresses in one another's shared memory."""

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._clusters import OFFSET, RANK_SHIFT
from halotile.emulator._decoder import Decoder, typed
from halotile.emulator._faults import Fault
from halotile.emulator._special import SPECIAL
from halotile.emulator._state import Group, Step, Wait
from halotile.emulator._types import U32, Type

_RANK = 0xFF << RANK_SHIFT


def in_block(address: Array, rank: Array) -> Array:
    """The same place, as a shared or a generic address, in the block of a given rank."""
    own = address.view(f"u{address.itemsize}")
    return np.asarray(own - (own & _RANK) + ((rank + 1) << RANK_SHIFT).astype(own.dtype))


def cluster_barrier(op: Decoder) -> Step | Wait:
    op.ignore("aligned", "release", "relaxed", "acquire")
    if op.require("arrive", "wait") == "arrive":
        return lambda group: group.batch.cluster_barrier.arrive(group.lanes)
    return Wait(
        lambda group: group.batch.cluster_barrier.is_open(group.batch.alive),
        lambda group: group.batch.cluster_barrier.leave(group.lanes, group.batch.alive),
        lambda group: "the cluster's barrier",
    )


@typed("mapa", ("u32", "u64"))
def map_address(op: Decoder, t: Type) -> Step:
    op.option("shared::cluster")
    write, address, rank = op.target(t), op.source(t), op.source(U32)

    def step(group: Group) -> None:
        ranks, size = rank(group), group.batch.geometry.cluster.size
        if strays := group.lanes.where(ranks >= size):
            detail = f"maps an address to block {strays.pick(ranks)[0]} of a cluster of {size}"
            raise Fault("out-of-bounds", strays.first(), detail)
        write(group, in_block(address(group), ranks))

    return step


@typed("getctarank", ("u32", "u64"))
def rank_of_address(op: Decoder, t: Type) -> Step:
    op.option("shared::cluster")
    write, address, own = op.target(U32), op.source(t), SPECIAL["%cluster_ctarank"]

    def step(group: Group) -> None:
        low = address(group).astype(np.uint32)
        write(group, np.where(low > OFFSET, (low >> RANK_SHIFT) - 1, own(group)))

    return step
