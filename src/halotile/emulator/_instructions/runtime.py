"""The functions that the driver gives to every kernel: printf, assert, malloc and free."""

import re
import struct
import sys
from collections.abc import Callable, Sequence

from halotile._core.integers import round_up
from halotile.emulator._decoder import Decoder
from halotile.emulator._faults import Fault
from halotile.emulator._memory import Memory
from halotile.emulator._regions import (
    REGION_SHIFT,
    base_of,
)
from halotile.emulator._state import Group, Step
from halotile.emulator._syntax import Variable

_LONGEST_TEXT = 1 << 16
_CONVERSION = re.compile(r"%([-+ #0]*)(\d{1,4}|\*)?(?:\.(\d{0,4}|\*))?(hh?|ll?|[zjtL])?([%a-zA-Z])")


class _Thread:
    """One thread's view of memory."""

    def __init__(self, memory: Memory, lane: int) -> None:
        self.memory, self._lane = memory, lane
        self.number = memory.geometry.first_thread + lane

    def read(self, address: int, most: int, least: int = 1) -> bytes:
        number = address >> REGION_SHIFT
        region, offset = self.memory.region(number), address - base_of(number)
        for start, end, _, _ in region.extents if region else ():
            if region and start <= offset <= end - least:
                sharers = self.memory.geometry.width if region.space == "shared" else 1
                own = self._lane // sharers * region.stride
                if region.doubts is not None:
                    self.memory.doubts.matter(region.doubts[own + offset :][:least])
                return region.data[own + offset : own + min(end, offset + most)].tobytes()
        detail = f"passes the address {address:#x}, which holds nothing"
        raise Fault("out-of-bounds", self.number, detail)

    def text(self, address: int) -> str:
        data = self.read(address, _LONGEST_TEXT) if address else b"(null)"
        return data.partition(b"\0")[0].decode(errors="replace")


def _printf(thread: _Thread, form: int, cursor: int) -> int:
    """Arguments lie one after another, each aligned to its own size."""
    count = 0

    def take(code: str) -> int | float:
        nonlocal cursor, count
        size = struct.calcsize(code)
        cursor, count = round_up(cursor, size) + size, count + 1
        value: int | float = struct.unpack(code, thread.read(cursor - size, size, size))[0]
        return value

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind not in "diuoxXcsfFeEgGaAp":
            return "%" if kind == "%" else match[0]
        width = str(max(-9999, min(9999, take("i")))) if width == "*" else width or ""
        precision = str(max(0, min(9999, take("i")))) if precision == "*" else precision
        start = f"%{flags}{width}" + ("" if precision is None else f".{precision}")
        if kind in "diuoxX":
            code = "q" if length and length[0] != "h" else "i"
            return (start + kind) % take(code if kind in "di" else code.upper())
        if kind in "fFeEgG":
            return (start + kind) % take("d")
        if kind in "aA":
            return re.sub(r"\.?0*p", "p", float(take("d")).hex())
        if kind == "c":
            return f"{start}s" % chr(int(take("i")) & 255)
        pointer = int(take("Q"))
        return f"{start}s" % (thread.text(pointer) if kind == "s" else hex(pointer))

    text, memory = _CONVERSION.sub(convert, thread.text(form)), thread.memory
    memory.prints += 1
    if memory.prints > memory.printed_before:
        sys.stdout.write(text)
    return count


def _assert(thread: _Thread, condition: int, *place: int) -> int:
    raise Fault("assert", thread.number, f"fails the assertion `{thread.text(condition)}`")


def _malloc(thread: _Thread, size: int) -> int:
    return thread.memory.device_heap.allocate(size)


def _free(thread: _Thread, address: int) -> int:
    if address and not thread.memory.device_heap.free(address):
        detail = f"frees {address:#x}, which is not an allocation in use"
        raise Fault("out-of-bounds", thread.number, detail)
    thread.memory.regions.pop(address >> REGION_SHIFT, None)
    return 0


# Each with its number of arguments.
FUNCTIONS: dict[str, tuple[Callable[..., int], int]] = {
    "vprintf": (_printf, 2),
    "__assertfail": (_assert, 5),
    "malloc": (_malloc, 1),
    "free": (_free, 1),
}


def built_in(
    op: Decoder, name: str, arguments: Sequence[Variable], results: Sequence[Variable]
) -> Step:
    function, count = FUNCTIONS[name]
    if len(arguments) != count or any(each.size > 8 for each in (*arguments, *results)):
        op.fail(f"does not fit the parameters of {name}")
    offsets = op.frame.offsets

    def step(group: Group) -> None:
        memory = group.batch.memory
        group.batch.work += 20 * group.lanes.count
        for lane in group.lanes.index.tolist():
            frame, is_set, *_ = (layer[lane, group.frame :] for layer in memory.stacks())
            values = [frame[offsets[each] :][: each.size].tobytes() for each in arguments]
            result = function(_Thread(memory, lane), *(int.from_bytes(v, "little") for v in values))
            for each in results:
                data = result.to_bytes(8, "little")[: each.size]
                frame[offsets[each] :][: each.size] = list(data)
                is_set[offsets[each] :][: each.size] = True

    return step
