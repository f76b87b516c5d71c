"""What becomes of an access that races or finds nothing written: a fault, a warning or a doubt.

A store may race with a load that ran long before, whose value has since been used or dropped. To
find out which, the launch is run again, and that load then gives a doubt.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._access import Part, Site
from halotile.emulator._doubts import RACE, UNSET, VOLATILE, Doubts
from halotile.emulator._faults import Fault
from halotile.emulator._ordering import IN_FLIGHT, STRONG, THREAD, TIME_SHIFT, Clock
from halotile.emulator._races import Clash
from halotile.emulator._syntax import Instruction


class Overwrite(NamedTuple):
    """Bytes that a store changed with nothing to order it after some load."""

    offsets: Array  # in order
    lanes: Array  # of the store, for each byte
    store: Part
    verb: str
    level: int


Overwrites: TypeAlias = dict[int, dict[int, Overwrite]]  # by the time of the load, then the store


class RunAgain(Exception):
    """The first run of a launch has met an overwrite."""


def _is_volatile(instruction: Instruction) -> bool:
    return ".volatile" in instruction.opcode


class Hazards:
    def __init__(self, clock: Clock, doubts: Doubts, known: Overwrites) -> None:
        self._clock, self._doubts, self._known = clock, doubts, known
        self.found: Overwrites = defaultdict(dict)  # those that are not known yet

    def of_read(self, site: Site, part: Part) -> Array | None:
        """Check a read. Return the doubt of each byte of each lane, if any."""
        region, access, _ = part
        clash, unwritten = region.shadow.read(access) if region.shadow else (None, None)
        found: list[Array] = []

        def doubt(is_bad: Array, level: int, explain: Callable[[Part, int], Fault]) -> None:
            if len(lanes := np.flatnonzero(is_bad.any(axis=1))):
                few = part.only(lanes)
                numbers = np.zeros(len(is_bad), np.int64)
                numbers[lanes] = self._doubts.new(len(lanes), level, lambda at: explain(few, at))
                found.append(is_bad * numbers[:, None])

        if clash and (clash := self._unforgiven(part, clash, "loads")):
            doubt(*self._racing_read(part, clash))
        if region.shadow and self._known:
            for overwrite in self._known.get(len(self._clock.events) - 1, {}).values():
                doubt(*self._overwritten_read(part, overwrite))
        if region.written is not None:
            is_set = part.rows(region.written).take(access.items, axis=0)
            unwritten = None if is_set.all() else ~is_set
        if unwritten is not None:
            doubt(_missing(site, part, unwritten), UNSET, unset)
        if region.doubts is not None:
            held = part.rows(region.doubts).take(access.items, axis=0)
            if held.any():
                found.append(held)
        return np.asarray(np.max(found, axis=0)) if found else None

    def of_write(self, part: Part, clashes: list[Clash], verb: str) -> None:
        for each in clashes:
            if not (clash := self._unforgiven(part, each, verb)):
                continue
            if clash.did != "read":
                raise self._race(part, int(clash.lanes[0]), int(clash.stamps[0]), clash.did, verb)
            times = clash.stamps >> TIME_SHIFT
            for time in np.unique(times).tolist():
                self._note_overwrite(part, clash.only(times == time), verb)
        if self.found and not self._known:
            raise RunAgain

    def of_disagreement(self, part: Part, at: int, stamp: int) -> None:
        """Lanes of one store give one address different values."""
        detail = f"stores {part.describe(at)}, where {{other}} stores a different value"
        instruction, other = part.access.instruction, self._clock.origin(stamp)
        fault = Fault("race", part.access.threads[at], detail, other, instruction)
        if not _is_volatile(instruction):
            raise fault
        self._doubts.warn(fault)

    def _unforgiven(self, part: Part, clash: Clash, verb: str) -> Clash | None:
        """Warn of the races that a GPU gets right today, and return the others."""
        access, clock = part.access, self._clock
        if clash.did not in ("read", "wrote"):
            return clash
        threads, theirs = access.threads[clash.lanes], self._are_volatile(clash.stamps)
        mine, is_done = _is_volatile(access.instruction), clash.stamps < IN_FLIGHT
        is_meant = (theirs & access.strong) | (mine & (clash.stamps & STRONG != 0))
        in_one_warp = is_done & ((clash.stamps & THREAD) // WARP == threads // WARP)
        is_mild = in_one_warp & (mine | theirs | clock.shuffled_since(clash.stamps, threads))
        if mine and verb == "stores" and clash.did == "wrote":
            is_mild |= theirs
        is_mild &= ~is_meant
        if is_mild.any() and ("race", access.instruction) not in self._doubts.warnings:
            at = is_mild.argmax()
            hazard = self._race(part, int(clash.lanes[at]), int(clash.stamps[at]), clash.did, verb)
            if in_one_warp[at]:
                hazard.detail += ": the lanes of a warp may run apart, so use __syncwarp"
            self._doubts.warn(hazard)
        is_left = ~(is_mild | is_meant)
        return clash.only(is_left) if is_left.any() else None

    def _are_volatile(self, stamps: Array) -> Array:
        times, inverse = np.unique(stamps >> TIME_SHIFT, return_inverse=True)
        instructions = (self._clock.origin(time << TIME_SHIFT)[1] for time in times.tolist())
        return np.array([_is_volatile(each) for each in instructions])[inverse]

    def _level(self, part: Part, clash: Clash) -> int:
        both = _is_volatile(part.access.instruction) and self._are_volatile(clash.stamps).all()
        return VOLATILE if both else RACE

    def _racing_read(
        self, part: Part, clash: Clash
    ) -> tuple[Array, int, Callable[[Part, int], Fault]]:
        size = part.access.size
        is_bad = np.zeros((len(part.access.items), size // clash.size), bool)
        is_bad[clash.lanes, clash.cells] = True
        stamps, did = clash.stamps[np.unique(clash.lanes, return_index=True)[1]], clash.did

        def explain(few: Part, at: int) -> Fault:
            return self._race(few, at, int(stamps[at]), did, "loads")

        return is_bad.repeat(clash.size, axis=1), self._level(part, clash), explain

    def _note_overwrite(self, part: Part, clash: Clash, verb: str) -> None:
        stamp, now = int(clash.stamps[0]), len(self._clock.events)
        if not self._clock.origin(stamp)[1].opcode.startswith(("ld.", "ldu.")):
            raise self._race(part, int(clash.lanes[0]), stamp, "read", verb)
        load = stamp >> TIME_SHIFT
        if now in self._known.get(load, ()):
            return
        starts = part.access.items[clash.lanes] * part.access.size + clash.cells * clash.size
        offsets, firsts = np.unique(starts[:, None] + np.arange(clash.size), return_index=True)
        lanes = clash.lanes[firsts // clash.size]
        if earlier := self.found[load].get(now):  # each of a cell's two readers may clash
            offsets, firsts = np.unique(np.append(offsets, earlier.offsets), return_index=True)
            lanes = np.append(lanes, earlier.lanes)[firsts]
        store = part._replace(pattern=None)
        self.found[load][now] = Overwrite(offsets, lanes, store, verb, self._level(part, clash))

    def _overwritten_read(
        self, part: Part, overwrite: Overwrite
    ) -> tuple[Array, int, Callable[[Part, int], Fault]]:
        offsets, store = part.byte_offsets, overwrite.store
        places = np.searchsorted(overwrite.offsets, offsets).clip(max=len(overwrite.offsets) - 1)
        writers = overwrite.lanes[places]
        is_bad = overwrite.offsets[places] == offsets
        is_bad &= store.access.threads[writers] != part.access.threads[:, None]
        culprits = writers[np.arange(len(writers)), is_bad.argmax(axis=1)][is_bad.any(axis=1)]
        time = len(self._clock.events) - 1

        def explain(few: Part, at: int) -> Fault:
            stamp = time << TIME_SHIFT | int(few.access.threads[at])
            return self._race(store, int(culprits[at]), stamp, "read", overwrite.verb)

        return is_bad, overwrite.level, explain

    def _race(self, part: Part, at: int, stamp: int, did: str, verb: str) -> Fault:
        geometry, other = self._clock.geometry, self._clock.origin(stamp)
        thread, span = int(part.access.threads[at]), geometry.width * geometry.cluster.size
        if did == "wrote unfenced":
            reason = "wrote ({there}) with no fence.proxy.async after it"
        elif stamp >= IN_FLIGHT and did == "read":
            reader = "wgmma" if other[1].opcode.startswith("wgmma") else "copy"
            reason = f"may still be reading ({{there}}): wait for its {reader} first"
        elif stamp >= IN_FLIGHT:
            reason = "is still copying to ({there}): wait for the copy first"
        elif other[0] // span == thread // span:
            reason = f"{did} ({{there}}) with no barrier between them"
        else:
            reason = f"{did} ({{there}}); blocks run in any order"
        detail = f"{verb} {part.describe(at)}, which {{other}} {reason}"
        return Fault("race", thread, detail, other, part.access.instruction)


def unset(part: Part, at: int, verb: str = "loads") -> Fault:
    writer = "no thread" if part.region.space == "shared" else "nothing"
    detail = f"{verb} {part.describe(at)}, which {writer} has written yet"
    return Fault("uninitialized", part.access.threads[at], detail, at=part.access.instruction)


def _missing(site: Site, part: Part, unwritten: Array) -> Array:
    """The unwritten bytes of a read, less those that may be the padding of a struct."""
    region, access, pattern = part
    missing = unwritten.repeat(access.size // unwritten.shape[1], axis=1)
    if pattern is None and not access.instruction.opcode.startswith("wgmma"):  # a bulk copy
        return np.asarray(missing & missing.all(axis=1, keepdims=True))
    if any(site.may_pad):  # padding follows the written start of a member
        if region.written is None:
            assert region.shadow
            unit = next((min(e.align, 8) for e in region.extents if e.end > access.low), 1)
            starts = access._replace(items=part.byte_offsets.reshape(-1) // unit * unit, size=1)
            is_begun = ~region.shadow.unwritten(starts).reshape(missing.shape)
        else:
            is_begun = region.written[part.byte_offsets // site.member_size * site.member_size]
        missing &= ~(is_begun & np.repeat(site.may_pad, access.size // len(site.may_pad)))
    return missing
