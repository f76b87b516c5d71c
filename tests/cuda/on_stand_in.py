"""The code that drives a real GPU. test_driver.py runs these, with the stand-in driver loaded."""

import functools
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import stand_in
from support.checks import small_integers
from support.gpu_arrays import CudaTensor, CupyArray, new_stream, to_cuda, to_cupy

import halotile
from halotile import Algorithm
from halotile._cuda import timing
from halotile._ops import devices
from halotile._ops.conv import reference as conv
from halotile._ops.conv.api import describe_conv2d
from halotile._ops.filters import reference as filters

MATRIX, VECTOR = small_integers((37, 70)), small_integers(70, seed=1)
IMAGE, MASK = small_integers((20, 45)), small_integers((3, 3), seed=1)
X, WEIGHT = small_integers((2, 7, 6, 8), np.float16), small_integers((10, 8, 3, 3), np.float16, 1)
BIAS, NHWC = small_integers(10, seed=2), {"padding": 1, "layout": "NHWC"}

pytestmark = pytest.mark.usefixtures("driver")


def names(driver):
    return [launch[0] for launch in driver.launches]


@pytest.mark.parametrize("device", ["cuda", "cuda:1", torch.device("cuda", 0)])
def test_host_arrays_go_there_and_back_and_leave_nothing_behind(driver, device):
    before = set(driver.live)
    result = halotile.matvec(MATRIX, VECTOR, device=device)
    assert type(result) is np.ndarray
    assert np.array_equal(result, MATRIX @ VECTOR)
    assert [way for way, _ in driver.copies] == ["up", "up", "down"]
    assert driver.live == before


def test_the_plan_describes_the_gpu_at_hand_and_is_what_is_launched(driver):
    plan = describe_conv2d(X, WEIGHT, device="cuda:1", **NHWC)
    assert plan.machine[:5] == ("cuda:1", "Stand-in sm_90", 90, 4, 227 << 10)
    assert [plan.machine.clusters(size) for size in (1, 2, 3, 8)] == [4, 2, 1, 0]
    result = halotile.conv2d(X, WEIGHT, BIAS, device="cuda:1", **NHWC)
    assert np.array_equal(result, conv.conv2d(X, WEIGHT, BIAS, **NHWC))
    planned = [(each.kernel.name, *each[1:4]) for each in plan.schedule.launches]
    assert [launch[:4] for launch in driver.launches] == planned


def test_a_kernel_opts_in_to_more_than_48_kb_of_shared_memory(driver):
    deep = Algorithm("mma", tile=(128, 64), stages=5)
    result = halotile.conv2d(X, WEIGHT, algorithm=deep, device="cuda", **NHWC)
    assert np.array_equal(result, conv.conv2d(X, WEIGHT, **NHWC))
    assert driver.launches[0][3] > 60 << 10


def test_a_launch_that_the_driver_refuses_is_named(driver, monkeypatch):
    halotile.matvec(MATRIX, VECTOR, algorithm="shared", device="cuda")
    for each in driver.objects.values():
        if isinstance(each, dict) and each.get("name") == "matvec_shared":
            monkeypatch.setitem(each, "shared", 0)
    with pytest.raises(
        RuntimeError, match=r"cuda:0 failed: launching matvec_shared .*INVALID_VALUE"
    ):
        halotile.matvec(MATRIX, VECTOR, algorithm="shared", device="cuda")
    assert "too much shared memory" in driver.faults.pop()


def test_a_missing_ordinal_is_named():
    with pytest.raises(RuntimeError, match=r"'cuda:2'.*device is missing.*sees 2 GPUs"):
        halotile.matvec(MATRIX, VECTOR, device="cuda:2")


def test_a_full_gpu_is_a_memory_error(monkeypatch, driver):
    before = set(driver.live)
    monkeypatch.setattr(stand_in, "MEMORY", 1000)
    with pytest.raises(MemoryError, match="cuda:0"):
        halotile.matvec(MATRIX[:3], np.ones((9, 70), np.float32), device="cuda")
    assert driver.live == before


def test_cuda_means_the_current_gpu_which_a_call_leaves_current(driver):
    halotile.matvec(MATRIX, VECTOR, device="cuda:1")
    assert devices.machine_for("cuda").device == "cuda:0"
    driver.cuDevicePrimaryCtxRetain((context := np.zeros(1, np.uint64)).ctypes.data, 1)
    driver.cuCtxSetCurrent(int(context[0]))
    assert devices.machine_for("cuda").device == "cuda:1"
    halotile.matvec(MATRIX, VECTOR, device="cuda:0")
    assert driver.ordinal() == 1


