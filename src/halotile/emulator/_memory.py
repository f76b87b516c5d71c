"""Loads, stores and atomics for many lanes at once, each checked and counted."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile.emulator._clusters import OFFSET, RANK_SHIFT, Visits
from halotile.emulator._faults import Fault
from halotile.emulator._lanes import Geometry, Lanes
from halotile.emulator._limits import MAX_STACK
from halotile.emulator._ordering import Clock
from halotile.emulator._patterns import Pattern
from halotile.emulator._races import Access, Conflict, Shadow
from halotile.emulator._regions import (
    LOCAL,
    REGION_SHIFT,
    SHARED,
    WINDOWS,
    AddressSpace,
    Extent,
    Region,
    base_of,
)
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

    @property
    def may_be_remote(self) -> bool:
        """Whether it can reach the shared memory of another block."""
        return self.space == "generic" or "shared::cluster" in self.instruction.opcode


class Part(NamedTuple):
    """The lanes of an instruction that touch one region."""

    region: Region
    access: Access
    pattern: Pattern | None = None  # None if the addresses do not come from a register

    @property
    def lanes(self) -> Lanes:
        assert self.pattern
        return self.pattern.lanes

    def describe(self, at: int) -> str:
        offset, stride = int(self.access.items[at]) * self.access.size, self.region.stride
        return self.region.describe(offset % stride if stride else offset, self.access.size)


class Memory:
    def __init__(self, find: Callable[[int], Region | None], overlaps: bool = False) -> None:
        self.regions: dict[int, Region] = {}
        self.clock = Clock()
        self.counters: defaultdict[Instruction, Counters] = defaultdict(Counters)
        self.changes = 0  # lets the scheduler tell a loop that waits from one that works
        self.allocations = self.heap_bytes = 0  # by malloc
        self.heap: AddressSpace | None = None
        self._find, self._overlaps = find, overlaps

    def start(self, geometry: Geometry, shared: list[Extent]) -> None:
        """Begin a batch, with new shared memory and stacks."""
        for region in self.regions.values():
            if region.shadow:
                region.shadow.settle()
        self.geometry = geometry
        self.clock.start(geometry)
        self.visits = Visits(self.clock)
        # The blocks that may be running beside the kernel before this one.
        self.early = np.full(geometry.blocks, True) if self._overlaps else None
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
        if number in self.regions:
            return self.regions[number]
        found = self._find(number) or (self.heap.region(number) if self.heap else None)
        return found and self.add(number, found)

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
        stack.set_extents([Extent(0, top, "its local memory")])
        self._stack_top = top

    def stacks(self) -> Array:
        """A row of bytes for each lane."""
        stack = self.regions[LOCAL]
        return stack.data.reshape(self.geometry.size, stack.stride)

    def load(self, site: Site, lanes: Lanes, base: Array, offset: int) -> Array:
        """An item of `site.size` bytes for each active lane."""
        parts = self.parts(site, lanes, base, offset, "loads")
        for part in parts if site.is_checked else ():
            self._check_read(site, part)
        values = [part.region.items(site.size).take(part.access.items) for part in parts]
        return values[0] if len(parts) == 1 else self._joined(lanes, parts, values)

    def read(self, site: Site, part: Part) -> Array:
        """The items of a part from `scattered`."""
        self._check_read(site, part)
        return part.region.items(part.access.size).take(part.access.items)

    def write(self, part: Part, values: Array) -> None:
        self.changes += 1
        items = part.region.items(part.access.size)
        self._claim(part, "stores", values.view(items.dtype))
        items[part.access.items] = values.view(items.dtype)

    def check_load(self, site: Site, lanes: Lanes, base: Array, offset: int) -> None:
        """Look for a race or for unwritten memory, without reading or counting."""
        for part in self.parts(site, lanes, base, offset, "loads", counts=False):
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
        parts = self.parts(site, lanes, base, offset, "stores")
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
        parts = self.parts(site, lanes, base, offset, "updates")
        found = []
        for part in parts:
            shadow, access = part.region.shadow, part.access
            if reads and shadow and part.region.space == "shared":
                self._require_written(part, shadow.unwritten(access), "updates")
            elif reads and (unset := _unset(part)) is not None:
                self._require_written(part, np.any(unset, axis=1), "updates")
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
                self._note_visit(part)
            except Conflict as conflict:
                doing = f"loads {part.describe(conflict.at)}"
                raise conflict.fault(access, doing, self.clock) from None
            if region.space == "global":
                unwritten = _unset(part)
            if unwritten is not None:
                missing = unwritten.repeat(access.size // unwritten.shape[1], axis=1)
                missing &= np.repeat(site.needed, access.size // len(site.needed))
                if any(site.may_pad):
                    missing &= ~self._padding(site, part, region.shadow)
                if access.agent is None and part.pattern is None:
                    missing &= missing.all(axis=1, keepdims=True)  # a bulk copy moves padding too
                self._require_written(part, np.any(missing, axis=1), "loads")

    def _padding(self, site: Site, part: Part, shadow: Shadow) -> Array:
        """The bytes of a load that may be padding: those after the written start of a member."""
        region, access, _ = part
        unit = next((min(e.align, 8) for e in region.extents if e.end > access.low), 1)
        unit = unit if region.written is None else 8
        starts = (access.items[:, None] * site.size + np.arange(site.size)) // unit * unit
        if region.written is None:
            is_written = ~shadow.unwritten(access._replace(items=starts.reshape(-1), size=1))
        else:
            is_written = region.written[starts]
        may_pad = np.repeat(site.may_pad, site.size // len(site.may_pad))
        return np.asarray(is_written.reshape(starts.shape) & may_pad)

    def _require_written(self, part: Part, unwritten: Array, verb: str) -> None:
        if unwritten.any():
            at = int(unwritten.argmax())
            writer = "no thread" if part.region.space == "shared" else "nothing"
            detail = f"{verb} {part.describe(at)}, which {writer} has written yet"
            raise Fault("uninitialized", part.access.threads[at], detail)

    def _claim(self, part: Part, verb: str, new: Array | None, in_flight: bool = False) -> None:
        region, access, _ = part
        if not region.writable:
            detail = f"{verb} {part.describe(0)}, which is read-only"
            raise Fault("out-of-bounds", access.threads[0], detail)
        if region.written is not None:
            _flags(region.written, access.size)[access.items] = True
        if region.shadow:
            try:
                region.shadow.write(access, region.items(access.size), new, in_flight)
                self._note_visit(part)
            except Conflict as conflict:
                doing = f"{verb} {part.describe(conflict.at)}"
                raise conflict.fault(access, doing, self.clock) from None

    def _note_visit(self, part: Part) -> None:
        if part.pattern and part.pattern.owners is not None:
            self.visits.note_remote(part.lanes, part.pattern.owners, part.access.instruction)

    def _compare(self, part: Part, stored: Array, new: Array) -> None:
        """Lanes of one store that share an address must agree on the value."""
        if stored.tobytes() != new.tobytes():
            assert part.region.shadow
            at = int((stored != new).argmax())
            other = self.clock.origin(part.region.shadow.last_writer(part.access, at))
            detail = f"stores {part.describe(at)}, where {{other}} stores a different value"
            raise Fault("race", part.access.threads[at], detail, other)

    def parts(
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
            region, low = self.locate(site, address, pattern.lanes.first(), verb)
            yield self._part(site, pattern, region, low, verb)

    def locate(self, site: Site, address: int, thread: int, verb: str) -> tuple[Region, int]:
        """The region that a generic or global address leads to, and the offset in it."""
        region = self.region(address >> REGION_SHIFT)
        if region is None or (site.space != "generic" and region.space in WINDOWS):
            place = "through a null pointer" if abs(address) < 2**32 else "outside all arrays"
            usual = "out-of-bounds", f"{place}, at address {address:#x}"
            kind, place = (self.heap and self.heap.stray(address)) or usual
            raise Fault(kind, thread, f"{verb} {site.size} bytes {place}")
        return region, address - base_of(address >> REGION_SHIFT)

    def scattered(
        self,
        site: Site,
        region: Region,
        threads: Array | int,
        offsets: Array,
        size: int,
        verb: str,
        blocks: Array | int = 0,
        agent: int | None = None,
    ) -> Part:
        """Items that the copy engine or the tensor cores touch, in the memory of some blocks."""
        threads = np.full(len(offsets), threads) if isinstance(threads, int) else threads
        low, high = int(offsets.min()), int(offsets.max()) + size
        if (low | int(offsets[0])) % size or not region.holds(low, high):
            self._check_places(region, threads, offsets, size, verb)
        self._check_early(region, threads, verb)
        items = (offsets + blocks * region.stride) // size
        return Part(
            region, Access(site.instruction, threads, items, size, low, high, site.strong, agent)
        )

    def _part(self, site: Site, pattern: Pattern, region: Region, low: int, verb: str) -> Part:
        size, threads = site.size, pattern.lanes.threads
        high = low + pattern.high - pattern.low + size
        if (
            region.space == "shared"
            and high > OFFSET
            and pattern.owners is None
            and site.may_be_remote
        ):
            remote = self._in_cluster(pattern, low)
            return self._part(site, remote, region, remote.low, verb)
        if (pattern.differing_bits | low) & (size - 1) or not region.holds(low, high):
            offsets = pattern.active.astype(np.int64) - pattern.low + low
            self._check_places(region, threads, offsets, size, verb)
        self._check_early(region, threads, verb)
        index = pattern.index(region, size) + low // size
        access = Access(site.instruction, threads, index, size, low, high, site.strong)
        return Part(region, access, pattern)

    def _in_cluster(self, pattern: Pattern, low: int) -> Pattern:
        """Addresses that may come from `mapa`, as offsets and the blocks that they lead to."""
        lanes, blocks = pattern.lanes, self.geometry.cluster.size
        addresses = pattern.all.astype(np.int64) - pattern.low + low
        ranks = (addresses >> RANK_SHIFT) - 1
        is_mapped = (ranks >= 0) & (ranks < blocks)
        remote = Pattern(lanes, np.where(is_mapped, addresses & OFFSET, addresses), is_offset=False)
        others = lanes.rows - lanes.rows % blocks + lanes.pick(ranks)
        remote.owners = np.where(lanes.pick(is_mapped), others, lanes.rows)
        return remote

    def _check_places(
        self, region: Region, threads: Array, offsets: Array, size: int, verb: str
    ) -> None:
        checks = (
            ("misaligned", offsets % size != 0, f": the address must be a multiple of {size}"),
            ("out-of-bounds", region.outside(offsets, size), ""),
        )
        for kind, is_bad, advice in checks:
            if is_bad.any():
                offset, thread = int(offsets[is_bad.argmax()]), threads[is_bad.argmax()]
                number = next(key for key, each in self.regions.items() if each is region)
                heap = self.heap if region.space == "global" and kind != "misaligned" else None
                if heap and (found := heap.stray(base_of(number) + offset)):
                    raise Fault(found[0], thread, f"{verb} {size} bytes {found[1]}")
                raise Fault(kind, thread, f"{verb} {region.describe(offset, size)}{advice}")

    def _check_early(self, region: Region, threads: Array, verb: str) -> None:
        if self.early is not None and region.space == "global" and region.writable:
            is_early = self.early[(threads - self.geometry.first_thread) // self.geometry.width]
            if is_early.any():
                detail = "before griddepcontrol.wait, while the kernel ahead may be running"
                raise Fault("race", threads[is_early.argmax()], f"{verb} global memory {detail}")

    def _count(self, site: Site, parts: list[Part], verb: str) -> None:
        for space in ("global", "shared"):
            mine = [part for part in parts if part.region.space == space]
            if not mine:
                continue
            pattern, low = mine[0].pattern, mine[0].access.low
            assert pattern
            if len(mine) > 1:  # one request may reach into several arrays
                mask = np.any([self.geometry.spread(p.lanes.mask) for p in mine], axis=0)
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
        mine = part.lanes
        return values if mine is lanes else values[np.searchsorted(lanes.index, mine.index)]

    def _joined(self, lanes: Lanes, parts: list[Part], values: list[Array]) -> Array:
        joined = np.empty(lanes.count, values[0].dtype)
        for part, each in zip(parts, values, strict=True):
            joined[np.searchsorted(lanes.index, part.lanes.index)] = each.view(joined.dtype)
        return joined


def _flags(written: Array, size: int) -> Array:
    return written[: len(written) // size * size].reshape(-1, size)


def _unset(part: Part) -> Array | None:
    """For each lane, which of its bytes of global memory nothing has written. None if all are."""
    if part.region.written is None:
        return None
    is_set = _flags(part.region.written, part.access.size).take(part.access.items, axis=0)
    return None if is_set.all() else ~is_set
