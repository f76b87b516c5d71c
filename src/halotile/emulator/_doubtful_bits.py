"""Which bits of a doubtful register are in doubt, so that packed values do not spoil each other.

An instruction that only moves bits is run a second time, on masks of the doubtful ones. So is a
matrix instruction: a mask is a NaN in every float format, and spreads as the doubt does.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._access import Part, Site
from halotile.emulator._blocks import Decoded
from halotile.emulator._lanes import Lanes
from halotile.emulator._memory import Memory
from halotile.emulator._state import NO_DOUBT, SURE_BITS, Collective, Group, uniform
from halotile.emulator._syntax import Number, Operand, Register, registers_of

# For each instruction that moves bits, the operands that it takes them from.
_MOVERS = {
    r"mov\..*|(sh[lr]|bfe)\..*|cvt(\.[us]\d+){2}": slice(1, 2),
    r"prmt\.b32": slice(1, 3),
}


def mask_of(group: Group, register: int) -> Array:
    """The doubtful bits of a register, as 64."""
    is_doubtful = group.doubts.get(register, NO_DOUBT) != 0
    return np.where(is_doubtful, ~group.doubts.get(SURE_BITS + register, NO_DOUBT), 0)


def from_bytes(is_doubtful: Array) -> Array:
    """The mask of each row of up to eight flags."""
    padded = np.zeros((len(is_doubtful), 8), np.uint8)
    padded[:, : is_doubtful.shape[1]] = is_doubtful[:, :8] * np.uint8(255)
    return padded.view(np.int64)[:, 0]


def of_results(group: Group, decoded: Decoded) -> list[Array] | None:
    """The mask of each register that an instruction is about to write, if it can be narrowed."""
    opcode, operands = decoded.instruction.opcode, decoded.instruction.operands
    if not all(8 <= x.bits <= 64 for each in operands for x in registers_of(each)):
        return None
    masks = [_mask_of_operand(group, each) for each in operands[1:]]
    if opcode.startswith("and."):
        a, b = (_value(group, each) for each in operands[1:])
        return [masks[0] & (b | masks[1]) | masks[1] & a]
    if opcode.startswith(("or.", "xor.")):
        return [masks[0] | masks[1]]
    if opcode.endswith("16x2") and not opcode.startswith("cvt"):
        either = np.bitwise_or.reduce(np.broadcast_arrays(*masks))
        return [(either & 0xFFFF != 0) * 0xFFFF | (either & 0xFFFF0000 != 0) * 0xFFFF0000]
    data = next((part for form, part in _MOVERS.items() if re.fullmatch(form, opcode)), None)
    if data is None or any(each.any() for each in masks[data.stop - 1 :]):
        return None
    twin = _twin(group, [x.index for each in operands[data] for x in registers_of(each)])
    assert callable(decoded.action)
    decoded.action(twin)
    return [_widened(twin.registers[index]) for index in decoded.defines]


def of_matrices(
    group: Group, values: Sequence[Array], loaded: list[Array | None], doubt: int
) -> list[Array]:
    """The masks of a matrix instruction's results. `loaded` has the doubts of what it loaded."""
    end, memory = group.block.end, _MaskMemory(group.batch.memory, loaded, doubt)
    assert isinstance(end, Collective)
    twin = _twin(group, group.block.code[-1].sources)
    masks = [read(twin) for read in end.sources[end.controls :]]
    batch = dataclasses.replace(group.batch, memory=memory, fragments={}, products={})  # type: ignore[arg-type]
    return [
        _widened(x) for x in end.apply(batch, group.lanes, None, *values[: end.controls], *masks)
    ]


def _twin(group: Group, registers: Sequence[int]) -> Group:
    """A copy of a group in which some registers hold their masks."""
    twin = group.part(group.lanes)
    for index in registers:
        size = group.registers[index].itemsize
        twin.registers[index] = mask_of(group, index).astype(f"u{size}")
    return twin


def _widened(value: Array) -> Array:
    return value.view(f"u{value.itemsize}").astype(np.int64)


def _mask_of_operand(group: Group, operand: Operand) -> Array:
    return mask_of(group, operand.index) if isinstance(operand, Register) else NO_DOUBT


def _value(group: Group, operand: Operand) -> Array:
    if isinstance(operand, Register):
        return _widened(group.registers[operand.index])
    bits = int(operand.value) if isinstance(operand, Number) else -1
    return uniform(bits % 2**64, np.uint64).view(np.int64)


class _MaskMemory:
    """Memory for the second run: loads give masks, and a mask that is stored leaves its doubt."""

    def __init__(self, memory: Memory, loaded: list[Array | None], doubt: int) -> None:
        self._memory, self._loaded, self._doubt = memory, iter(loaded), doubt

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)

    def load(self, site: Site, lanes: Lanes, base: Array, offset: int) -> Array:
        return self._next(lanes.count, site.size)

    def read(self, site: Site, part: Part) -> Array:
        return self._next(len(part.access.items), site.size)

    def store(self, site: Site, lanes: Lanes, base: Array, offset: int, masks: Array) -> None:
        doubts = (masks.view(np.uint8).reshape(-1, site.size) != 0) * self._doubt
        parts = self._memory.parts(site, lanes, base, offset, "stores")
        self._memory.leave_doubts(lanes, parts, doubts)

    def _next(self, count: int, size: int) -> Array:
        doubts = next(self._loaded)
        is_doubtful = np.zeros((count, size), bool) if doubts is None else doubts != 0
        return np.asarray(is_doubtful * np.uint8(255)).view(f"V{size}").reshape(-1)