def test_cupy_arrays_are_used_in_place_and_without_waiting(driver):
    with new_stream("cupy", 1) as stream:
        result = halotile.matvec(to_cupy(MATRIX, 1), to_cupy(VECTOR, 1))
        assert (type(result), result.device.id) == (CupyArray, 1)
        assert not driver.copies
        assert [launch[4] for launch in driver.launches] == [stream]
        assert np.isnan(result.cells).all()
        assert np.array_equal(result.get(), MATRIX @ VECTOR)


def test_work_follows_and_precedes_that_of_every_operands_stream():
    matrix, x = to_cuda(torch.zeros(MATRIX.shape)), to_cupy(0 * VECTOR)
    out = to_cuda(torch.zeros(len(MATRIX)))
    with new_stream("torch") as first, new_stream("cupy") as second:
        first.work.append(lambda: matrix.copy_(torch.from_numpy(MATRIX)))
        second.work.append(lambda: np.copyto(x.cells, VECTOR))
        assert halotile.matvec(matrix, x, out=out) is out
        assert np.array_equal(out.cpu().numpy(), MATRIX @ VECTOR)


@pytest.mark.parametrize("algorithm", ["shared", "ilp2", "shuffle", "warp_per_row"])
@pytest.mark.parametrize(
    "select",
    [lambda a: a[1:38, 1:71], lambda a: a[37:0:-1, 1:141:2], lambda a: a[1:71, 1:38].T],
    ids=["window", "reversed and strided", "transposed"],
)
def test_a_slice_of_a_matrix_is_read_in_place_and_the_nan_around_it_is_not(
    driver, algorithm, select
):
    matrix = to_cupy(np.full((72, 143), np.nan, np.float32)).view(select)
    matrix.cells[...] = MATRIX
    result = halotile.matvec(matrix, to_cupy(VECTOR), algorithm=algorithm)
    assert np.array_equal(result.get(), MATRIX @ VECTOR)
    assert names(driver) == [f"matvec_{algorithm}"]


def test_offsets_past_two_to_the_31_elements_are_right():
    far = 2**31 + 8
    cells = np.zeros(far + X[0].size, np.float16)  # pages that stay untouched
    (locked := cells.view(np.uint8)).flags.writeable = False  # so the emulator keeps no shadow
    huge = CupyArray(cells, stand_in.installed.allocate(locked), 0)
    x = huge.view(lambda a: np.ndarray(X.shape, a.dtype, a, 0, (2 * far, *X.strides[1:])))
    x.cells[...] = X
    for algorithm in ("implicit_gemm", "wmma", "mma", "im2col"):
        result = halotile.conv2d(x, WEIGHT, algorithm=algorithm, **NHWC)
        assert np.array_equal(result.get(), conv.conv2d(X, WEIGHT, **NHWC))
    matrix, vector = x.view(lambda a: a[:, 0, 0]), VECTOR[:8]
    for algorithm in ("shared", "ilp2", "shuffle", "warp_per_row"):
        result = halotile.matvec(matrix, vector, algorithm=algorithm)
        assert np.array_equal(result, X[:, 0, 0] @ vector)


def test_an_out_that_is_strided_or_overlaps_x_gets_the_result_of_a_separate_one():
    expected = filters.correlate(IMAGE, MASK)
    x = to_cupy(IMAGE)
    assert halotile.correlate(x, to_cupy(MASK), out=x) is x
    assert np.array_equal(x.get(), expected)
    wide = to_cupy(np.zeros((20, 90), np.float32))
    halotile.correlate(IMAGE, MASK, out=wide.view(lambda a: a[::-1, ::2]))
    assert np.array_equal(wide.get()[::-1, ::2], expected)
    assert not wide.get()[:, 1::2].any()
    assert np.array_equal(halotile.correlate(to_cupy(IMAGE), MASK, out=0 * IMAGE), expected)


def test_a_view_of_any_rank_is_gathered_on_the_gpu(driver):
    whole = small_integers((3, 3, 3, 3, 4, 9))
    select = lambda a: a[::2, ::2, ::2, ::2, ::-1, 1:]  # noqa: E731
    result = halotile.correlate(to_cupy(whole).view(select), MASK, axes=(4, 5))
    assert np.array_equal(result.get(), filters.correlate(select(whole), MASK, axes=(4, 5)))
    assert "down" not in dict(driver.copies)


