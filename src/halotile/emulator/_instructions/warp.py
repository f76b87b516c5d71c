"""Shuffles, votes and reductions among the lanes of a warp."""

import dataclasses
from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._decoder import Decoder, instruction, typed
from halotile.emulator._instructions.atomic import FOLDS
from halotile.emulator._lanes import Geometry, Lanes, ballot
from halotile.emulator._state import Batch, Collective, Step
from halotile.emulator._types import B32, PRED, S32, U32, Type

_COST = 20


def _collective(
    op: Decoder, apply: Callable[..., list[Array]], types: list[Type], *sources: Type
) -> Collective:
    """For the operands `d|p, a, b, ..., membermask`."""
    op.require("sync")
    op.cost = _COST
    targets = [op.writer(*pair) for pair in zip(op.items(bracket="|"), types, strict=False)]
    readers = [op.source(each) for each in sources]
    return Collective(op.source(B32), readers, targets, apply, orders_memory=False, exchanges=True)


def _ballot(lanes: Lanes, flags: Array) -> Array:
    return lanes.geometry.from_warps(ballot(lanes.mask & flags))


@typed("shfl", ["b32"])
def shuffle(op: Decoder, t: Type) -> Collective:
    """What comes from a lane that takes no part is undefined: here it is zero."""
    mode = op.require("up", "down", "bfly", "idx")

    def sources(geometry: Geometry, b: Array, c: Array) -> tuple[Array, Array]:
        lane, b, segment = geometry.lane_ids.view(np.int32), b & 31, c >> 8 & 31
        first = lane & segment
        bound = first | c & 31 & ~segment
        wanted = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | b & ~segment}
        is_valid = wanted[mode] >= bound if mode == "up" else wanted[mode] <= bound
        source = np.where(is_valid, wanted[mode], lane)
        return source + (geometry.columns.view(np.int32) - lane), is_valid

    def route(
        batch: Batch, lanes: Lanes, members: Array, a: Array, b: Array, c: Array
    ) -> tuple[Array, Array]:
        columns, _ = sources(batch.geometry, b, c)
        return columns, (lanes.bits & members) >> (columns % WARP).view(np.uint32) & 1 == 0

    def apply(
        batch: Batch, lanes: Lanes, members: Array, a: Array, b: Array, c: Array
    ) -> list[Array]:
        geometry = batch.geometry
        columns, is_valid = sources(geometry, b, c)
        a = geometry.spread(a, len(a)) if lanes.is_all else np.where(lanes.mask, a, 0)
        if len(columns) == 1:
            return [a.take(columns[0], axis=1), is_valid]
        return [np.take_along_axis(geometry.spread(a), columns, axis=1), is_valid]

    return dataclasses.replace(_collective(op, apply, [t, PRED], t, S32, S32), route=route)


@typed("vote", ("pred", "b32"))
def vote(op: Decoder, t: Type) -> Collective:
    mode = op.require("all", "any", "uni") if t is PRED else op.require("ballot")

    def apply(batch: Batch, lanes: Lanes, members: Array, flags: Array) -> list[Array]:
        ayes, present = _ballot(lanes, flags) & members, lanes.bits & members
        if mode == "uni":
            return [(ayes == 0) | (ayes == present)]
        return [ayes if mode == "ballot" else ayes != 0 if mode == "any" else ayes == present]

    return _collective(op, apply, [t], PRED)


@typed("match", ("b32", "b64"))
def match(op: Decoder, t: Type) -> Collective:
    mode = op.require("any", "all")

    def apply(batch: Batch, lanes: Lanes, members: Array, a: Array) -> list[Array]:
        (rows,), present = batch.geometry.by_warp(a), lanes.bits & members
        equal = ballot(rows[:, :, None] == rows[:, None, :]).reshape(-1, WARP)
        peers = batch.geometry.from_warps(equal) & present
        return [peers] if mode == "any" else [present * (peers == present), peers == present]

    return _collective(op, apply, [U32, PRED], t)


@typed("redux", ("u32", "s32", "b32"))
def reduce(op: Decoder, t: Type) -> Collective:
    name = op.require(*FOLDS)
    limits = np.iinfo(t.dtype)
    neutral = t.dtype.type({"min": limits.max, "max": limits.min, "and": limits.max}.get(name, 0))

    def apply(batch: Batch, lanes: Lanes, members: Array, a: Array) -> list[Array]:
        rows, masks = batch.geometry.by_warp(a, lanes.bits & members)
        takes_part = np.unpackbits(masks[..., None].view(np.uint8), axis=2, bitorder="little")
        terms = np.where(takes_part, rows[:, None, :], neutral)
        return [batch.geometry.from_warps(FOLDS[name].reduce(terms, axis=2, dtype=t.dtype))]

    return _collective(op, apply, [t], t)


@instruction("elect")
def elect(op: Decoder) -> Collective:
    def apply(batch: Batch, lanes: Lanes, members: Array) -> list[Array]:
        present = lanes.bits & members
        leader = np.bitwise_count(~present & present - 1).astype(np.uint32)
        return [leader, leader == batch.geometry.lane_ids]

    return _collective(op, apply, [U32, PRED])


@typed("activemask", ["b32"])
def active_mask(op: Decoder, t: Type) -> Step:
    write = op.target(t)
    return lambda group: write(group, group.lanes.bits)
