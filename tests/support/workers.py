"""What tests ask of a worker process, which must be able to import it."""

import threading

from distributed import Event, secede


def helper_threads():
    """How many threads halotile has started in this process."""
    return sum(thread.name.startswith("halotile") for thread in threading.enumerate())


def wait_for(event, seconds):
    """A task that ends when `event` is set, and lets its worker run others meanwhile."""
    secede()
    assert Event(event).wait(seconds)
