"""The thread pool: jobs of generated code, and plain Python tasks.

Workers are Python threads that spin in generated code, without the GIL, for a moment after each
call and then sleep. Whenever the caller is back in Python no worker is in its call, so Ctrl-C or
any other exception can free the buffers at once.
"""

import ctypes
import itertools
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from halotile._core.arrays import CACHE_LINE, address
from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile._core.machine import this_cpu
from halotile._core.threads import get_num_threads
from halotile._cpu import records, runtime
from halotile._cpu.compiler import compiled
from halotile._cpu.language import MAX_ARRAYS

_SECONDS_PER_THREAD = 4e-6  # less work than this does not repay fetching another thread
_SLICE_SECONDS = 0.1  # how long a caller stays out of Python, and so deaf to Ctrl-C
_PAGE = 4096
_TUPLE_ITEMS = tuple.__basicsize__  # where CPython keeps them, in bytes
# (board, steps, arrays, scratch)
_Leader = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p
)
_STEP = struct.Struct(f"{runtime.STEP_WORDS}q")
_LAST_STEP = bytes(8)
_IN_ORDER = range(MAX_ARRAYS)

T = TypeVar("T")


def useful_threads(seconds: float, most: int) -> int:
    """How many threads, of up to `most`, a job gets that would take one thread so long."""
    return max(1, min(most, int(seconds / _SECONDS_PER_THREAD)))


class _Batch(NamedTuple):
    """What a caller runs without coming back to Python."""

    steps: bytes  # as `runtime` reads them
    workers: int
    scratch_bytes: int  # of all the seats
    seconds: float

    def then(self, other: "_Batch") -> "_Batch":
        return _Batch(
            self.steps.removesuffix(_LAST_STEP) + other.steps,
            max(self.workers, other.workers),
            max(self.scratch_bytes, other.scratch_bytes),
            self.seconds + other.seconds,
        )


class _Work:
    def __init__(self) -> None:
        self._whole: dict[int, list[_Batch]] = {}  # by the number of threads, if one batch is all

    def __call__(self, *arrays: Array | None) -> None:
        local, threads = _local, get_num_threads()
        pool = local.team or _pool or _start()
        for steps, workers, size, _ in self._whole.get(threads) or self._batches(threads):
            scratch = local.scratch  # the name also keeps it alive if a signal handler replaces it
            if scratch.size < size:
                scratch = local.scratch = _Memory.of(size)
            if workers:
                pool.wake(workers)
            pool.lead(pool.board, steps, arrays, scratch.start)

    def _batches(self, threads: int) -> Iterator[_Batch]:
        slices, is_whole = self._slices(threads), True
        if (batch := next(slices, None)) is None:
            return
        for each in slices:
            if batch.seconds + each.seconds <= _SLICE_SECONDS:
                batch = batch.then(each)
                continue
            yield batch
            batch, is_whole = each, False
        if is_whole:
            self._whole[threads] = [batch]
        yield batch

    def _slices(self, threads: int) -> Iterator[_Batch]:
        """Batches of one step each."""
        raise NotImplementedError


class Job(_Work):
    """A kernel bound to its numbers. Calling it with arrays runs every task.

    `numbers` is a NamedTuple of ints, floats and other such tuples. `seconds` estimates all the
    tasks on one thread. A task should take from a few µs to a few ms, and write only its own part
    of the result. An array that the kernel never reads may be None.
    """

    def __init__(
        self,
        kernel: int,
        numbers: tuple[Any, ...],
        *,
        tasks: int,
        seconds: float,
        scratch_bytes: int = 0,
    ) -> None:
        super().__init__()
        self._kernel, self._tasks, self._seconds = kernel, tasks, max(seconds, 1e-9)
        self._numbers = records.packed(numbers)
        self._stride = round_up(scratch_bytes, _PAGE) + 2 * CACHE_LINE

    def _slices(self, threads: int, places: Sequence[int] = _IN_ORDER) -> Iterator[_Batch]:
        tasks, size = self._tasks, _STEP.size + len(self._numbers)
        seats = useful_threads(self._seconds, min(threads, tasks))
        most = seats * max(1, int(tasks * _SLICE_SECONDS / self._seconds))
        places = [*places, *[0] * (MAX_ARRAYS - len(places))]
        for first in range(0, tasks, most):
            end = min(first + most, tasks)
            header = _STEP.pack(self._kernel, first, end, seats, self._stride, size, *places)
            seconds = self._seconds * (end - first) / (tasks * seats)
            yield _Batch(
                header + self._numbers + _LAST_STEP, seats - 1, seats * self._stride, seconds
            )


class Series(_Work):
    """Jobs that run one after another, with no Python in between.

    Each comes with the places of its first arrays among those that the series is called with, and
    with the rest of its arrays, which are the same in every call.
    """

    def __init__(self, jobs: Sequence[tuple[Job, Sequence[int], Sequence[Array]]]) -> None:
        super().__init__()
        self._jobs = jobs

    def _slices(self, threads: int) -> Iterator[_Batch]:
        for job, places, constants in self._jobs:
            yield from job._slices(threads, [*places, *(-address(each) for each in constants)])


