"""halotile as a guest in someone's process: forks, threads, signals, and a hostile cache."""

import pytest
from support.processes import finish, run, start

FORKING = """
    import signal, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads, from 3.12 on

    def fork_and_check():
        if not (child := os.fork()):
            signal.alarm(200)  # a child that hangs must not outlive the test
            check()
            os._exit(0 if threading.active_count() == 3 else 1)  # it has workers of its own
        return child
"""
# Prints how many kernels the program had to compile.
COUNTING = """
    from halotile._cpu import compiler
    compilations, optimise = [], compiler._optimised
    compiler._optimised = lambda *a: compilations.append(a) or optimise(*a)
    check()
    print(len(compilations))
"""


def test_a_child_works_after_its_parents_calls_and_so_does_the_parent():
    run(f"""{FORKING}
    check()
    assert os.waitpid(fork_and_check(), 0)[1] == 0
    check()
    import multiprocessing
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(check, [999, 1000, 1001])
    """)


def test_a_child_works_when_forked_while_another_thread_compiles_or_runs(tmp_path):
    program = f"""{FORKING}
    matrix, stop = np.ones((2000, 2000), "f4"), threading.Event()
    multiply = halotile.matvec

    def keep_calling():
        for dtype in ("u1", "i2", "f8"):
            multiply(np.ones((9, 99), dtype), np.ones(99))
        while not stop.is_set():
            assert multiply(matrix, matrix[0]).min() == 2000

    caller = threading.Thread(target=keep_calling)
    caller.start()
    children = []
    for pause in (0.002, 0.02, 0.02, 0.1, 0.2, 0.2):
        time.sleep(pause)
        children.append(fork_and_check())
    stop.set()
    caller.join()
    assert not any(os.waitpid(child, 0)[1] for child in children)
    """
    run(program, HALOTILE_CACHE_DIR=tmp_path)


def test_eight_threads_may_call_at_once_on_a_cold_cache(tmp_path):
    program = """
    from concurrent.futures import ThreadPoolExecutor
    gate = threading.Barrier(8)

    def call(number):
        gate.wait()
        for _ in range(20):
            check(rows=999 + number, dtype=["float32", "float64"][number % 2])

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(8)))
    print(sorted(t.name for t in threading.enumerate() if t.daemon))
    """
    assert run(program, HALOTILE_CACHE_DIR=tmp_path) == "['halotile-1', 'halotile-2']"


def test_no_cpu_is_used_after_the_last_call():
    run("""
    check()
    assert threading.active_count() == 3
    for _ in range(50):  # however long the workers take to fall asleep on a busy machine
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.002:
            break
    else:
        sys.exit("the workers keep spinning")
    check()
    """)


def test_ctrl_c_stops_a_long_call_and_the_next_call_works():
    # The timer counts CPU time, as the limit does, so a busy machine cannot fail the test.
    used = run("""
    import signal
    endless = np.broadcast_to(np.ones(10_000, "f4"), (20_000_000, 10_000))
    halotile.matvec(endless[:99], endless[0])
    signal.signal(signal.SIGVTALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    before = time.process_time()
    try:
        halotile.matvec(endless, endless[0])
    except KeyboardInterrupt:
        print(time.process_time() - before - 0.3)
    check()
    """)
    assert float(used) < 1


def test_python_may_exit_while_a_daemon_thread_is_in_a_call():
    run("""
    check()
    matrix = np.ones((2000, 2000), "f4")

    def keep_calling():
        while True:
            halotile.matvec(matrix, matrix[0])

    threading.Thread(target=keep_calling, daemon=True).start()
    time.sleep(0.05)
    """)


def test_processes_may_fill_one_cache_at_once_and_the_next_compiles_nothing(tmp_path):
    for process in [start("check()", HALOTILE_CACHE_DIR=tmp_path) for _ in range(3)]:
        finish(process)
    assert {path.suffix for path in (tmp_path / "kernels").iterdir()} == {".o"}
    assert run(COUNTING, HALOTILE_CACHE_DIR=tmp_path) == "0"


def test_truncated_altered_and_swapped_kernels_are_compiled_again(tmp_path):
    assert run(COUNTING, HALOTILE_CACHE_DIR=tmp_path) == "3"
    first, second, third = sorted((tmp_path / "kernels").iterdir())
    third.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:200])
    second.write_bytes(second.read_bytes().replace(b"\x48", b"\xcc"))
    assert run(COUNTING, HALOTILE_CACHE_DIR=tmp_path) == "3"


@pytest.mark.parametrize("folder", ["file/cache", "~no-such-user/cache"])
def test_a_cache_folder_that_cannot_exist_costs_only_the_compilation(tmp_path, folder):
    (tmp_path / "file").touch()
    run(f"os.chdir({str(tmp_path)!r}); check()", HALOTILE_CACHE_DIR=folder)


def test_a_full_disk_costs_only_the_compilation_and_leaves_no_stub(tmp_path):
    program = """
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    check()
    """
    run(program, HALOTILE_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1)
    assert not list((tmp_path / "kernels").iterdir())


def test_a_cpu_never_runs_the_kernels_that_another_left_in_a_shared_cache(tmp_path):
    older_cpu = """
    from halotile._core.machine import host_isa
    from halotile._cpu import compiler
    older = host_isa()._replace(cpu="generic", features="")
    compiler.host_isa = lambda: older
    """
    environment = {"HALOTILE_CACHE_DIR": tmp_path, "HALOTILE_TARGET": "sse2"}
    assert run(COUNTING, **environment) == "3"
    assert run(older_cpu + COUNTING, **environment) == "3"


def test_many_calls_leak_nothing():
    """HALOTILE_TEST_CALLS=1000000 makes it a million."""
    growth = run("""
    import gc, resource
    calls = int(os.environ.get("HALOTILE_TEST_CALLS", 40_000))
    small, wide = np.ones((16, 16), "f4"), np.ones((4, 40_000), "f4")
    x, out = small[0], np.empty(16, "f4")

    def work(calls):
        for n in range(calls // 2):
            halotile.matvec(small, x)
            halotile.matvec(small, x, out=out)
            if n % 20 == 0:  # a shape that is too long ago to be remembered, on several threads
                part = wide[:, : 39_000 + n // 20 % 513]
                halotile.matvec(part, part[0])
        gc.collect()
        kept = sum(map(sys.getrefcount, (small, wide, x, out)))
        return np.array([kept, sys.getallocatedblocks(), resource.getrusage(0).ru_maxrss])

    before = work(40 * 513)
    print(*work(calls) - before)
    """)
    references, objects, kilobytes = map(int, growth.split())
    assert references == 0
    assert objects < 10_000  # the plans that come and go; one object per call would be 40,000
    assert kilobytes < 2048
