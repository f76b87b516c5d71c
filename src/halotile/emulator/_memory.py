"""Loads, stores and atomics for many lanes at once, each checked and counted."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile.emulator import _traffic
from halotile.emulator._access import Part, Site
from halotile.emulator._addressing import Addressing
from halotile.emulator._clusters import Visits
from halotile.emulator._doubts import Doubts
from halotile.emulator._faults import Fault
from halotile.emulator._hazards import Hazards, Overwrites, unset
from halotile.emulator._journal import Journal
from halotile.emulator._lanes import Geometry, Lanes
from halotile.emulator._regions import Extent
from halotile.emulator._report import Counters
from halotile.emulator._storage import Storage
from halotile.emulator._syntax import Instruction


class Memory(Addressing):
    """The memory of one run of a launch."""

    def __init__(self, storage: Storage, overlaps: bool, overwrites: Overwrites) -> None:
        super().__init__(storage.region, overlaps)
        self.counters: defaultdict[Instruction, Counters] = defaultdict(Counters)
        self.changes = 0  # lets the scheduler tell a loop that waits from one that works
        self.device_heap, self._earlier_heap = storage.device_heap, storage.device_heap.copy()
        self.prints = self.printed_before = 0  # calls of printf: in this run, and in earlier ones
        self.doubts = Doubts()
        self.hazards = Hazards(self.clock, self.doubts, overwrites)
        self.stored_doubts: Array | None = None  # of each byte of each lane of the next store
        self.loaded_doubts: list[Array | None] | None = None  # of a matrix instruction's loads
        self._journals: dict[int, Journal] = {}

    def start(self, geometry: Geometry, shared: list[Extent]) -> None:
        super().start(geometry, shared)
        self.visits = Visits(self.clock)
        self.doubts.start()

    def undo(self) -> None:
        """Put global memory back as it was before the launch."""
        for journal in self._journals.values():
            journal.undo()
        self.device_heap.restore(self._earlier_heap)

    def load(self, site: Site, lanes: Lanes, base: Array, offset: int) -> Array:
        """An item of `site.size` bytes for each active lane."""
        values, doubts = self.load_doubtful(site, lanes, base, offset)
        self._settle(doubts)
        return values

    def load_doubtful(
        self, site: Site, lanes: Lanes, base: Array, offset: int
    ) -> tuple[Array, Array | None]:
        """As `load`, with each byte's doubt in place of a fault."""
        parts = self._counted_parts(site, lanes, base, offset, "loads")
        values, doubts = [], None
        for part in parts:
            if (found := self.hazards.of_read(site, part)) is not None:
                doubts = np.zeros((lanes.count, site.size), np.int64) if doubts is None else doubts
                doubts[_places(lanes, part)] = found
            self._note_visit(part)
            values.append(part.region.items(site.size).take(part.access.items))
        return _joined(lanes, parts, values), doubts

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
        parts = self._counted_parts(site, lanes, base, offset, "stores")
        doubts, self.stored_doubts = self.stored_doubts, None
        for part in parts:
            region, access, _ = part
            items = region.items(site.size)
            new = values.view(items.dtype)[_places(lanes, part)]
            self._claim(part, "stores", new, in_flight)
            if doubts is not None:
                self.leave_doubts(lanes, [part], doubts)
            items[access.items] = new
            if region.shadow and not site.strong:
                stored = items.take(access.items)
                if stored.tobytes() != new.tobytes():
                    at = int((stored != new).argmax())
                    self.hazards.of_disagreement(part, at, region.shadow.last_writer(access, at))
        return parts

    def leave_doubts(self, lanes: Lanes, parts: list[Part], doubts: Array) -> None:
        """Give the bytes of a store their doubts. `doubts` has a row for each lane."""
        for part in parts:
            region, mine = part.region, doubts[_places(lanes, part)]
            if region.space == "global":
                self.doubts.matter(mine)
                continue
            if region.space == "shared":
                self.doubts.share(mine)
            if region.doubts is None:
                region.doubts = np.zeros(len(region.data), np.int64)
            part.rows(region.doubts)[part.access.items] = mine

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
        """An atomic. `apply(region, items, index, *operands)` returns what each lane found."""
        parts = self._counted_parts(site, lanes, base, offset, "updates")
        found = []
        for part in parts:
            if reads:
                self._require_set(part)
            self._claim(part, "updates", None)
            items, index = part.region.items(site.size), part.access.items
            before = items.take(index).tobytes()
            shares = (each[_places(lanes, part)] for each in operands)
            found.append(apply(part.region, items, index, *shares))
            self.changes += items.take(index).tobytes() != before
        return _joined(lanes, parts, found)

    def read(self, site: Site, part: Part) -> Array:
        """The items of a part from `scattered`."""
        self._settle(self.hazards.of_read(site, part))
        return part.region.items(part.access.size).take(part.access.items)

    def write(self, part: Part, values: Array) -> None:
        self.changes += 1
        items = part.region.items(part.access.size)
        self._claim(part, "stores", values.view(items.dtype))
        items[part.access.items] = values.view(items.dtype)

    def _settle(self, doubts: Array | None) -> None:
        """A matrix instruction passes on what is unset. For any other, every doubt matters."""
        if self.loaded_doubts is not None:
            self.loaded_doubts.append(doubts)
        if doubts is not None:
            (self.doubts.matter if self.loaded_doubts is None else self.doubts.share)(doubts)

    def _require_set(self, part: Part) -> None:
        region, access, _ = part
        if region.doubts is not None:
            self.doubts.matter(part.rows(region.doubts).take(access.items, axis=0))
        if region.written is not None:
            is_unset = ~np.all(part.rows(region.written).take(access.items, axis=0), axis=1)
        elif region.shadow and region.space == "shared":
            is_unset = region.shadow.unwritten(access)
        else:
            return
        if is_unset.any():
            raise unset(part, int(is_unset.argmax()), "updates")

    def _claim(self, part: Part, verb: str, new: Array | None, in_flight: bool = False) -> None:
        """Check and record that a part is about to be written."""
        region, access, _ = part
        if not region.writable:
            detail = f"{verb} {part.describe(0)}, which is read-only"
            raise Fault("out-of-bounds", access.threads[0], detail)
        items = region.items(access.size)
        if region.shadow and (clashes := region.shadow.write(access, items, new, in_flight)):
            self.hazards.of_write(part, clashes, verb)
        self._note_visit(part)
        if region.space == "global":
            self._journal(region.data).note(items, access.items)
            if region.written is not None:
                self._journal(region.written).note(part.rows(region.written), access.items)
        if region.written is not None:
            part.rows(region.written)[access.items] = True
        if region.doubts is not None:
            part.rows(region.doubts)[access.items] = 0

    def _journal(self, data: Array) -> Journal:
        if id(data) not in self._journals:
            self._journals[id(data)] = Journal(data)
        return self._journals[id(data)]

    def _note_visit(self, part: Part) -> None:
        if part.pattern and part.pattern.owners is not None:
            self.visits.note_remote(part.lanes, part.pattern.owners, part.access.instruction)

    def _counted_parts(
        self, site: Site, lanes: Lanes, base: Array, offset: int, verb: str
    ) -> list[Part]:
        parts = self.parts(site, lanes, base, offset, verb)
        _traffic.count(self.counters[site.instruction], site, parts, verb)
        return parts


def _places(lanes: Lanes, part: Part) -> Array | slice:
    """Where a part's lanes are among all the active ones."""
    return slice(None) if part.lanes is lanes else np.searchsorted(lanes.index, part.lanes.index)


def _joined(lanes: Lanes, parts: list[Part], values: list[Array]) -> Array:
    if len(parts) == 1:
        return values[0]
    joined = np.empty(lanes.count, values[0].dtype)
    for part, each in zip(parts, values, strict=True):
        joined[_places(lanes, part)] = each.view(joined.dtype)
    return joined
