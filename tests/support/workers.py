"""What tests ask of a worker process, which must be able to import it."""

import threading


def helper_threads():
    """How many threads halotile has started in this process."""
    return sum(thread.name.startswith("halotile") for thread in threading.enumerate())


def wait_for(event, seconds):
    """A task that ends when `event` is set, and lets its worker run others meanwhile."""
    from distributed import Event, secede

    secede()
    assert Event(event).wait(seconds)
