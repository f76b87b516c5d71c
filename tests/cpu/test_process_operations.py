"""conv2d and the filters as guests in a process. test_process.py holds matvec to the same."""

import pytest
from support.processes import run

# `calls` gives a result of ones through each way of running: jobs, Python tasks, and the emulator.
CALLS = """
    image, weight = np.ones((150, 150, 16), "f4"), np.full((16, 16, 3, 3), 1 / 144, "f4")
    plane, kernel = np.ones((300, 300), "f4"), np.full((16, 16), 1 / 256, "f4")
    layer = halotile.Conv2d(weight, layout="NHWC", algorithm="winograd")
    by_numpy = halotile.Algorithm("fft", length=0)
    calls = [
        lambda: layer(image),
        lambda: halotile.conv2d(image, weight, layout="NHWC", algorithm="implicit_gemm"),
        lambda: halotile.gaussian_blur(plane, 2),
        lambda: halotile.correlate(plane, kernel, mode="valid", algorithm=by_numpy),
        lambda: halotile.box_blur(plane[0], 9, device="emulator"),
    ]

    def check_all(first=0):
        for n in range(len(calls)):
            assert np.allclose(calls[(first + n) % len(calls)](), 1, 1e-5)
"""


def test_eight_threads_may_call_at_once_on_a_cold_cache(tmp_path):
    program = f"""{CALLS}
    from concurrent.futures import ThreadPoolExecutor
    gate = threading.Barrier(8)
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda n: (gate.wait(), check_all(n), check_all()), range(8)))
    """
    run(program, HALOTILE_CACHE_DIR=tmp_path)


def test_a_child_works_when_forked_while_another_thread_is_in_a_call():
    run(f"""{CALLS}
    import signal, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads, from 3.12 on
    check_all()
    stop = threading.Event()

    def keep_calling():
        while not stop.is_set():
            check_all()

    (caller := threading.Thread(target=keep_calling)).start()
    children = []
    for pause in (0.001, 0.003, 0.005, 0.01, 0.02):
        time.sleep(pause)
        if not (child := os.fork()):
            signal.alarm(300)  # a child that hangs must not outlive the test
            check_all()
            os._exit(0)
        children.append(child)
    stop.set()
    caller.join()
    assert not any(os.waitpid(child, 0)[1] for child in children)
    """)


@pytest.mark.parametrize(
    "call",
    [
        "halotile.conv2d(ones(n, n, 512), ones(64, 512, 7, 7), layout='NHWC')",
        "halotile.conv2d(ones(n, n, 4096), ones(16, 4096, 3, 3), layout='NHWC', "
        "algorithm='winograd')",
        "halotile.correlate(ones(n, n), noise, algorithm='direct')",
        "halotile.correlate(ones(n // 30 + 1, n, n), noise[None], algorithm=by_numpy)",
        "halotile.box_blur(ones(n * n), 99, device='emulator')",
    ],
)
def test_ctrl_c_stops_a_long_call_and_the_next_call_works(call):
    # The timer counts CPU time, as the limit does, so a busy machine cannot fail the test.
    used = run(f"""
    import signal
    ones = lambda *shape: np.broadcast_to(np.ones(shape[-1], "f4"), shape)
    noise = np.random.default_rng(0).random((201, 201))
    by_numpy = halotile.Algorithm("fft", length=0)
    call = lambda n: {call}
    small = call(20)
    signal.signal(signal.SIGVTALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    before = time.process_time()
    try:
        call(2000)
    except KeyboardInterrupt:
        print(time.process_time() - before - 0.3)
    assert np.array_equal(call(20), small)
    """)
    assert float(used) / 3 < 1  # on each of the three threads


def test_many_calls_leak_nothing():
    """HALOTILE_TEST_CALLS=1000000 makes it a million of each operation."""
    growth = run("""
    import gc, resource
    calls = int(os.environ.get("HALOTILE_TEST_CALLS", 8000))
    x, weight = np.ones((4, 6, 6), "f4"), np.ones((4, 4, 3, 3), "f4")
    image, kernel, out = x[0], weight[0, 0], np.empty((6, 6), "f4")
    layer = halotile.Conv2d(weight)

    def work(calls):
        for n in range(calls // 4):
            layer(x), layer(x), layer(x), halotile.conv2d(x, weight, padding=1)
            halotile.correlate(image, kernel), halotile.convolve(image, kernel, out=out)
            halotile.box_blur(image, 3)
            halotile.gaussian_blur(image, 0.5 + (n * 1e-9 if n % 4 == 0 else 0))  # a new sigma
        gc.collect()
        kept = sum(map(sys.getrefcount, (x, weight, image, kernel, out, layer)))
        return np.array([kept, sys.getallocatedblocks(), resource.getrusage(0).ru_maxrss])

    before = work(8000)
    print(*work(calls) - before)
    """)
    references, objects, kilobytes = map(int, growth.split())
    assert references == 0
    assert objects < 2000  # what the caches hold varies; one object per round would be 2000
    assert kilobytes < 2048
