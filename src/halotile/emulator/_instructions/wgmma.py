"""`wgmma`: a product that the four warps of a warpgroup start together, and wait for later.

It is computed at once. But its reads of shared memory are stamped with the warps' queues, so a
buffer is free only for those who have heard of a `wait_group` that covers them.
"""

import functools
from collections.abc import Sequence

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._access import Site
from halotile.emulator._blocks import Decoded
from halotile.emulator._decoder import Decoder, instruction
from halotile.emulator._faults import Fault
from halotile.emulator._instructions import rounding
from halotile.emulator._instructions.matrix import ELEMENTS, Fragment, fold
from halotile.emulator._instructions.memory import COST
from halotile.emulator._lanes import WARPGROUP, Lanes
from halotile.emulator._regions import SHARED
from halotile.emulator._state import Batch, Collective, Group, Product, Step
from halotile.emulator._syntax import Number, Several
from halotile.emulator._tensor_maps import CHUNK, swizzled
from halotile.emulator._types import B32, PRED, U64, Type
from halotile.emulator._vector_clocks import WGMMA

_M, _K_BYTES = 64, 32
_INPUTS = ("f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8")
_SHAPES = {f"m64n{n}k{k}": (n, k) for n in range(8, 257, 8) for k in (8, 16, 32)}
_SPANS = np.array([CHUNK, 128, 64, 32])  # of a row, by a descriptor's swizzle mode


@instruction("wgmma")
def wgmma(op: Decoder) -> Step | Collective:
    op.require("sync")
    op.require("aligned")
    action = op.require("fence", "commit_group", "wait_group", "mma_async")
    op.cost = COST
    if action == "commit_group":
        return lambda g: (clock := g.batch.memory.clock).vectors.commit(
            WGMMA, g.lanes, clock.tick()
        )
    if action == "wait_group":
        pending = op.constant(1 << 16)
        return lambda group: group.batch.memory.clock.vectors.wait(WGMMA, group.lanes, pending)
    return _multiply(op) if action == "mma_async" else lambda group: None


def _flag(op: Decoder, *choices: int) -> int:
    match op.operand():
        case Number(int(value), 0) if value in choices:
            return value
    op.fail(f"needs one of the constants {choices}")


