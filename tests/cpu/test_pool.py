import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from halotile._core.elements import int64
from halotile._core.machine import this_cpu
from halotile._core.threads import using_threads
from halotile._cpu import pool
from halotile._cpu.compiler import compiled
from halotile._cpu.pool import Job, Series, checkpoint, run_python

WORDS = 512


class Nothing(NamedTuple):
    pass


def count_visits(k, _):
    """Also fills the scratch, and counts what another thread has overwritten meanwhile."""
    visits, clashes, places = k.arrays(int64, int64, int64)
    scratch = k.scratch.cast(int64)
    mark = visits.address + k.task
    with k.loop(WORDS) as n:
        (scratch + n).atomic("xchg", mark)
    with k.loop(WORDS) as n:
        clashes[k.task] += (scratch + n).atomic_load().differs(mark).to(int64)
    (visits + k.task).atomic("add", 1)
    places[k.task] = scratch.address


def scratch_used(tasks, seconds=1e-3):
    """Runs a job, and checks that each task ran once with the scratch to itself."""
    kernel = compiled(count_visits, None, this_cpu().target)
    visits, clashes, places = np.zeros((3, tasks), np.int64)
    job = Job(kernel, Nothing(), tasks=tasks, seconds=seconds, scratch_bytes=8 * WORDS)
    job(visits, clashes, places)
    assert (visits == 1).all()
    assert not clashes.any()
    return set(places.tolist())


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("tasks", [0, 1, 2, 7, 1000])
@pytest.mark.parametrize("seconds", [1e-3, 10.0], ids=["at once", "in slices"])
def test_each_task_runs_once_with_aligned_scratch_of_its_own(threads, tasks, seconds):
    with using_threads(threads):
        places = scratch_used(tasks, seconds)
    assert len(places) <= threads
    assert not any(place % 64 for place in places)


def add_mirrored(k, _):
    x, _, out, term = k.arrays(int64, int64, int64, int64)
    out[k.task] = x[WORDS - 1 - k.task] + term[0]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("seconds", [1e-6, 1e-3, 0.12, 1.0])
def test_each_job_of_a_series_sees_all_that_the_last_one_wrote(threads, seconds):
    kernel = compiled(add_mirrored, None, this_cpu().target)
    job = Job(kernel, Nothing(), tasks=WORDS, seconds=seconds)
    series = Series([(job, (1 + n % 2, 0, 2 - n % 2), [np.array([n])]) for n in range(6)])
    for start in (0, 1000):
        values = np.arange(start, start + WORDS)
        with using_threads(threads):
            series(None, values, np.empty_like(values))
        np.testing.assert_array_equal(values, np.arange(WORDS) + start + sum(range(6)))


def test_workers_take_a_share_of_a_large_job_and_none_of_a_small_one():
    with using_threads(2):
        assert any(len(scratch_used(5000)) == 2 for _ in range(1000))
        assert len(scratch_used(5000, seconds=1e-6)) == 1


def test_callers_that_overlap_share_no_task_and_no_scratch():
    def call(number):
        with using_threads(2 + number % 3):
            for tasks in range(1, 80):
                scratch_used(tasks)

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(8)))


def test_the_caller_does_all_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    done = []
    with using_threads(4):
        assert len(scratch_used(100)) == 1
        run_python(done.append, 10)
    assert done == list(range(10))


def test_python_tasks_run_once_each_and_side_by_side():
    gate, done = threading.Barrier(3), []

    def task(number):
        gate.wait(timeout=300)
        done.append(number)

    with using_threads(3):
        run_python(task, 30)
    assert sorted(done) == list(range(30))


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_in_a_python_task_stops_the_rest_and_reaches_the_caller(error):
    before = threading.active_count()

    def task(number):
        if number == 5:
            raise error

    with using_threads(3), pytest.raises(error):
        run_python(task, 10**15)
    assert threading.active_count() == before


def test_a_helper_leaves_a_long_python_task_at_a_checkpoint_once_the_caller_is_interrupted():
    caller, both, finished = threading.current_thread(), threading.Barrier(2, timeout=60), []

    def task(number):
        both.wait()
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        for _ in range(3000):
            checkpoint()
            time.sleep(0.01)
        finished.append(number)

    with using_threads(2), pytest.raises(KeyboardInterrupt):
        run_python(task, 2)
    assert not finished
