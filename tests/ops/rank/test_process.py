"""The rank filters as guests in a process, and on arrays at the limits."""

from pathlib import Path

import numpy as np
import pytest
from support.processes import run

import halotile
from halotile._ops.rank.problem import MAX_WINDOW


def test_ctrl_c_stops_a_long_call_and_the_next_call_works():
    # The timer counts CPU time, as the limit does, so a busy machine cannot fail the test.
    used = run("""
    import signal
    rng = np.random.default_rng(0)
    x, speckled = rng.random((3000, 3000), "f4"), rng.random((301, 301)) < 0.5
    signal.signal(signal.SIGVTALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for function in (halotile.median_filter, halotile.maximum_filter):
        small = function(x[:9, :9], footprint=speckled)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        before = time.process_time()
        try:
            function(x, footprint=speckled)
        except KeyboardInterrupt:
            print(time.process_time() - before - 0.3)
        assert np.array_equal(function(x[:9, :9], footprint=speckled), small)
    """)
    assert [float(each) / 3 < 1 for each in used.split()] == [True, True]  # on each of 3 threads


@pytest.mark.parametrize("function", [halotile.median_filter, halotile.maximum_filter])
def test_cells_more_than_two_to_the_31_bytes_apart_are_read(function):
    x = np.zeros((5, 1 << 30), np.uint8)[:, -100:]  # pages that are never touched take no memory
    x[-1] = np.arange(100)
    assert (function(x, 3) == function(x.copy(), 3)).all()


@pytest.mark.parametrize("device", ["cpu", "emulator"])
def test_a_result_too_large_for_memory_is_refused(device):
    with pytest.raises(MemoryError):
        halotile.median_filter(np.broadcast_to(np.float32(0), (10**6, 10**6)), 3, device=device)


def test_the_page_states_the_limit():
    page = (Path(__file__).parents[3] / "docs" / "limits.md").read_text(encoding="utf-8")
    assert f"rank filter's window | {MAX_WINDOW:,} " in page