def test_no_columns_give_zeros_and_no_rows_an_empty_array():
    result = halotile.matvec(to_cupy(MATRIX[:, :0]), to_cupy(VECTOR[:0]))
    assert np.array_equal(result.get(), np.zeros(37))
    assert halotile.matvec(to_cupy(MATRIX[:0]), to_cupy(VECTOR)).shape == (0,)


def test_cuda_tensors_give_a_cuda_tensor_with_weights_packed_on_the_gpu(driver):
    planes = torch.from_numpy(X).permute(0, 3, 1, 2)  # channels_last
    x, weight, bias = (to_cuda(torch.as_tensor(each)) for each in (planes, WEIGHT, BIAS))
    slope = to_cuda(torch.tensor(0.5))
    result = halotile.conv2d(x, weight, bias, padding=1, activation=("leaky_relu", slope))
    assert (type(result), result.dtype) == (CudaTensor, torch.float16)
    assert not driver.copies
    expected = conv.conv2d(planes, WEIGHT, BIAS, padding=1, activation=("leaky_relu", 0.5))
    assert np.array_equal(result.cpu().numpy(), expected)


def test_mma_realigns_an_input_that_starts_between_chunks(driver):
    x = to_cupy(np.append(np.float16(0), X)).view(lambda a: a[1:].reshape(X.shape))
    out = to_cupy(np.zeros(841, np.float16)).view(lambda a: a[1:].reshape(2, 7, 6, 10))
    halotile.conv2d(x, WEIGHT, algorithm="mma", out=out, **NHWC)
    assert np.array_equal(out.get(), conv.conv2d(X, WEIGHT, **NHWC))
    assert names(driver) == ["copy", "conv_mma"]


def test_a_layer_keeps_its_weights_on_the_gpu_until_it_goes(driver):
    before, expected = set(driver.live), conv.conv2d(X, WEIGHT, BIAS, **NHWC)
    layer = halotile.Conv2d(to_cupy(WEIGHT), to_cupy(BIAS), **NHWC)
    assert np.array_equal(layer(X), expected)  # on the CPU, whose shortcut must not be taken below
    layer(to_cupy(X))
    driver.copies.clear()
    with new_stream("cupy"):
        results = [layer(to_cupy(X)), layer(to_cupy(X[0, :5]))]
        assert not driver.copies
        assert np.array_equal(pickle.loads(pickle.dumps(layer))(X), expected)
        del layer
        gc.collect()
        assert driver.live == before
        assert np.array_equal(results[0].get(), expected)
        assert np.array_equal(results[1].get(), conv.conv2d(X[0, :5], WEIGHT, BIAS, **NHWC))


def test_arrays_and_devices_that_disagree_are_refused():
    with pytest.raises(ValueError, match="live on cuda:0 and cuda:1"):
        halotile.matvec(to_cupy(MATRIX, 0), to_cupy(VECTOR, 1))
    for device in ("cpu", "emulator", "cuda:1"):
        with pytest.raises(ValueError, match=f"device is '{device}', but an array lives on cuda:0"):
            halotile.box_blur(IMAGE, 3, device=device, out=to_cupy(IMAGE))
    with pytest.raises(TypeError, match="x must hold real numbers, not complex64"):
        halotile.box_blur(to_cupy(IMAGE.astype(np.complex64)), 3)
    with pytest.raises(ValueError, match="out has shape"):
        halotile.box_blur(to_cupy(IMAGE), 3, out=to_cupy(MATRIX))
    needy = to_cuda(torch.from_numpy(VECTOR)).requires_grad_()
    with pytest.raises(TypeError, match="x needs gradients"):
        halotile.matvec(MATRIX, needy)
    with torch.no_grad():
        assert np.array_equal(halotile.matvec(MATRIX, needy).cpu().numpy(), MATRIX @ VECTOR)


def test_threads_call_at_once():
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: halotile.matvec(MATRIX, n * VECTOR, device="cuda"), range(8))
        assert all(np.array_equal(y, n * MATRIX @ VECTOR) for n, y in enumerate(results))


def test_events_time_each_kernel_once():
    wide = small_integers((2, 9000))
    call = functools.partial(halotile.matvec, wide, wide[0], algorithm="shared", device="cuda")
    assert timing.kernel_seconds(call) == pytest.approx(2e-3)  # two launches, of 1 ms each here
