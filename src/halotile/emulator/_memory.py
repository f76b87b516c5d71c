"""Loads, stores and atomics for many lanes at once, each checked and counted."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile.emulator._faults import Fault
from halotile.emulator._lanes import Geometry, Lanes
from halotile.emulator._limits import MAX_STACK
from halotile.emulator._ordering import Clock
from halotile.emulator._patterns import Pattern
from halotile.emulator._races import Access, Conflict, Shadow
from halotile.emulator._regions import LOCAL, REGION_SHIFT, SHARED, WINDOWS, Extent, Region, base_of
from halotile.emulator._report import Counters
from halotile.emulator._syntax import Instruction

_PATTERNS = 32  # how many recent address registers are remembered


@dataclass(eq=False)
class Site:
    """What is fixed about one instruction's accesses."""

    instruction: Instruction
    space: str  # "generic" if the address tells
    size: int  # bytes per lane
    strong: bool = False  # atomic or volatile
    # The rest are for loads, and are set once the code around them is known.
    needed: tuple[bool, ...] = (True,)  # which elements of a vector are ever used
    may_pad: tuple[bool, ...] = (False,)  # which are only stored again, as a struct's padding is
    is_checked: bool = True  # False if that is left to `check_load`


class Part(NamedTuple):
    """The lanes of an instruction that touch one region."""

    region: Region
    access: Access
    pattern: Pattern

    def describe(self, at: int) -> str:
        offset = int(self.pattern.active[at]) - self.pattern.low + self.access.low
        return self.region.describe(offset, self.access.size)


