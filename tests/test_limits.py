"""A call past a limit is refused at once and takes no memory. docs/limits.md lists them."""

import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.ptx import HEAD

import halotile
from halotile import box_blur, conv2d, correlate, emulator, gaussian_blur, matvec, ndimage, signal
from halotile._core import cache, threads, tuning_file
from halotile._cuda import launch, source
from halotile._ops.conv import options
from halotile._ops.conv.cpu import im2col
from halotile._ops.conv.cuda import layer
from halotile._ops.filters import problem
from halotile._scipy import lines
from halotile.emulator import _limits

X, W = np.ones((1, 3, 8, 8), np.float32), np.ones((4, 3, 3, 3), np.float32)
IMAGE = X[0, 0]


def huge(*shape):
    """An array that takes no memory."""
    return np.broadcast_to(np.float32(1), shape)


def assert_refused(call, error, words, megabytes=1):
    """The second refusal is measured, since the first may import modules."""
    with pytest.raises(error, match=words):
        call()
    tracemalloc.start()
    try:
        before = time.thread_time()
        with pytest.raises(error, match=words):
            call()
        assert time.thread_time() - before < 1
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


ON_ANY_DEVICE = {
    "padding": (conv2d, X, W, {"padding": 10**6}, "at most 65,536"),
    "stride": (conv2d, X, W, {"stride": 10**9}, "at most 1,048,576"),
    "dilation": (conv2d, X, W, {"dilation": 10**9, "padding": "same"}, "at most 1,048,576"),
    "window": (conv2d, X, W, {"dilation": 5, "padding": 1}, "11×11 .* 10×10"),
    "layout": (conv2d, X.transpose(0, 2, 3, 1), W, {}, 'pass layout="NHWC"'),
    "sigma": (gaussian_blur, IMAGE, 1e9, {}, "limit is 100,000"),
    "box": (box_blur, IMAGE, 200_002, {}, "limit is 100,000"),
    "radius": (correlate, IMAGE[0], huge(10**7), {}, "limit is 100,000"),
    "taps": (correlate, IMAGE, huge(10**4, 10**4), {}, "67,108,864 taps"),
    "axes": (box_blur, X, 3, {"axes": (0, 1, 2, 3)}, "1 to 3 different axes"),
}


@pytest.mark.parametrize("device", ["cpu", "emulator"])
@pytest.mark.parametrize("name", ON_ANY_DEVICE)
def test_an_argument_past_its_limit_is_refused(name, device):
    function, x, window, more, words = ON_ANY_DEVICE[name]
    assert_refused(lambda: function(x, window, **more, device=device), ValueError, words)


@pytest.mark.parametrize("device", ["cpu", "emulator"])
@pytest.mark.parametrize(
    ("function", "operands", "more"),
    [
        (conv2d, (huge(99, 3, 8, 8), W), {"padding": 65_536}),
        (box_blur, (huge(10**7, 10**7), 3), {}),
        (matvec, (huge(10**9, 8), huge(10**4, 8)), {}),
    ],
)
def test_a_result_that_cannot_fit_is_refused(function, operands, more, device):
    # A GPU's plan may be refused first, for its grid or its 32-bit counts.
    errors = MemoryError if device == "cpu" else (MemoryError, ValueError)
    assert_refused(lambda: function(*operands, **more, device=device), errors, "GiB|limit")


def ptx(body):
    return emulator.Module.from_ptx(f"{HEAD}.entry k() {{ {body} }}")