def _multiply(op: Decoder) -> Collective:
    n, k = _SHAPES[op.require(*_SHAPES)]
    sums = Fragment(_M // 4, n, ELEMENTS[op.require("f32", "f16", "s32")], 2)
    a_type, b_type = (ELEMENTS[op.require(*_INPUTS)] for _ in "ab")
    saturates = bool(op.option("satfinite"))
    if k * a_type.size != _K_BYTES:
        op.unknown()
    items = op.items(sums.registers)
    targets, earlier = [op.writer(each, B32) for each in items], [op.reader(x, B32) for x in items]
    held = (
        Fragment(_M // 4, k, a_type, 4 // a_type.size) if isinstance(op.peek(), Several) else None
    )
    a_sources = [op.reader(each, B32) for each in op.items(4)] if held else [op.source(U64)]
    sources = [op.source(U64), op.source(PRED), *a_sources, *earlier]
    sign = _flag(op, 1, -1) * _flag(op, 1, -1) if op.has_more else 1
    is_a_flipped = bool(op.has_more and not held and _flag(op, 0, 1))
    is_b_flipped = bool(op.has_more and _flag(op, 0, 1))
    site = Site(op.instruction, "shared", CHUNK)
    op.cost = 8 * COST

    def apply(
        batch: Batch, lanes: Lanes, members: Array, b_descriptor: Array, adds: Array, *values: Array
    ) -> list[Array]:
        right = _operand(batch, site, lanes, b_descriptor, n, b_type, is_b_flipped)
        if held:
            left = held.widen(_gather(lanes, held, values[:4])).reshape(-1, _M, k)
        else:
            left = _operand(batch, site, lanes, values[0], _M, a_type, is_a_flipped)
        start = sums.widen(_accumulators(batch, lanes, sums, values[-sums.registers :]))
        start = np.where(_uniform(lanes, adds, "scale")[:, None, None], start.reshape(-1, _M, n), 0)
        result = fold(left if sign > 0 else -left, right, start, a_type, sums.element, saturates)
        return _scatter(batch, site, lanes, sums, result.reshape(-1, _M // 4, n))

    controls = None if sums.element.kind != "f" else 2 if held else 3
    return Collective(
        None, sources, targets, apply, orders_memory=False, controls=controls, is_warpgroup=True
    )


def _uniform(lanes: Lanes, register: Array, what: str) -> Array:
    """The value of each warpgroup."""
    values = lanes.pick(register).reshape(-1, WARPGROUP)
    if register.shape[1] > 1 and (differs := values != values[:, :1]).any():
        detail = f"gives wgmma a different {what} from the first thread of its warpgroup"
        raise Fault("barrier", lanes.threads[differs.argmax()], detail)
    return values[:, 0]


def _gather(lanes: Lanes, fragment: Fragment, registers: Sequence[Array]) -> Array:
    """The matrix of each warp that takes part."""
    return fragment.matrices(lanes.geometry, registers)[lanes.warp_index]


def _accumulators(batch: Batch, lanes: Lanes, sums: Fragment, registers: Sequence[Array]) -> Array:
    """Most often they are what an earlier product left, whose matrices are still at hand."""
    found = batch.products.pop(id(registers[0]), None)
    if found and found.lanes is lanes and [*map(id, found.registers)] == [*map(id, registers)]:
        return found.matrices
    return _gather(lanes, sums, registers)


def _scatter(
    batch: Batch, site: Site, lanes: Lanes, sums: Fragment, matrices: Array
) -> list[Array]:
    every = np.zeros((batch.geometry.size // WARP, *matrices.shape[1:]), matrices.dtype)
    every[lanes.warp_index] = matrices
    registers = sums.held(batch.geometry, every)
    if len(batch.products) >= 8:
        del batch.products[next(iter(batch.products))]
    time = len(batch.memory.clock.events) - 1
    batch.products[id(registers[0])] = Product(matrices, registers, lanes, time, site.instruction)
    return registers


def guard_accumulators(code: list[Decoded]) -> list[Decoded]:
    """The code, with a check in each instruction that may use the sums of a wgmma too early."""
    products = [each for each in code if each.instruction.opcode.startswith("wgmma.mma_async")]
    sums = {index for each in products for index in each.defines}
    if not sums:
        return code
    moves = [each for each in code if each.instruction.opcode.startswith("mov.")]
    for each in moves * 2:
        sums.update(each.defines * (len(each.sources) == 1 and each.sources[0] in sums))

    def guarded(decoded: Decoded) -> Decoded:
        step, used = decoded.action, sums.intersection(decoded.sources)
        if not (used and callable(step)) or decoded.instruction.opcode.startswith("mov."):
            return decoded

        def checked(group: Group) -> None:
            _require_complete(group, group.registers[min(used)])
            step(group)

        return decoded._replace(action=checked)

    return [guarded(each) for each in code]


def _require_complete(group: Group, value: Array) -> None:
    for product in group.batch.products.values():
        if value.base is product.registers[0].base:
            vectors, warps = group.batch.memory.clock.vectors, group.lanes.warp_index
            if (vectors.known[warps, vectors.column(WGMMA, warps)] <= product.time).any():
                thread = group.lanes.first()
                detail = "uses the sums of a wgmma ({there}) before a wait_group that covers it"
                raise Fault("race", thread, detail, (thread, product.instruction))


@functools.cache
def _chunks(rows: int, is_flipped: bool) -> tuple[Array, Array]:
    """The line and the place in it of each 16 bytes. Lines run along K unless it is flipped."""
    lines, length = (16, rows * 2) if is_flipped else (rows, _K_BYTES)
    return np.divmod(np.arange(0, lines * length, CHUNK), length)


def _operand(
    batch: Batch, site: Site, lanes: Lanes, register: Array, rows: int, t: Type, is_flipped: bool
) -> Array:
    """For each warpgroup, the `rows` by K matrix that its descriptor points to."""
    descriptors = _uniform(lanes, register, "descriptor")[:, None]
    start, leading, stride = ((descriptors >> at & 0x3FFF).astype(int) << 4 for at in (0, 16, 32))
    phase, span = (descriptors >> 49 & 7).astype(int), _SPANS[descriptors >> 62]
    line, byte = _chunks(rows, is_flipped)
    if is_flipped:  # with no swizzle, the two offsets change places
        leading, stride = np.where(span == CHUNK, (stride, leading), (leading, stride))
    addresses = start + line % 8 * span + line // 8 * stride + byte % span + byte // span * leading
    # Each warp reads its own quarter of A. B is charged to them by quarters too.
    quarter = (byte // 2 if is_flipped else line) * 4 // rows
    threads = lanes.threads[::WARPGROUP, None] + WARP * quarter
    memory, blocks = batch.memory, lanes.rows[::WARPGROUP].repeat(len(line))
    part = memory.scattered(
        site,
        memory.regions[SHARED],
        threads.reshape(-1),
        swizzled(addresses, span, phase).reshape(-1),
        CHUNK,
        "loads",
        blocks,
        memory.clock.vectors.first_column(WGMMA),
    )
    stored = memory.read(site, part).view(t.dtype)
    if is_flipped:
        stored = stored.reshape(len(descriptors), -1, rows).transpose(0, 2, 1)
    stored = stored.reshape(len(descriptors), rows, -1)
    return (
        rounding.widen(stored, rounding.FORMATS[t.name]) if t.kind == "f" else stored.astype(float)
    )
