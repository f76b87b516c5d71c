"""Running an instruction that the lanes of a warp execute together."""

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator import _meeting, _propagation
from halotile.emulator._lanes import FULL_MASK, Lanes
from halotile.emulator._state import Collective, Group


def perform(groups: list[Group], lanes: Lanes, members: Array) -> None:
    """Its lanes may be in several groups, at several copies of it in the program."""
    batch, memory = groups[0].batch, groups[0].batch.memory
    ends = [end for group in groups if isinstance(end := group.block.end, Collective)]
    first, is_everyone = ends[0], lanes.count == batch.alive.count
    values = [read(groups[0]) for read in first.sources]
    for group, end in zip(groups[1:], ends[1:], strict=True):
        pairs = zip(end.sources, values, strict=True)
        values = [group.lanes.select(read(group), value) for read, value in pairs]
    if first.members is None:
        _meeting.require_whole_warps(lanes)
    if first.orders_memory or first.exchanges:
        memory.clock.warp_barrier(lanes, members, is_everyone, first.orders_memory)
    loaded = memory.loaded_doubts = None if first.controls is None else []
    results = first.apply(batch, lanes, members, *values)
    memory.loaded_doubts = None
    if first.orders_memory and first.members is None:  # it has accessed memory itself
        memory.clock.warp_barrier(lanes, members, is_everyone, orders=True)
    for group, end in zip(groups, ends, strict=True):
        for write, result in zip(end.targets, results, strict=False):
            write(group, result)
    has_doubts = any(group.doubts for group in groups)
    if loaded is not None and (has_doubts or any(each is not None for each in loaded)):
        _propagation.after_matrices(groups[0], values, loaded)
    if first.route:
        is_whole = lanes.count == WARP * lanes.warps and (members == FULL_MASK).all()
        if has_doubts or not is_whole:
            _propagation.after_shuffle(groups, lanes, *first.route(batch, lanes, members, *values))
    for group in groups:
        _propagation.forget(group, group.block.spent if group.doubts else ())
        for index in group.block.spent:
            group.registers.pop(index, None)