class Memory:
    def __init__(self, find: Callable[[int], Region | None]) -> None:
        self.regions: dict[int, Region] = {}
        self.clock = Clock()
        self.counters: defaultdict[Instruction, Counters] = defaultdict(Counters)
        self.changes = 0  # lets the scheduler tell a loop that waits from one that works
        self.allocations = self.heap_bytes = 0  # by malloc
        self.sources = [find]  # of the regions that are added when a kernel first touches them

    def start(self, geometry: Geometry, shared: list[Extent]) -> None:
        """Begin a batch, with new shared memory and stacks."""
        for region in self.regions.values():
            if region.shadow:
                region.shadow.settle()
        self.geometry = geometry
        self.clock.start(geometry)
        self._patterns: dict[tuple[int, int, bool], Pattern] = {}
        stride = round_up(shared[-1].end if shared else 0, 128)
        data = np.zeros(geometry.blocks * stride, np.uint8)
        region = self.add(SHARED, Region("shared", data, shared))
        region.stride = stride
        if region.shadow and shared and shared[0].start == 0:  # the part that the system keeps
            region.shadow.assume_written(stride, shared[0].end)
        self.add(LOCAL, Region("local", np.zeros(0, np.uint8), []))
        self._stack_top = 0

    def add(self, number: int, region: Region) -> Region:
        if region.writable and region.space != "local":
            region.shadow = Shadow(len(region.data), self.clock, region.space == "shared")
        self.regions[number] = region
        return region

    def region(self, number: int) -> Region | None:
        for find in () if number in self.regions else self.sources:
            if found := find(number):
                return self.add(number, found)
        return self.regions.get(number)

    def use_stack(self, top: int, lanes: Lanes) -> None:
        """Let the threads that run next use `top` bytes of their stacks."""
        if top == self._stack_top:
            return
        stack = self.regions[LOCAL]
        if top > stack.stride:
            if top > MAX_STACK:
                raise Fault("out-of-bounds", lanes.first(), "overflows its stack")
            grown = np.zeros((self.geometry.size, round_up(top + stack.stride, 32)), np.uint8)
            grown[:, : stack.stride] = stack.data.reshape(self.geometry.size, stack.stride)
            stack = self.add(LOCAL, Region("local", grown.reshape(-1), []))
            stack.stride = grown.shape[1]
        stack.extents, self._stack_top = [Extent(0, top, "its local memory")], top

    def stacks(self) -> Array:
        """A row of bytes for each lane."""
        stack = self.regions[LOCAL]
        return stack.data.reshape(self.geometry.size, stack.stride)

    def load(self, site: Site, lanes: Lanes, base: Array, offset: int) -> Array:
        """An item of `site.size` bytes for each active lane."""
        parts = self._parts(site, lanes, base, offset, "loads")
        for part in parts if site.is_checked else ():
            self._check_read(site, part)
        values = [part.region.items(site.size).take(part.access.items) for part in parts]
        return values[0] if len(parts) == 1 else self._joined(lanes, parts, values)

    def check_load(self, site: Site, lanes: Lanes, base: Array, offset: int) -> None:
        """Look for a race or for unwritten memory, without reading or counting."""
        for part in self._parts(site, lanes, base, offset, "loads", counts=False):
            self._check_read(site, part)

    def store(
        self,
        site: Site,
        lanes: Lanes,
        base: Array,
        offset: int,
        values: Array,
        in_flight: bool = False,
    ) -> list[Part]:
        """Store a flat array that has `site.size` bytes for each active lane."""
        self.changes += 1
        parts = self._parts(site, lanes, base, offset, "stores")
        for part in parts:
            items, access = part.region.items(site.size), part.access
            new = self._share(lanes, part, values.view(items.dtype))
            self._claim(part, "stores", new, in_flight)
            items[access.items] = new
            if part.region.shadow and not site.strong:
                self._compare(part, items.take(access.items), new)
        return parts

    def update(
        self,
        site: Site,
        lanes: Lanes,
        base: Array,
        offset: int,
        operands: list[Array],
        apply: Callable[..., Array],
        reads: bool,
    ) -> Array:
        """An atomic. `apply(items, index, *operands)` returns what each lane found."""
        parts = self._parts(site, lanes, base, offset, "updates")
        found = []
        for part in parts:
            shadow, access = part.region.shadow, part.access
            if reads and shadow and part.region.space == "shared":
                self._require_written(part, shadow.unwritten(access), "updates")
            self._claim(part, "updates", None)
            items = part.region.items(site.size)
            before = items.take(access.items).tobytes()
            shares = (self._share(lanes, part, each) for each in operands)
            found.append(apply(items, access.items, *shares))
            self.changes += items.take(access.items).tobytes() != before
        return found[0] if len(parts) == 1 else self._joined(lanes, parts, found)

    def _check_read(self, site: Site, part: Part) -> None:
        region, access, _ = part
        if region.shadow:
            try:
                unwritten = region.shadow.read(access)
            except Conflict as conflict:
                doing = f"loads {part.describe(conflict.at)}"
                raise conflict.fault(access, doing, self.clock) from None
            if unwritten is not None:
                missing = unwritten.repeat(site.size // unwritten.shape[1], axis=1)
                missing &= np.repeat(site.needed, site.size // len(site.needed))
                if any(site.may_pad):
                    missing &= ~self._padding(site, part, region.shadow)
                self._require_written(part, np.any(missing, axis=1), "loads")

    def _padding(self, site: Site, part: Part, shadow: Shadow) -> Array:
        """The bytes of a load that may be padding: those after the written start of a member."""
        access = part.access
        unit = next((min(e.align, 8) for e in part.region.extents if e.end > access.low), 1)
        starts = (access.items[:, None] * site.size + np.arange(site.size)) // unit * unit
        is_written = ~shadow.unwritten(access._replace(items=starts.reshape(-1), size=1))
        may_pad = np.repeat(site.may_pad, site.size // len(site.may_pad))
        return np.asarray(is_written.reshape(starts.shape) & may_pad)

    def _require_written(self, part: Part, unwritten: Array, verb: str) -> None:
        if unwritten.any():
            at = int(unwritten.argmax())
            detail = f"{verb} {part.describe(at)}, which no thread has written yet"
            raise Fault("uninitialized", part.access.threads[at], detail)

    def _claim(self, part: Part, verb: str, new: Array | None, in_flight: bool = False) -> None:
        region, access, _ = part
        if not region.writable:
            detail = f"{verb} {part.describe(0)}, which is read-only"
            raise Fault("out-of-bounds", access.threads[0], detail)
        if region.shadow:
            try:
                region.shadow.write(access, region.items(access.size), new, in_flight)
            except Conflict as conflict:
                doing = f"{verb} {part.describe(conflict.at)}"
                raise conflict.fault(access, doing, self.clock) from None

    def _compare(self, part: Part, stored: Array, new: Array) -> None:
        """Lanes of one store that share an address must agree on the value."""
        if stored.tobytes() != new.tobytes():
            assert part.region.shadow
            at = int((stored != new).argmax())
            other = self.clock.origin(part.region.shadow.last_writer(part.access, at))
            detail = f"stores {part.describe(at)}, where {{other}} stores a different value"
            raise Fault("race", part.access.threads[at], detail, other)

    def _parts(
        self, site: Site, lanes: Lanes, base: Array, offset: int, verb: str, counts: bool = True
    ) -> list[Part]:
        window = WINDOWS.get(site.space)
        pattern = self._pattern(lanes, base, window is not None)
        if window:
            parts = [self._part(site, pattern, self.regions[window], pattern.low + offset, verb)]
        else:
            parts = list(self._generic_parts(site, pattern, offset, verb))
        if counts:
            self._count(site, parts, verb)
        return parts

    def _pattern(self, lanes: Lanes, base: Array, is_offset: bool) -> Pattern:
        key = id(lanes), id(base), is_offset
        pattern = self._patterns.pop(key, None) or Pattern(lanes, base, is_offset)
        self._patterns[key] = pattern
        if len(self._patterns) > _PATTERNS:
            del self._patterns[next(iter(self._patterns))]
        return pattern

    def _generic_parts(self, site: Site, whole: Pattern, offset: int, verb: str) -> Iterator[Part]:
        patterns = [whole]
        if (whole.low + offset) >> REGION_SHIFT != (whole.high + offset) >> REGION_SHIFT:
            numbers = (whole.all + offset) >> REGION_SHIFT
            subsets = (
                whole.lanes.where(numbers == n) for n in np.unique(whole.lanes.pick(numbers))
            )
            patterns = [
                Pattern(subset, whole.register, is_offset=False) for subset in subsets if subset
            ]
        for pattern in patterns:
            address = pattern.low + offset
            region = self.region(address >> REGION_SHIFT)
            if region is None or (site.space != "generic" and region.space in WINDOWS):
                place = "through a null pointer" if abs(address) < 2**32 else "outside all arrays"
                detail = f"{verb} {site.size} bytes {place}, at address {address:#x}"
                raise Fault("out-of-bounds", pattern.lanes.first(), detail)
            low = address - base_of(address >> REGION_SHIFT)
            yield self._part(site, pattern, region, low, verb)

    def _part(self, site: Site, pattern: Pattern, region: Region, low: int, verb: str) -> Part:
        size, threads = site.size, pattern.lanes.threads
        high = low + pattern.high - pattern.low + size
        if (pattern.differing_bits | low) & (size - 1) or not region.holds(low, high):
            offsets = pattern.active.astype(np.int64) - pattern.low + low
            checks = (
                ("misaligned", offsets % size != 0, f": the address must be a multiple of {size}"),
                ("out-of-bounds", region.outside(offsets, size), ""),
            )
            for kind, is_bad, advice in checks:
                if is_bad.any():
                    place = region.describe(int(offsets[is_bad.argmax()]), size)
                    raise Fault(kind, threads[is_bad.argmax()], f"{verb} {place}{advice}")
        index = pattern.index(region, size) + low // size
        access = Access(site.instruction, threads, index, size, low, high, site.strong)
        return Part(region, access, pattern)

    def _count(self, site: Site, parts: list[Part], verb: str) -> None:
        for space in ("global", "shared"):
            mine = [part for part in parts if part.region.space == space]
            if not mine:
                continue
            pattern, low = mine[0].pattern, mine[0].access.low
            if len(mine) > 1:  # one request may reach into several arrays
                mask = np.any([self.geometry.spread(p.pattern.lanes.mask) for p in mine], axis=0)
                pattern = Pattern(Lanes(self.geometry, mask), pattern.register, is_offset=False)
            counters, requests = self.counters[site.instruction], pattern.lanes.warps
            if verb == "updates":
                counters.atomic_requests += requests
                continue
            cost, size = pattern.cost(space == "shared", low, site.size)
            if space == "shared":
                counters.shared_requests += requests
                counters.shared_bank_conflicts += cost
            elif verb == "loads":
                counters.global_load_requests += requests
                counters.global_load_sectors += cost
                counters.global_load_bytes += size
            else:
                counters.global_store_requests += requests
                counters.global_store_sectors += cost
                counters.global_store_bytes += size

    def _share(self, lanes: Lanes, part: Part, values: Array) -> Array:
        """A part's share of one value for each active lane."""
        mine = part.pattern.lanes
        return values if mine is lanes else values[np.searchsorted(lanes.index, mine.index)]

    def _joined(self, lanes: Lanes, parts: list[Part], values: list[Array]) -> Array:
        joined = np.empty(lanes.count, values[0].dtype)
        for part, each in zip(parts, values, strict=True):
            joined[np.searchsorted(lanes.index, part.pattern.lanes.index)] = each.view(joined.dtype)
        return joined
