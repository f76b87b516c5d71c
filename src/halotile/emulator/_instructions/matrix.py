"""Tensor cores: `mma.sync`, `ldmatrix` and WMMA.

One rule places every operand. A matrix is cut into cores of 8 rows, taken downwards first and then
across, with one register, or two for sums, in each lane for each core. Lane 4·r + q holds the q-th
quarter of row r of the core. B is held as its transpose. For `mma.sync` that is what the PTX manual
draws; WMMA's layout is unspecified, and this is the one that current GPUs use.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._access import Site
from halotile.emulator._decoder import Decoder, instruction, typed
from halotile.emulator._faults import Fault
from halotile.emulator._instructions import rounding, tensor_sums
from halotile.emulator._instructions.integer import saturated
from halotile.emulator._instructions.memory import COST
from halotile.emulator._lanes import Geometry, Lanes
from halotile.emulator._patterns import addresses
from halotile.emulator._regions import WINDOWS
from halotile.emulator._state import Batch, Collective, Reader, Writer, uniform
from halotile.emulator._types import B32, B64, TYPES, U32, Type

_INPUTS = ("f16", "bf16", "tf32", "f64", "s8", "u8", "e4m3", "e5m2")
_SUMS = ("f16", "f32", "f64", "s32")
ELEMENTS = TYPES | {name: Type(name, "f", 8, np.dtype(np.uint8)) for name in ("e4m3", "e5m2")}
_MMA_SHAPES = ("m8n8k4", "m8n8k16", "m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32")
_WMMA_SHAPES = ("m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8", "m8n8k4")


class Fragment(NamedTuple):
    rows: int
    columns: int
    element: Type
    run: int  # neighbouring elements of a row that one lane holds

    @property
    def word(self) -> Type:
        return B64 if self.element.bits == 64 else B32

    @property
    def registers(self) -> int:
        return self.rows * self.columns * self.element.bits // (WARP * self.word.bits)

    def matrices(self, geometry: Geometry, registers: Sequence[Array]) -> Array:
        """Each warp's matrix, with its elements as they are stored."""
        held = np.empty((*geometry.shape, self.registers), self.word.dtype)
        for index in range(self.registers):
            held[..., index] = registers[index]
        elements = held.view(self.element.dtype).reshape(-1, self.rows * self.columns)
        return elements.take(_places(self)[0], axis=1).reshape(-1, self.rows, self.columns)

    def held(self, geometry: Geometry, matrices: Array) -> list[Array]:
        """The inverse of `matrices`."""
        elements = matrices.reshape(len(matrices), -1).take(_places(self)[1], axis=1)
        words = elements.view(self.word.dtype).reshape(*geometry.shape, self.registers)
        return [words[..., index] for index in range(self.registers)]

    def numbers(self, geometry: Geometry, registers: Sequence[Array]) -> Array:
        return self.widen(self.matrices(geometry, registers))

    def widen(self, stored: Array) -> Array:
        if self.element.kind != "f":
            return stored.astype(np.float64)  # exact, and NumPy multiplies it far faster
        return rounding.widen(stored, rounding.FORMATS[self.element.name])


