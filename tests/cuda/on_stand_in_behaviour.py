"""Streams, graphs, memory and other libraries' arrays, as tests/gpu has them on a real GPU."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import gpu_arrays, gpu_calls, stand_in
from support.checks import small_integers
from support.gpu_arrays import WithDlpack, WithInterface, new_stream, to_cuda, to_cupy
from support.gpu_calls import MASK, NHWC

import halotile
from halotile._cuda import driver as under_test
from halotile._ops import devices

pytestmark = pytest.mark.usefixtures("driver")

IMAGE = small_integers((12, 20))
FILTERED = halotile.correlate(IMAGE, MASK)
X, WEIGHT = small_integers((1, 4, 5, 8), np.float16), small_integers((8, 8, 3, 3), np.float16, 1)
CONVOLVED = halotile.conv2d(X, WEIGHT, **NHWC)
HOPPER = 1  # the ordinal of the stand-in's sm_90
_WARM_CALLS = {"cuCtxGetCurrent", "cuCtxSetCurrent", "cuLaunchKernelEx", "cuMemsetD8Async"}
_WARM_CALLS |= {"cuTensorMapReplaceAddress"}


def on_hopper(array):
    return to_cupy(array, HOPPER)


def one_element_in(array):
    flat = on_hopper(np.append(array.dtype.type(0), array.ravel(order="K")))
    return flat.view(lambda a: np.ndarray(array.shape, a.dtype, a, a.itemsize, array.strides))


@pytest.mark.parametrize("name", gpu_calls.NAMES)
def test_a_warm_call_only_launches_and_a_graph_of_it_gives_fresh_results(driver, name):
    call = gpu_calls.call_named(name, f"cuda:{HOPPER}")
    run, x = call.on(one_element_in), one_element_in(call.x)
    with new_stream("cupy", HOPPER) as stream:
        run(x)
        stream.work.clear()  # the emulator need not run it
        driver.calls.clear()
        with driver.capturing(stream) as graph:
            result = run(x)
    assert set(driver.calls) <= _WARM_CALLS
    x.cells[...] = small_integers(x.shape, x.dtype, seed=5)
    graph.replay()
    assert np.array_equal(result.cells, call.expected(x.cells))


def test_the_stand_in_refuses_during_a_capture_what_a_driver_does(driver):
    for name, *arguments in (("cuMemAlloc", 16), ("cuMemFree", 16), ("cuStreamSynchronize", 0)):
        with new_stream("cupy") as stream, driver.capturing(stream) as graph:
            refused = pytest.raises(RuntimeError, match="STREAM_CAPTURE_UNSUPPORTED")
            with under_test.using(0), refused:
                under_test.call(name, *arguments)
        assert graph.ruined_by == name


def test_a_graph_outlives_other_calls_and_a_garbage_collection(driver):
    layer, x, image = halotile.Conv2d(WEIGHT, **NHWC), to_cupy(X), to_cupy(IMAGE)
    wide = small_integers((35, 35), seed=3)  # too many taps for a kernel's parameters
    with new_stream("cupy") as stream:
        with driver.capturing(stream) as graph:  # of first calls
            results = layer(x), halotile.correlate(image, MASK), halotile.correlate(image, wide)
        for n in range(600):
            halotile.correlate(image, MASK + n)
        stream.work.clear()
    gc.collect()
    graph.replay()
    expected = CONVOLVED, FILTERED, halotile.correlate(IMAGE, wide, algorithm="direct")
    assert all(np.array_equal(a.cells, b) for a, b in zip(results, expected, strict=True))


def test_a_capture_survives_the_deletion_of_a_layer(driver):
    before, layer = set(driver.live), halotile.Conv2d(WEIGHT, **NHWC)
    layer(to_cupy(X))
    with new_stream("torch") as stream, driver.capturing(stream) as graph:
        del layer
        gc.collect()
    assert (graph.ruined_by, driver.live) == (None, before)


def test_a_call_with_a_host_array_is_refused_and_leaves_the_capture_whole(driver):
    with new_stream("cupy") as stream:
        refused = pytest.raises(RuntimeError, match="on the host cannot be captured")
        with driver.capturing(stream) as graph, refused:
            halotile.conv2d(to_cupy(X), WEIGHT, **NHWC)
        assert (graph.ruined_by, graph.work) == (None, [])
        assert np.array_equal(halotile.conv2d(to_cupy(X), WEIGHT, **NHWC).get(), CONVOLVED)


def test_a_new_sigma_and_a_kernel_on_the_gpu_do_not_wait(driver):
    x, kernel = to_cupy(IMAGE), to_cupy(0 * MASK)
    with new_stream("cupy") as stream:
        stream.add(lambda: np.copyto(kernel.cells, MASK))
        blurred = halotile.gaussian_blur(x, 0.77)
        convolved = halotile.convolve(x, kernel, axes=(1, 0))
        assert (stream.done, driver.copies) == (0, [])
        assert np.allclose(blurred.get(), halotile.gaussian_blur(IMAGE, 0.77), atol=1e-5)
        assert np.array_equal(convolved.get(), halotile.convolve(IMAGE, MASK, axes=(1, 0)))


def test_skipping_checks_the_signs_of_a_kernel_on_the_gpu():
    x = to_cupy(IMAGE)
    with pytest.raises(ValueError, match="both signs"):
        halotile.correlate(x, to_cupy(MASK), nan_policy="omit")
    result = halotile.correlate(x, to_cupy(abs(MASK)), boundary="renormalize")
    assert np.allclose(result.get(), halotile.correlate(IMAGE, abs(MASK), boundary="renormalize"))


def test_eight_threads_call_one_layer_each_on_its_own_stream():
    layer = halotile.Conv2d(WEIGHT, algorithm="im2col", **NHWC)  # it has scratch memory

    def work(n):
        with new_stream("cupy"):
            return layer(to_cupy(n * X)), gpu_arrays.current_stream("cupy", 0)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(8)))
    for _, stream in results * 2:  # the streams take turns, a launch at a time
        stream.run_until(stream.done + 1)
    assert all(np.array_equal(y.cells, n * CONVOLVED) for n, (y, _) in enumerate(results))


def test_a_split_product_on_two_streams_at_once():
    matrix, x, results = small_integers((2, 40_000)), small_integers(40_000, seed=1), []
    on_gpu = to_cupy(matrix)
    assert halotile.explain(halotile.matvec, on_gpu, x, algorithm="warp_per_row").scratch_bytes
    for n in (1, 2):
        with new_stream("cupy") as stream:
            results.append(
                (halotile.matvec(on_gpu, to_cupy(n * x), algorithm="warp_per_row"), stream)
            )
    for _, stream in results * 2:
        stream.run_until(stream.done + 1)
    assert [y.cells.tolist() for y, _ in results] == [list(n * matrix @ x) for n in (1, 2)]


def test_a_hundred_queued_calls_each_read_the_result_of_the_last():
    shift, x = on_hopper(np.roll(np.eye(8, dtype=np.float32), 1, 0)), on_hopper(IMAGE[0, :8])
    for _ in range(100):
        x = halotile.matvec(shift, x)
    assert np.array_equal(x.get(), np.roll(IMAGE[0, :8], 100))


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_scratch_memory_is_the_librarys_and_so_is_the_error(driver, monkeypatch, library):
    x = to_cuda(torch.from_numpy(X)) if library == "torch" else to_cupy(X)
    layer = halotile.Conv2d(WEIGHT, algorithm="im2col", **NHWC)
    layer(x)
    assert gpu_arrays.allocations == [X.nbytes, halotile.explain(layer, x).scratch_bytes]
    assert "cuMemAllocAsync" not in driver.calls
    monkeypatch.setattr(gpu_arrays, "limit", X.nbytes)
    theirs = torch.cuda.OutOfMemoryError if library == "torch" else gpu_arrays.CupyOutOfMemoryError
    with pytest.raises(theirs) as caught:
        layer(x)
    assert isinstance(caught.value, MemoryError)


def test_weights_get_the_memory_that_the_librarys_cache_holds(monkeypatch):
    monkeypatch.setattr(stand_in, "MEMORY", 0)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: setattr(stand_in, "MEMORY", 1 << 30))
    result = halotile.Conv2d(WEIGHT, **NHWC)(to_cuda(torch.from_numpy(X)))
    assert np.array_equal(result.cpu(), CONVOLVED)


def test_an_out_that_overlaps_is_noticed_on_any_call():
    x, other = to_cupy(IMAGE), to_cupy(0 * IMAGE)
    for out in (other, x):
        assert np.array_equal(halotile.correlate(x, MASK, out=out).get(), FILTERED)
    layer, y = halotile.Conv2d(WEIGHT, **NHWC), to_cupy(X)
    assert np.array_equal(layer(to_cupy(X), out=y, residual=y).get(), CONVOLVED + X)


@pytest.mark.parametrize("kind", [WithDlpack, WithInterface])
def test_other_libraries_arrays_are_read_in_place(driver, kind):
    x = kind(on_hopper(IMAGE.T).view(np.transpose))
    result = halotile.correlate(x, MASK)
    assert type(result) is np.ndarray
    assert np.array_equal(result, FILTERED)
    assert [way for way, _ in driver.copies] == ["down"]
    assert {launch[4].ordinal for launch in driver.launches} == {HOPPER}
    out = on_hopper(0 * IMAGE)
    with new_stream("cupy", HOPPER) as stream:
        assert halotile.correlate(x, MASK, out=out) is out
        assert not stream.done
        assert np.array_equal(out.get(), FILTERED)
    layer = halotile.Conv2d(kind(to_cupy(WEIGHT)), **NHWC)
    assert np.array_equal(layer(X), CONVOLVED)


def test_an_interfaces_stream_is_followed_and_its_flag_is_obeyed(driver):
    x, out = WithInterface(to_cupy(0 * IMAGE)), WithInterface(to_cupy(0 * IMAGE))
    x.stream = driver.handle(producer := stand_in.Stream(0))
    out.stream = driver.handle(consumer := stand_in.Stream(0))
    producer.add(lambda: np.copyto(x.array.cells, IMAGE))
    assert halotile.correlate(x, MASK, out=out) is out
    consumer.run_until()
    assert np.array_equal(out.array.cells, FILTERED)
    out.is_locked = True
    with pytest.raises(ValueError, match="out is a read-only WithInterface"):
        halotile.correlate(x, MASK, out=out)


def test_another_librarys_array_lives_until_the_gpu_has_read_it(driver):
    x, out = WithInterface(to_cupy(IMAGE)), to_cupy(0 * IMAGE)
    holders = sys.getrefcount(x)
    halotile.correlate(x, MASK, out=out)
    assert sys.getrefcount(x) > holders
    driver.finish()
    halotile.correlate(WithInterface(out), MASK, out=to_cupy(IMAGE))
    assert sys.getrefcount(x) == holders


def test_an_array_that_numpy_reads_runs_on_the_cpu_when_no_gpu_can_serve(driver, monkeypatch):
    x = WithDlpack(to_cupy(IMAGE))
    for options in ({"device": "cpu"}, {"algorithm": "fft"}):
        assert np.allclose(halotile.correlate(x, MASK, **options), FILTERED, atol=1e-4)
    missing = devices.machine_for("cuda")._replace(missing="the cuda extra is missing")
    monkeypatch.setattr(devices, "_real", lambda name: missing)
    assert np.array_equal(halotile.correlate(x, MASK), FILTERED)
    assert not driver.launches
    with pytest.raises(RuntimeError, match="the cuda extra is missing"):
        halotile.correlate(WithInterface(x.array), MASK)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_tensor_with_no_storage_is_refused(driver, device):
    class Wrapper(torch.Tensor):
        is_cuda = device == "cuda"

        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            raise NotImplementedError

    hollow = torch.Tensor._make_wrapper_subclass(Wrapper, IMAGE.shape, dtype=torch.float32)
    with pytest.raises(TypeError, match="x is a Wrapper with no storage"):
        halotile.correlate(hollow, MASK)
    with pytest.raises(TypeError, match="out is a Wrapper with no storage"):
        halotile.correlate(IMAGE, MASK, out=hollow)
    assert not driver.launches


def test_explain_shows_the_copies_that_launches_leaves_out():
    x = one_element_in(X)
    plan = halotile.explain(halotile.conv2d, x, on_hopper(WEIGHT), algorithm="im2col", **NHWC)
    assert len(plan.launches) == 2
    assert "copy: float16" in repr(plan)


def test_a_parameter_is_read_in_place_on_every_call_while_autograd_is_off(driver):
    x = to_cuda(torch.from_numpy(IMAGE)).requires_grad_()
    with torch.no_grad():
        results = [halotile.correlate(x, MASK) for _ in range(2)]
    assert not driver.copies
    assert all(np.array_equal(each.cpu(), FILTERED) for each in results)


def test_a_bound_call_keeps_no_array_alive():
    x, weight, out = to_cupy(X[:, :3]), to_cupy(WEIGHT), to_cupy(X[:, :3])
    (
        halotile.conv2d(x, weight, out=out, **NHWC),
        halotile.matvec(weight.view(lambda a: a[0, :, 0].T), x),
    )
    halotile.correlate(x, kernel := to_cupy(MASK), axes=(1, 2))
    references = [weakref.ref(each) for each in (x, weight, out, kernel)]
    del x, weight, out, kernel
    gc.collect()
    assert [each() for each in references] == [None] * 4