OTHERS = {
    "im2col": (
        lambda: conv2d(X, W, padding=9000, stride=9000, algorithm="im2col"),
        "limit is 16,777,216",
    ),
    "GPU counts": (
        lambda: halotile.explain(conv2d, huge(3, 3, 3 * 10**9), W, device="emulator"),
        "2,000,000,000",
    ),
    "GPU launches": (lambda: box_blur(huge(2**50, 8), 3, device="emulator"), "65,536 launches"),
    "threads": (lambda: halotile.set_num_threads(10**6), "at most 1,024"),
    "ndimage sigma": (lambda: ndimage.gaussian_filter(IMAGE, 1e9), "limit is 100,000"),
    "ndimage order": (lambda: ndimage.gaussian_filter(IMAGE, 1, order=10**4), "at most 256"),
    "ndimage box": (lambda: ndimage.uniform_filter(IMAGE, 10**9), "limit is 100,000"),
    "ndimage line": (lambda: ndimage.convolve1d(IMAGE, huge(10**7)), "limit is 100,000"),
    "ndimage radius": (lambda: ndimage.convolve(IMAGE, huge(1, 10**7)), "limit is 100,000"),
    "ndimage taps": (lambda: ndimage.correlate(IMAGE, huge(10**4, 10**4)), "67,108,864 taps"),
    "signal taps": (lambda: signal.convolve2d(IMAGE, huge(10**4, 10**4)), "67,108,864 taps"),
    "PTX braces": (lambda: ptx("{" * 1000 + "}" * 1000), "64"),
    "PTX variable": (
        lambda: emulator.Module.from_ptx(f"{HEAD}.global .b8 v[{5 << 30}];"),
        "4,294,967,296",
    ),
    "launch": (lambda: ptx("ret;").launch("k", 2**30, 1024), "2,147,483,647"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_call_past_a_limit_is_refused(name):
    call, words = OTHERS[name]
    assert_refused(call, ValueError, words)


@pytest.mark.parametrize("suffix", [".ptx", ".cu"])
def test_a_file_is_read_no_further_than_the_limit(tmp_path, suffix):
    with (path := tmp_path / f"huge{suffix}").open("wb") as file:
        file.truncate(1 << 30)
    assert_refused(lambda: emulator.Module.from_file(path), ValueError, "limit of 16 MB", 17)


def test_a_launch_stops_after_the_steps_that_it_was_given():
    module = ptx("again: bra again;")
    with pytest.raises(emulator.KernelFault, match="501 steps") as caught:
        module.launch("k", 1, 32, max_steps=500)
    assert caught.value.kind == "timeout"


def test_a_call_at_the_limits_runs():
    assert conv2d(X, W, padding=65_536, stride=2**20).tolist() == [[[[0]]] * 4]
    assert (conv2d(X, W, padding="same", dilation=2**20) == 3).all()
    np.testing.assert_allclose(box_blur(IMAGE, 200_001), 1, 1e-6)


@pytest.mark.parametrize("algorithm", ["direct", "separable", halotile.Algorithm("fft", length=0)])
def test_an_array_may_have_all_the_axes_that_numpy_allows(algorithm):
    x = np.arange(5.0).reshape((1,) * 63 + (5,))
    result = correlate(x, [1, 1, 1], axes=-1, algorithm=algorithm)
    np.testing.assert_allclose(result, np.reshape([1, 3, 6, 9, 7], x.shape))


@pytest.mark.parametrize(
    ("row", "figure"),
    [
        ("Filtered axes", problem.MAX_AXES),
        ("Radius", problem.MAX_RADIUS),
        ("Taps", problem.MAX_DENSE_TAPS),
        ("Order", lines.MAX_ORDER),
        ("Padding,", options.MAX_PADDING),
        ("Stride", options.MAX_STEP),
        ("Padding that", im2col._IDLE_PADDING),
        ("Rows", layer._MAX_COUNT),
        ("Launches", launch.MAX_LAUNCHES),
        ("Threads of a call", threads.MAX_THREADS),
        ("Kernel cache", cache.LIMIT_BYTES >> 20),
        ("Tuning file", tuning_file.LIMIT_BYTES >> 20),
        ("A CUDA or PTX file", source.MAX_BYTES >> 20),
        ("Nested braces", _limits.MAX_NESTING),
        ("Nested calls", _limits.MAX_CALL_DEPTH),
        ("One variable", _limits.MAX_VARIABLE >> 30),
        ("Threads of a launch", _limits.MAX_LAUNCH_THREADS),
    ],
)
def test_the_page_states_the_limits_that_the_code_has(row, figure):
    page = (Path(__file__).parent.parent / "docs" / "limits.md").read_text(encoding="utf-8")
    cells = [[cell.strip() for cell in line.split("|")] for line in page.splitlines()]
    (value,) = [each[3] for each in cells if len(each) > 4 and each[2].startswith(row)]
    assert value.split()[0] == f"{figure:,}"
