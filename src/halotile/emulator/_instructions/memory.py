"""Loads, stores, fences and cache hints."""

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._access import Site
from halotile.emulator._decoder import Decoder, instruction, typed
from halotile.emulator._lanes import Lanes
from halotile.emulator._propagation import after_load
from halotile.emulator._regions import PARAMETERS
from halotile.emulator._state import Group, Step, Writer
from halotile.emulator._syntax import Address, Name, Variable
from halotile.emulator._types import B64, BYTES, SCALARS, Type

COST = 24
STORABLE = (*BYTES, *SCALARS, "b128")
SCOPES = ("cta", "gpu", "sys", "cluster")
_CACHE_POLICIES = ("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak", "mmio")


def vector_length(op: Decoder, t: Type) -> int:
    count = int((op.option("v2", "v4", "v8") or "v1")[1:])
    return count if count * t.size <= 32 else op.unknown()


def skip_hints(op: Decoder) -> None:
    """Drop the modifiers, and the last operand, that only advise the caches."""
    while op.option(*_CACHE_POLICIES):
        pass
    if op.option("L2::cache_hint") and op.has_more:
        op.source(B64)
    op.ignore("L1::", "L2::")


def joined(lanes: Lanes, values: list[Array]) -> Array:
    """The active lanes' elements, one lane after another."""
    picked = [lanes.pick(value) for value in values]
    return (
        np.stack(picked, axis=1).reshape(-1) if len(picked) > 1 else np.ascontiguousarray(picked[0])
    )


def _parameter_load(op: Decoder, t: Type, targets: list[Writer]) -> Step | None:
    """Kernel parameters are alike for every thread, so reading one by name takes no gather."""
    match op.peek():
        case Address(Name(meaning=Variable() as variable) as name, offset):
            start = op.layout.parameters.offsets.get(variable)
            offset += name.offset
        case _:
            return None
    if start is None or not 0 <= offset <= variable.size - len(targets) * t.size:
        return None
    op.operand()
    span = slice(start + offset, start + offset + len(targets) * t.size)
    op.cost = 2

    def step(group: Group) -> None:
        values = group.batch.memory.regions[PARAMETERS].data[span].copy().view(t.dtype)
        for write, value in zip(targets, values.reshape(-1, 1, 1), strict=True):
            write(group, value)

    return step


def _is_strong(op: Decoder, order: str) -> bool:
    return op.layout.polls if order == "volatile" else bool(order)


@typed("ld ldu", STORABLE)
def load(op: Decoder, t: Type) -> Step:
    where, items = op.space(), op.items(vector_length(op, t))
    targets = [op.writer(each, t, wider=True) for each in items]
    if where == "param" and (step := _parameter_load(op, t, targets)):
        return step
    where, base, offset = op.location(where)
    order, _ = op.option("volatile", "relaxed", "acquire"), op.option(*SCOPES)
    skip_hints(op)
    strong = _is_strong(op, order) or op.instruction in op.layout.peeks
    site = op.site = Site(op.instruction, where, len(items) * t.size, strong)
    op.cost = COST

    def run(group: Group) -> None:
        lanes, memory, address = group.lanes, group.batch.memory, base(group)
        loaded, doubts = memory.load_doubtful(site, lanes, address, offset)
        values = loaded.view(t.dtype).reshape(-1, len(targets))
        is_uniform = address.size == 1 and where in ("global", "const", "param")
        for write, column in zip(targets, values.T, strict=True):
            write(group, column[:1, None].copy() if is_uniform else lanes.place(column))
        if doubts is not None:
            after_load(group, items, doubts)
        if order:
            memory.clock.acquire(lanes)

    return run


@typed("st", STORABLE)
def store(op: Decoder, t: Type) -> Step:
    where, base, offset = op.location(op.space())
    items = op.items(vector_length(op, t))
    sinks = [isinstance(each, Name) and each.text == "_" for each in items]
    if any(sinks):
        op.unknown()
    sources = [op.reader(each, t, wider=True) for each in items]
    order, _ = op.option("volatile", "relaxed", "release"), op.option(*SCOPES)
    skip_hints(op)
    site = op.site = Site(op.instruction, where, len(items) * t.size, _is_strong(op, order))
    op.cost = COST + 8

    def run(group: Group) -> None:
        lanes, memory = group.lanes, group.batch.memory
        if order == "release":
            memory.clock.release()
        values = joined(lanes, [read(group) for read in sources])
        memory.store(site, lanes, base(group), offset, values)

    return run


@instruction("membar", "fence")
def fence(op: Decoder) -> Step:
    is_proxy = op.option("proxy") and op.ignore("async")
    op.ignore("")
    while op.has_more:  # the tensor map of fence.proxy.tensormap
        op.operand()
    if is_proxy:
        return lambda group: group.batch.memory.clock.proxy_fence(group.lanes)
    return lambda group: group.batch.memory.clock.release()


@instruction("griddepcontrol")
def grid_dependency(op: Decoder) -> Step:
    waits = op.require("wait", "launch_dependents") == "wait"

    def step(group: Group) -> None:
        if waits and (early := group.batch.memory.early) is not None:
            early[group.lanes.rows] = False

    return step


@instruction(
    "prefetch", "prefetchu", "applypriority", "nanosleep", "pmevent", "setmaxnreg", "discard"
)
def hint(op: Decoder) -> Step:
    op.ignore("")
    while op.has_more:
        op.operand()
    return lambda group: None


@instruction("createpolicy")
def cache_policy(op: Decoder) -> Step:
    write, policy = op.target(B64), np.zeros((1, 1), np.uint64)
    hint(op)
    return lambda group: write(group, policy)