@functools.cache
def _places(fragment: Fragment) -> tuple[Array, Array]:
    """For each element of the matrix, where the warp holds it; and the inverse."""
    rows, columns, _, run = fragment
    cells = np.arange(rows * columns).reshape(rows // 8, 8, columns // (4 * run), 4, run)
    by_lane = cells.transpose(1, 3, 2, 0, 4).reshape(-1)
    return np.argsort(by_lane), by_lane


def _fragment(op: Decoder, role: str, shape: str, name: str) -> Fragment:
    m, n, k = map(int, shape[1:].replace("n", "k").split("k"))
    element = ELEMENTS[name]
    if role in "cd":
        return Fragment(m, n, element, 2)
    fragment = Fragment(m if role == "a" else n, k, element, max(32 // element.bits, 1))
    return fragment if k % (4 * fragment.run) == 0 else op.unknown()


def _count(op: Decoder, role: str, fragment: Fragment) -> int:
    """WMMA always gives a float16 operand eight registers, and repeats itself to fill them."""
    is_padded = op.name == "wmma" and role in "ab" and fragment.element.name == "f16"
    return 8 if is_padded else fragment.registers


def _sources(op: Decoder, role: str, fragment: Fragment) -> list[Reader]:
    items = op.items(_count(op, role, fragment))
    return [op.reader(each, fragment.word) for each in items][: fragment.registers]


def _targets(op: Decoder, role: str, fragment: Fragment) -> list[Writer]:
    return [op.writer(each, fragment.word) for each in op.items(_count(op, role, fragment))]


def fold(a: Array, b: Array, c: Array, given: Type, result: Type, saturates: bool) -> Array:
    """a @ b.T + c, for stacks of matrices of numbers, as the result's type stores it."""
    if given.name in ("f16", "bf16", "tf32"):
        sums = tensor_sums.multiply_add(a, b, c, rounding.FORMATS[given.name])
        if result.name == "f32":
            return rounding.canonical(tensor_sums.truncated(sums))
        sums = np.where(np.abs(sums) <= 2.0**-25, 0, sums)  # what underflows loses its sign
    else:
        sums = a @ b.transpose(0, 2, 1) + c
    if result.kind == "f":
        return rounding.narrow(sums, rounding.format_of(result))
    whole = sums.astype(np.int64)
    return saturated(whole) if saturates else whole.astype(np.int32)


def _multiply(op: Decoder, shape: str, types: Sequence[str]) -> Collective:
    d, a, b, c = (_fragment(op, role, shape, t) for role, t in zip("dabc", types, strict=True))
    targets = _targets(op, "d", d)
    sources = [*_sources(op, "a", a), *_sources(op, "b", b), *_sources(op, "c", c)]
    saturates = bool(op.option("satfinite"))
    op.option("rn")
    op.cost = 2 * COST

    def operand(batch: Batch, fragment: Fragment, registers: Sequence[Array]) -> Array:
        """Unrolled code multiplies one fragment by many others, so recent ones are kept."""
        key = (fragment, *map(id, registers))
        if key not in batch.fragments:
            if len(batch.fragments) >= 16:
                del batch.fragments[next(iter(batch.fragments))]
            batch.fragments[key] = fragment.numbers(batch.geometry, registers), registers
        return batch.fragments[key][0]

    def apply(batch: Batch, lanes: Lanes, members: Array, *values: Array) -> list[Array]:
        left = operand(batch, a, values[: a.registers])
        right = operand(batch, b, values[a.registers : -c.registers])
        start = c.numbers(batch.geometry, values[-c.registers :])
        return d.held(batch.geometry, fold(left, right, start, a.element, d.element, saturates))

    controls = 0 if d.element.kind == "f" else None
    return Collective(None, sources, targets, apply, orders_memory=False, controls=controls)


def _together(op: Decoder) -> None:
    op.require("sync")
    op.option("aligned")


@instruction("mma")
def mma(op: Decoder) -> Collective:
    _together(op)
    shape, _, _ = op.require(*_MMA_SHAPES), op.require("row"), op.require("col")
    return _multiply(op, shape, [op.require(*each) for each in (_SUMS, _INPUTS, _INPUTS, _SUMS)])


@instruction("wmma")
def wmma(op: Decoder) -> Collective:
    _together(op)
    action, shape = op.require("load", "store", "mma"), op.require(*_WMMA_SHAPES)
    if action != "mma":
        role = op.require("a", "b", "c") if action == "load" else op.require("d")
        fragment = _fragment(op, role, shape, op.require(*(_SUMS if role in "cd" else _INPUTS)))
        return _transfer(op, role, fragment)
    op.ignore("row", "col")  # a fragment is the same whichever way it was loaded
    types = [op.require(*_SUMS), op.require(*_SUMS, *_INPUTS)]
    if second := op.option(*_INPUTS):
        return _multiply(op, shape, [*types, second, op.require(*_SUMS)])
    return _multiply(op, shape, [types[0], "f16", "f16", types[1]])


def _transfer(op: Decoder, role: str, fragment: Fragment) -> Collective:
    """A WMMA load or store. It makes the requests that the machine code for sm_90 makes."""
    is_flipped = (op.require("row", "col") == "col") != (role == "b")
    lines, length = fragment.rows, fragment.columns
    if is_flipped:
        lines, length = length, lines
    line_bytes, element = length * fragment.element.size, fragment.element
    targets = [] if role == "d" else _targets(op, role, fragment)
    where, base, offset = op.location(op.space())
    sources = _sources(op, role, fragment) if role == "d" else []
    dense = uniform(length, np.uint32)
    stride = op.source(U32) if op.has_more else lambda group: dense
    size, piece_line, piece_column = _pieces(fragment, is_flipped, role in "ab", where)
    site = Site(op.instruction, where, size)
    op.cost = 3 * COST * len(piece_line)

    def apply(
        batch: Batch, lanes: Lanes, members: Array, start: Array, step: Array, *values: Array
    ) -> list[Array]:
        geometry, step = batch.geometry, step.astype(np.int64) * element.size
        start = addresses(start, where in WINDOWS) + np.int64(offset)
        _check_alignment(lanes, start, step, min(32, line_bytes))
        warps = slice(None) if lanes.is_all else lanes.index[::WARP] // WARP
        if values:
            tile = fragment.matrices(geometry, values)
            tile = np.ascontiguousarray(tile.transpose(0, 2, 1) if is_flipped else tile)
        else:
            tile = np.zeros((geometry.size // WARP, lines, length), element.dtype)
        cells = tile.view(f"V{size}").reshape(len(tile), -1)
        for line, column in zip(piece_line, piece_column, strict=True):
            chosen, lane = line * (line_bytes // size) + column, geometry.lane_ids
            address = start + line[lane] * step + column[lane] * size
            if values:
                batch.memory.store(
                    site, lanes, address, 0, cells[warps].take(chosen, axis=1).reshape(-1)
                )
            else:
                loaded = batch.memory.load(site, lanes, address, 0).view(cells.dtype)
                cells[:, chosen] = lanes.place(loaded).reshape(-1, WARP)
        if values:
            return []
        return fragment.held(geometry, tile.transpose(0, 2, 1) if is_flipped else tile) * 4

    return Collective(None, [base, stride, *sources], targets, apply, controls=2)


def _pieces(
    fragment: Fragment, is_flipped: bool, is_factor: bool, where: str
) -> tuple[int, Array, Array]:
    """The bytes that a lane moves at once; and its line and place in it, for each request."""
    rows, columns, element, run = fragment
    lines, length = (columns, rows) if is_flipped else (rows, columns)
    if where == "shared" and is_factor and element.size == 2:  # by ldmatrix
        size = min(16, lines * length * 2 // WARP)
        column, line = np.divmod(np.arange(lines * length * 2 // size).reshape(-1, WARP), lines)
        return size, line, column
    if is_flipped and element.size != 2:  # one element at a time
        held = _places(fragment)[1].reshape(WARP, -1).T
        return element.size, held % columns, held // columns
    # Cores of 16-bit elements are moved as they lie, and transposed in registers.
    firsts = _places(fragment._replace(rows=lines, columns=length))[1].reshape(WARP, -1).T[::run]
    return run * element.size, firsts // length, firsts % length // run


def _check_alignment(lanes: Lanes, start: Array, step: Array, alignment: int) -> None:
    rules = (
        (start, alignment, "address"),
        (step, min(alignment, 16), "leading dimension"),
    )
    for value, multiple, what in rules:
        if strays := lanes.where(value % multiple != 0):
            detail = f"gives WMMA a matrix whose {what} is not a multiple of {multiple} bytes"
            raise Fault("misaligned", strays.first(), detail)
        if value.shape[1] > 1 and (
            strays := lanes.where(value != value[:, ::WARP].repeat(WARP, 1))
        ):
            detail = f"gives WMMA a different {what} from the first thread of its warp"
            raise Fault("barrier", strays.first(), detail)


def _core_mover(op: Decoder) -> tuple[int, Fragment, Callable[[Array], Array]]:
    """How many 8×8 matrices it moves, their layout, and the function that .trans asks for."""
    _together(op)
    op.require("m8n8")
    count, flips = int((op.option("x1", "x2", "x4") or "x1")[1]), op.option("trans")
    op.cost = 2 * COST

    def turn(matrices: Array) -> Array:
        cores = matrices.reshape(-1, count, 8, 8)
        return np.ascontiguousarray(cores.transpose(0, 1, 3, 2) if flips else cores)

    return count, Fragment(8 * count, 8, TYPES["b16"], 2), turn


def _row_lanes(lanes: Lanes, count: int) -> Lanes:
    """The lanes that give an address: one for each row."""
    chosen = lanes if count == 4 else lanes.where(lanes.geometry.lane_ids < 8 * count)
    assert chosen
    return chosen


@typed("ldmatrix", ["b16"])
def load_matrix(op: Decoder, t: Type) -> Collective:
    count, fragment, turn = _core_mover(op)
    targets = _targets(op, "d", fragment)
    where, base, offset = op.location(op.space())
    site = Site(op.instruction, where, 16)

    def apply(batch: Batch, lanes: Lanes, members: Array, address: Array) -> list[Array]:
        givers = _row_lanes(lanes, count)
        rows = givers.place(batch.memory.load(site, givers, address, offset))
        matrices = rows.view(np.uint16).reshape(-1, WARP, 8)[:, : 8 * count]
        return fragment.held(batch.geometry, turn(matrices))

    return Collective(None, [base], targets, apply, controls=1)


@typed("stmatrix", ["b16"])
def store_matrix(op: Decoder, t: Type) -> Collective:
    count, fragment, turn = _core_mover(op)
    where, base, offset = op.location(op.space())
    site = Site(op.instruction, where, 16)

    def apply(
        batch: Batch, lanes: Lanes, members: Array, address: Array, *values: Array
    ) -> list[Array]:
        matrices = turn(fragment.matrices(batch.geometry, values))[lanes.index[::WARP] // WARP]
        batch.memory.store(site, _row_lanes(lanes, count), address, offset, matrices.reshape(-1))
        return []

    return Collective(None, [base, *_sources(op, "d", fragment)], [], apply, controls=1)


@typed("movmatrix", ["b16"])
def transpose_matrix(op: Decoder, t: Type) -> Collective:
    _, fragment, turn = _core_mover(op)

    def apply(batch: Batch, lanes: Lanes, members: Array, value: Array) -> list[Array]:
        return fragment.held(batch.geometry, turn(fragment.matrices(batch.geometry, [value])))

    targets = _targets(op, "d", fragment)
    return Collective(
        None, _sources(op, "d", fragment), targets, apply, orders_memory=False, controls=0
    )
