"""From addresses to the regions and items that they name, with bounds and alignment checked."""

from collections.abc import Callable, Iterator

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile.emulator._access import Part, Site
from halotile.emulator._clusters import OFFSET, RANK_SHIFT
from halotile.emulator._faults import Fault
from halotile.emulator._lanes import Geometry, Lanes
from halotile.emulator._limits import MAX_STACK
from halotile.emulator._ordering import Clock
from halotile.emulator._patterns import Pattern
from halotile.emulator._races import Access, Shadow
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

_PATTERNS = 32  # how many recent address registers are remembered


class Addressing:
    def __init__(self, find: Callable[[int], Region | None], overlaps: bool) -> None:
        self.regions: dict[int, Region] = {}
        self.clock = Clock()
        self.heap: AddressSpace | None = None
        self._find, self._overlaps = find, overlaps

    def start(self, geometry: Geometry, shared: list[Extent]) -> None:
        """Begin a batch, with new shared memory and stacks."""
        for region in self.regions.values():
            if region.shadow:
                region.shadow.settle()
        self.geometry = geometry
        self.clock.start(geometry)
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
            old, stride = stack, round_up(top + stack.stride, 32)

            def grown(per_byte: Array) -> Array:
                rows = per_byte.reshape(self.geometry.size, old.stride)
                return np.pad(rows, ((0, 0), (0, stride - old.stride))).reshape(-1)

            stack = self.add(LOCAL, Region("local", grown(old.data), []))
            stack.stride = stride
            stack.written = grown(np.zeros(0, bool) if old.written is None else old.written)
            stack.doubts = None if old.doubts is None else grown(old.doubts)
        stack.set_extents([Extent(0, top, "its local memory")])
        self._stack_top = top

    def stacks(self) -> list[Array]:
        """With a row for each lane: the bytes, whether they are set, and any doubts of them."""
        stack = self.regions[LOCAL]
        layers = (each for each in (stack.data, stack.written, stack.doubts) if each is not None)
        return [each.reshape(self.geometry.size, stack.stride) for each in layers]

    def parts(self, site: Site, lanes: Lanes, base: Array, offset: int, verb: str) -> list[Part]:
        window = WINDOWS.get(site.space)
        pattern = self._pattern(lanes, base, window is not None)
        if window:
            return [self._part(site, pattern, self.regions[window], pattern.low + offset, verb)]
        return list(self._generic_parts(site, pattern, offset, verb))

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
        is_mapped = region.space == "shared" and high > OFFSET and pattern.owners is None
        if is_mapped and site.may_be_remote:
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
