"""The half of the thread pool that is generated code: how threads meet and share out tasks.

The caller posts its call on a board, and works. Each thread has a seat, with its own scratch and
its own run of tasks, so that it streams through memory and finds its data in cache next time.
When that run is used up it takes from the others', so a late or absent worker costs nothing.
"""

from collections.abc import Iterator

from halotile._core.arrays import DATA_OFFSET
from halotile._core.elements import int64
from halotile._core.threads import MAX_THREADS
from halotile._cpu import float_mode
from halotile._cpu.language import (
    FIRST_ARRAY,
    MAX_ARRAYS,
    PARAMS,
    Int,
    Kernel,
    Pointer,
    Value,
    Variable,
)

# The words of a step, which is some tasks of one job. Its params follow, and then the next step.
# A kernel of 0 ends the list. Steps never change, and so stay in every core's cache.
KERNEL, FIRST_TASK, END_TASK, SEATS, SCRATCH_STRIDE, STEP_BYTES = range(6)
PLACES = 6  # of each of the kernel's arrays in the caller's tuple, or else minus its address
STEP_WORDS = PLACES + MAX_ARRAYS

# The pool's own words of a call.
_STEP, _SCRATCH, _CALL_WORDS = (FIRST_ARRAY + MAX_ARRAYS + n for n in range(3))

# The words of a board. Those that different threads write lie 128 bytes apart.
_APART = 16
OPEN_CALL, CALLS_POSTED, YIELD_FUNCTION = 0, 1, 2
START_TEAM, JOIN_FUNCTION, THREAD_NUMBER, TEAM_SIZE = 3, 4, 5, 6  # for an OpenMP team
FLOAT_MODE = 7  # the caller's, so that a result's bits do not depend on who ran a task
NONE = 8  # the address of Python's None
LEAD_FUNCTION, STEPS, ARRAYS, SCRATCH = 9, 10, 11, 12  # for a team too: `lead`, and its arguments
TAKEN = _APART  # whether a caller is using the board
INSIDE = 2 * _APART  # how many workers may be looking at the open call
NEXT_TASK = 3 * _APART  # one per seat
BOARD_WORDS = NEXT_TASK + MAX_THREADS * _APART

_PAUSES_PER_YIELD = 64  # about 2 µs
_IDLE_PAUSES = 8192  # about 250 µs: it spans the Python between one layer and the next


def lead(
    k: Kernel, items: int, board_address: Value, steps: Value, arrays: Value, scratch: Value
) -> None:
    """Run each step, and return once no other thread is in any."""
    board = k.pointer(board_address, int64)
    for call in _calls(k, items, board, steps, arrays, scratch):
        shared = k.variable(0)
        with k.when(_step(call)[SEATS] > 1):
            shared.set(1 - (board + TAKEN).atomic("xchg", 1))
        for alone in k.either(shared.equals(0)):
            if alone:  # a small call, or another caller has the workers
                _work_alone(k, call)
            else:
                _share(k, board, call)


def _calls(
    k: Kernel, items: int, board: Pointer, steps: Value, arrays: Value, scratch: Value
) -> Iterator[Pointer]:
    """The call of each step. `arrays` is a Python tuple, whose items start at byte `items`."""
    call = k.stack(int64, _CALL_WORDS)
    count, objects = k.pointer(arrays + DATA_OFFSET, int64)[0], k.pointer(arrays + items, int64)
    for step in _each_step(k, steps):
        call[_STEP], call[_SCRATCH] = step.address, scratch
        call[PARAMS] = (step + STEP_WORDS).address
        with k.loop(MAX_ARRAYS) as n:
            place = step[PLACES + n]
            call[FIRST_ARRAY + n] = -place
            with k.when((place >= 0) & (place < count)):
                array = objects[place]
                with k.when(array.differs(board[NONE])):
                    call[FIRST_ARRAY + n] = k.pointer(array + DATA_OFFSET, int64)[0]
        yield call


def _each_step(k: Kernel, first: Value) -> Iterator[Pointer]:
    address = k.variable(first)
    with k.forever():
        step = k.pointer(address, int64)
        k.leave(step[KERNEL].equals(0))
        yield step
        address.add(step[STEP_BYTES])


def _step(call: Pointer) -> Pointer:
    return call.k.pointer(call[_STEP], int64)


def _work_alone(k: Kernel, call: Pointer) -> None:
    step = _step(call)
    with k.loop(step[FIRST_TASK], step[END_TASK]) as task:
        k.call_address(step[KERNEL], call, task, call[_SCRATCH])


def _share(k: Kernel, board: Pointer, call: Pointer) -> None:
    _deal(k, board, call)
    (board + OPEN_CALL).atomic("xchg", call.address)
    (board + CALLS_POSTED).atomic("add", 1)
    _work(k, board, call, k.constant(0))
    (board + OPEN_CALL).atomic("xchg", 0)
    waited = k.variable(0)
    with k.forever():
        k.leave((board + INSIDE).atomic_load().equals(0))
        waited.add(1)
        _wait(k, board, waited)
    (board + TAKEN).atomic("xchg", 0)


