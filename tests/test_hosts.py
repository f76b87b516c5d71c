"""Every operation, in a process whose settings and neighbours are not the usual ones."""

import pickle
import types
from multiprocessing import shared_memory

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import torch
from support.processes import run

import halotile
from halotile import ndimage
from halotile._core import overlap
from halotile._core.machine import TARGETS, this_cpu
from halotile._core.threads import using_threads
from halotile._ops.conv import api
from halotile._ops.conv.algorithms import OPERATION

# Each gives a result just like its square input, in which every row depends on other rows.
CALLS = {
    "blur": lambda x, **out: halotile.gaussian_blur(x, 2.0, **out),
    "correlate": lambda x, **out: halotile.correlate(x, np.eye(3), **out),
    "matvec": lambda x, **out: halotile.matvec(x, x, **out),
    "layer": lambda x, **out: halotile.conv1d(x, np.ones((len(x), len(x), 1), x.dtype), **out),
    "ndimage": lambda x, out=None: ndimage.gaussian_filter(x, 2, output=out),
    "laplace": lambda x, out=None: ndimage.laplace(x, output=out),
}
for_each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@for_each_call
def test_out_may_be_another_map_of_the_inputs_file(call, tmp_path):
    np.save(path := tmp_path / "image.npy", image := np.random.default_rng(0).random((300, 300)))
    call(np.load(path, mmap_mode="r"), out=(out := np.load(path, mmap_mode="r+")))
    assert np.array_equal(out, call(image))


@pytest.mark.parametrize("listed", [True, False], ids=["Linux", "elsewhere"])
def test_maps_overlap_only_where_their_files_bytes_do(tmp_path, monkeypatch, listed):
    if not listed:
        monkeypatch.setattr(overlap, "_listed", lambda address: None)
    whole, other = (np.memmap(tmp_path / name, "u1", "w+", shape=20_000) for name in "ab")
    tail = np.asarray(np.memmap(tmp_path / "a", "u1", "r+", offset=10_001))
    assert overlap.may_overlap(whole[:10_002], tail)
    assert not overlap.may_overlap(whole[:10_001], tail)
    assert not overlap.may_overlap(whole, other)


def test_two_attachments_of_shared_memory_overlap():
    first = shared_memory.SharedMemory(create=True, size=64)
    second = shared_memory.SharedMemory(first.name)
    first.unlink()
    assert overlap.may_overlap(*(np.frombuffer(each.buf, "u1") for each in (first, second)))


@for_each_call
def test_workers_follow_the_callers_flushing_of_subnormals(call):
    x = np.full((500, 500), 1e-39, np.float32)
    try:
        for flushes in (True, False, True):
            assert torch.set_flush_denormal(flushes)
            with using_threads(1):
                alone = call(x).tobytes()
            with using_threads(3):
                assert all(call(x).tobytes() == alone for _ in range(3))
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("device", [None, "emulator"])
def test_numpys_error_settings_reach_no_call(device):
    taps = np.exp(-2.0 * np.add.outer(*[np.arange(-5, 6) ** 2] * 2)) + np.eye(11)
    x = np.ones((12, 12), np.float32)
    with np.errstate(all="raise"):
        expected = scipy.ndimage.convolve(x, taps, mode="constant")
        assert np.allclose(halotile.convolve(x, taps, device=device), expected)
        assert np.allclose(ndimage.convolve(x, taps, mode="constant"), expected)
        assert np.allclose(halotile.gaussian_blur(x, 0.3, truncate=20, device=device), 1)
        for weight in (taps.tolist(), taps.astype(np.longdouble) ** 9):
            result = halotile.conv2d(x[None], [[weight]], [1e-300], padding=5, device=device)
            assert np.isfinite(result).all()
        assert np.allclose(halotile.matvec(taps.tolist(), x[0, :11], device=device), taps.sum(1))


@pytest.mark.parametrize("call", list(CALLS.values())[:3])
def test_a_mask_is_never_dropped_and_a_sparse_matrix_gets_advice(call):
    class Masked(types.SimpleNamespace):
        def __array__(self, *arguments, **options):
            return self.data

    data = np.eye(3)
    for x in (Masked(data=data, mask=data > 0), list(np.ma.array(data, mask=data > 0))):
        with pytest.raises(TypeError, match="mask would be lost"):
            call(x)
    assert np.array_equal(call(Masked(data=data, mask=None)), call(data))
    with pytest.raises(TypeError, match=r"is sparse.* pass .*todense"):
        call(scipy.sparse.csr_array(data))


@pytest.mark.parametrize("name", ["implicit_gemm", "winograd"])
def test_a_layer_that_was_pickled_with_one_cpus_knobs_plans_on_every_other(name):
    for channels in (24, 80, 256):
        x, weight = np.ones((1, 16, 9, 9), "f4"), np.ones((channels, 16, 3, 3), "f4")
        problem = api.describe_layer(halotile.Conv2d(weight), x).problem
        cpus = [this_cpu()._replace(target=target) for target in TARGETS.values()]
        for there in cpus:
            chosen = OPERATION.plan(problem, there, halotile.Algorithm(name)).algorithm
            assert all(OPERATION.plan(problem, here, chosen).method.name == name for here in cpus)
        layer = pickle.loads(pickle.dumps(halotile.Conv2d(weight, algorithm=chosen)))
        assert np.allclose(layer(x), 144)


def test_a_child_works_though_another_thread_was_inside_llvm():
    run("""
    import signal, warnings
    import llvmlite.binding as llvm
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads, from 3.12 on
    check()
    entered = threading.Event()

    def use_llvm():
        with llvm.ffi.lib._lock:
            entered.set()
            time.sleep(0.3)

    threading.Thread(target=use_llvm).start()
    entered.wait()
    if not (child := os.fork()):
        signal.alarm(100)
        check(dtype="float64")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_process_that_may_not_make_memory_executable_is_told_so():
    printed = run("""
    import ctypes
    from unittest import mock
    if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, which needs Linux 6.3
        mock.patch("llvmlite.binding.check_jit_execution", side_effect=OSError).start()
    try:
        check()
    except RuntimeError as error:
        print(error)
    """)
    assert "MemoryDenyWriteExecute" in printed