def run_python(task: Callable[[int], None], tasks: int) -> None:
    """Call `task(0)` … `task(tasks - 1)` on all threads. It pays if they release the GIL."""
    numbers, errors = itertools.count(), list[BaseException]()

    def work() -> None:
        try:
            while not errors and (number := next(numbers)) < tasks:
                task(number)
        except BaseException as error:
            errors.append(error)

    def assist() -> None:
        _local.errors = errors
        work()

    helpers = [threading.Thread(target=assist) for _ in range(min(tasks, get_num_threads()) - 1)]
    started = [helper for helper in helpers if _try_to_start(helper)]
    work()
    for helper in started:
        while helper.is_alive():
            try:
                helper.join()
            except KeyboardInterrupt as interrupt:
                errors.append(interrupt)
    if errors:
        raise errors[0]


def checkpoint() -> None:
    """End a long task of `run_python` if the call has failed. Only its caller sees Ctrl-C."""
    if _local.errors:
        raise InterruptedError


@dataclass(frozen=True, slots=True)
class _Memory:
    start: int  # an address, on a page boundary
    size: int
    owner: Array

    @staticmethod
    def of(size: int) -> "_Memory":
        owner = np.empty(size + _PAGE, np.uint8)
        return _Memory(round_up(address(owner), _PAGE), size, owner)


def _new_board() -> _Memory:
    memory = _Memory.of(8 * runtime.BOARD_WORDS)
    memory.owner[:] = 0
    words = (ctypes.c_uint64 * runtime.BOARD_WORDS).from_address(memory.start)
    words[runtime.YIELD_FUNCTION], words[runtime.NONE] = _yield_function(), id(None)
    return memory


class _Pool:
    def __init__(self) -> None:
        target = this_cpu().target
        words = ctypes.c_uint64
        self.lead = _Leader(compiled(runtime.lead, _TUPLE_ITEMS, target))
        self._serve = ctypes.CFUNCTYPE(None, words, words)(compiled(runtime.serve, None, target))
        self._memory = _new_board()
        self.board = self._memory.start
        self._bells: list[threading.Lock] = []  # a worker sleeps until its bell is released
        self._hiring = threading.RLock()

    def wake(self, workers: int) -> None:
        if len(self._bells) < workers:
            self._hire(workers)
        for bell in self._bells[:workers]:
            if bell.locked():
                try:  # noqa: SIM105 (a context manager would double the cost)
                    bell.release()
                except RuntimeError:  # another caller rang first
                    pass

    def _hire(self, workers: int) -> None:
        with self._hiring:
            while len(self._bells) < workers:
                bell, seat = threading.Lock(), len(self._bells) + 1
                self._bells.append(bell)  # before it starts: no two may ever share a seat
                name = f"halotile-{seat}"
                _try_to_start(threading.Thread(None, self._work, name, (bell, seat), daemon=True))

    def _work(self, bell: threading.Lock, seat: int) -> None:
        while bell.acquire():
            self._serve(self.board, seat)


class Team:
    """An OpenMP library's threads, for one caller, in place of the pool's.

    They spin after each of that library's own calls, and would halve the speed of a second pool.
    """

    def __init__(self, library: ctypes.CDLL) -> None:
        """Raises AttributeError if `library` is not linked to OpenMP."""
        target = this_cpu().target
        start_team, thread_number = library.GOMP_parallel, library.omp_get_thread_num
        self.lead = _Leader(compiled(runtime.lead_team, None, target))
        self._memory = _new_board()
        self.board = self._memory.start
        self._words = (ctypes.c_uint64 * runtime.BOARD_WORDS).from_address(self.board)
        self._words[runtime.LEAD_FUNCTION] = compiled(runtime.lead, _TUPLE_ITEMS, target)
        self._words[runtime.JOIN_FUNCTION] = compiled(runtime.join_team, None, target)
        self._words[runtime.START_TEAM] = _address_of(start_team)
        self._words[runtime.THREAD_NUMBER] = _address_of(thread_number)

    def wake(self, workers: int) -> None:
        """OpenMP does that."""

    def run(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function`, whose jobs go to this team of `size` threads."""
        self._words[runtime.TEAM_SIZE], _local.team = size, self
        try:
            return function(*arguments)
        finally:
            _local.team = None


class _Local(threading.local):
    """Each caller owns the scratch of every seat in its calls, and keeps it for the next."""

    scratch = _Memory(0, 0, np.empty(0, np.uint8))
    team: Team | None = None
    errors: Sequence[BaseException] = ()  # of the `run_python` call that this thread helps


_pool: _Pool | None = None
_local = _Local()
_started: dict[int, _Pool] = {}


def _start() -> _Pool:
    global _pool
    _pool = _started.setdefault(os.getpid(), _Pool())  # of callers that race, one wins
    return _pool


def _forget_workers() -> None:
    global _pool
    _pool = None
    _started.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def _try_to_start(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:  # the process may have no more threads; the caller does their share
        return False
    return True


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return _address_of(function)


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
