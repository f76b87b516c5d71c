"""How calls on a GPU are timed: on the GPU alone, or as the caller waits."""

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from halotile._bench.cuda.card import Card
from halotile._bench.cuda.suite import Entrant

_QUEUED_CALLS = 12
_WAITED_CALLS = 200
_TURN_SECONDS = 4e-3  # slower calls are repeated less often
_LEAST_PAUSE = 2e-4
_TRIES = 3  # to queue a turn's calls before the pause ends


class Timing(NamedTuple):
    seconds: float  # of one call
    host_seconds: float  # that one call takes to return
    waits: bool  # the calls could not be queued ahead, so `seconds` holds some of the host's cost


def measure(
    card: Card, entrants: Sequence[Entrant], rounds: int = 5, waited: bool = False
) -> list[Timing]:
    """The medians over `rounds`, in each of which every entrant has a turn."""
    rotation = _Rotation()
    turns = [_Turn(card, entrant, rotation, waited) for entrant in entrants]
    samples = [[turn.take() for turn in turns] for _ in range(rounds)]
    return [
        Timing(
            statistics.median(each.seconds for each in own),
            statistics.median(each.host_seconds for each in own),
            sum(each.waits for each in own) > rounds / 2,
        )
        for own in zip(*samples, strict=True)
    ]


def settings_of(entrant: Entrant) -> contextlib.AbstractContextManager[object]:
    return entrant.settings() if entrant.settings else contextlib.nullcontext()


class _Rotation:
    """Entrants share it, so that none finds in the cache what another has just read."""

    def __init__(self) -> None:
        self._position = 0

    def next_calls(self, entrant: Entrant, count: int) -> list[Callable[[], object]]:
        first, self._position = self._position, self._position + count
        return [entrant.calls[i % len(entrant.calls)] for i in range(first, first + count)]


class _Turn:
    def __init__(self, card: Card, entrant: Entrant, rotation: _Rotation, waited: bool) -> None:
        self._card, self._entrant, self._rotation = card, entrant, rotation
        self._events = card.event(), card.event()
        self._count, self._always_waits = 1, False
        with settings_of(entrant):
            first = self._waited()
        most = _WAITED_CALLS if waited else _QUEUED_CALLS
        self._count = max(2, min(most, int(_TURN_SECONDS * (1 + waited) / first.seconds)))
        self._pause = _LEAST_PAUSE + min(1.2 * self._count * first.host_seconds, _TURN_SECONDS)
        self._time = self._waited if waited else self._queued

    def take(self) -> Timing:
        with settings_of(self._entrant):
            return self._time()

    def _waited(self) -> Timing:
        self._card.synchronize()
        start = time.perf_counter()
        host_seconds = self._call()
        self._card.synchronize()
        return Timing((time.perf_counter() - start) / self._count, host_seconds, False)

    def _queued(self) -> Timing:
        """The calls queue up behind a pause, and then run with no gaps between them."""
        before, after = self._events
        for _ in range(1 if self._always_waits else _TRIES):
            self._card.pause(_LEAST_PAUSE if self._always_waits else self._pause)
            before.record()
            host_seconds = self._call()
            after.record()
            late = bool(before.query())
            after.synchronize()
            if not late:
                break
            self._pause *= 2.5
        self._always_waits = late
        return Timing(before.elapsed_time(after) / 1e3 / self._count, host_seconds, late)

    def _call(self) -> float:
        calls = self._rotation.next_calls(self._entrant, self._count)
        start = time.perf_counter()
        for call in calls:
            call()
        return (time.perf_counter() - start) / self._count