def serve(k: Kernel, _: None, board_address: Value, seat: Value) -> None:
    """Help with each call that is posted, until none has come for a while."""
    board = k.pointer(board_address, int64)
    seen, idle, helped = k.variable(-1), k.variable(0), k.variable(0)
    with k.forever():
        _answer(k, board, seat, seen, helped, idle)
        # A worker that ends its share early must still be awake when the next call comes.
        with (
            k.when(idle.equals(_IDLE_PAUSES // 2)),
            k.when(helped * (board + TAKEN).atomic_load() > 0),
        ):
            idle.set(0)
        idle.add(1)
        k.leave(idle > _IDLE_PAUSES)
        _wait(k, board, idle)


def _answer(
    k: Kernel, board: Pointer, seat: Value, seen: Variable, helped: Variable, idle: Variable
) -> None:
    """If a call has been posted since the one last `seen`, help with it."""
    posted = (board + CALLS_POSTED).atomic_load()
    with k.when(posted.differs(seen)):
        seen.set(posted)
        helped.set(0)
        (board + INSIDE).atomic("add", 1)  # first, so that the call cannot end unnoticed
        address = (board + OPEN_CALL).atomic_load()
        call = k.pointer(address, int64)
        with k.when(address.differs(0)), k.when(seat < _step(call)[SEATS]):
            _help(k, board, call, seat)
            idle.set(0)
            helped.set(1)
        (board + INSIDE).atomic("add", -1)


def lead_team(
    k: Kernel, _: None, board_address: Value, steps: Value, arrays: Value, scratch: Value
) -> None:
    """`lead`, with the OpenMP team that a board of the caller's own names.

    The team is started once for all the steps, so that none of them waits for a late thread.
    """
    board, seats = k.pointer(board_address, int64), k.variable(1)
    for step in _each_step(k, steps):
        seats.set(seats.max(step[SEATS]))
    for alone in k.either(seats.equals(1)):
        if alone:
            k.call_address(board[LEAD_FUNCTION], board, steps, arrays, scratch)
            continue
        board[STEPS], board[ARRAYS], board[SCRATCH] = steps, arrays, scratch
        # The whole team, since OpenMP ends the threads that a smaller request leaves out.
        k.call_address(board[START_TEAM], board[JOIN_FUNCTION], board, board[TEAM_SIZE], 0)


def join_team(k: Kernel, _: None, board_address: Value) -> None:
    """What each thread of that team does. The first leads, and clears `STEPS` at the end."""
    board = k.pointer(board_address, int64)
    seat = k.ask(board[THREAD_NUMBER])
    for leads in k.either(seat.equals(0)):
        if leads:
            k.call_address(board[LEAD_FUNCTION], board, board[STEPS], board[ARRAYS], board[SCRATCH])
            (board + STEPS).atomic("xchg", 0)
            continue
        seen, idle, helped = k.variable(-1), k.variable(0), k.variable(0)
        with k.forever():
            k.leave((board + STEPS).atomic_load().equals(0))
            _answer(k, board, seat, seen, helped, idle)
            idle.add(1)
            _wait(k, board, idle)


def _run_start(step: Pointer, seat: Int) -> Value:
    return step[FIRST_TASK] + (step[END_TASK] - step[FIRST_TASK]) * seat // step[SEATS]


def _help(k: Kernel, board: Pointer, call: Pointer, seat: Value) -> None:
    """Work on another thread's call."""
    own = float_mode.current(k)
    float_mode.adopt(k, board[FLOAT_MODE])
    _work(k, board, call, seat)
    float_mode.adopt(k, own)


def _deal(k: Kernel, board: Pointer, call: Pointer) -> None:
    board[FLOAT_MODE] = float_mode.current(k)
    with k.loop(_step(call)[SEATS]) as seat:
        board[NEXT_TASK + seat * _APART] = _run_start(_step(call), seat)


def _work(k: Kernel, board: Pointer, call: Pointer, seat: Value) -> None:
    step = _step(call)
    scratch = call[_SCRATCH] + seat * step[SCRATCH_STRIDE]
    with k.loop(step[SEATS]) as distance:
        owner = (seat + distance) % step[SEATS]
        next_task, end = board + (NEXT_TASK + owner * _APART), _run_start(step, owner + 1)
        with k.forever():
            k.leave(next_task.atomic_load() >= end)
            task = next_task.atomic("add", 1)
            k.leave(task >= end)
            k.call_address(step[KERNEL], call, task, scratch)


def _wait(k: Kernel, board: Pointer, round_number: Value) -> None:
    """Spin politely: the thread that is waited for may need this very CPU."""
    k.pause()
    with k.when((round_number % _PAUSES_PER_YIELD).equals(0)):
        k.call_address(board[YIELD_FUNCTION])
