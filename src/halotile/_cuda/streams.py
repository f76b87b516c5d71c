"""The order of work among streams. Each function needs its GPU's context to be current."""

import threading
from collections import deque
from typing import Any

from halotile._cuda import driver

LEGACY = 1  # the handle of the default stream. Libraries also call it 0.
_WITHOUT_TIMING = 2  # an event's flag

_held = deque[tuple[Any, object]]()
_releasing = threading.Lock()


def is_capturing(stream: int) -> bool:
    return bool(driver.call("cuStreamIsCapturing", stream))


def order(first: int, then: int) -> None:
    """What `then` is given from now on waits for what `first` has been given."""
    event = _mark(first)
    try:
        driver.call("cuStreamWaitEvent", then, event, 0)
    finally:
        driver.call("cuEventDestroy", event)


def hold(owners: object, stream: int) -> None:
    """Keep arrays alive until a later call finds that the stream has passed this point.

    Their library knows nothing of the stream, and would give their memory to other work.
    """
    _held.append((_mark(stream), owners))
    with _releasing:
        while _held and not driver.api().cuEventQuery(_held[0][0])[0]:
            driver.call("cuEventDestroy", _held.popleft()[0])


def _mark(stream: int) -> Any:
    event = driver.call("cuEventCreate", _WITHOUT_TIMING)
    driver.call("cuEventRecord", event, stream)
    return event
