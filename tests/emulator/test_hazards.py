"""Garbage that is dropped, hazards that are only warnings, and loops that are only long."""

import pickle

import numpy as np
import pytest

from halotile import emulator
from halotile.emulator import _kernel

DOUBTFUL = [
    "unset_in_idle_threads",
    "unset_through_shared",
    "unset_through_a_shuffle",
    "unset_through_a_call",
    "unset_as_an_index",
    "unset_as_a_condition",
    "unset_in_print",
    "unset_local_array",
    "unset_half_of_a_pair",
    "unset_bytes_of_a_word",
    "unset_in_a_branch_that_only_computes",
    "unset_rows_of_a_matrix",
    "unset_though_an_earlier_call_set_it",
    "race_on_a_clamped_index",
    "race_in_every_round",
]


def launch(kernels, name, slip):
    x = np.arange(136, dtype=np.int32)
    return x, kernels("doubtful.cu").launch(name, 2, 64, [x, 50, slip])


@pytest.mark.parametrize("name", DOUBTFUL)
def test_garbage_is_a_fault_only_when_it_is_used(kernels, name):
    assert launch(kernels, name, 0)[1].warnings == []
    with pytest.raises(emulator.KernelFault) as caught:
        launch(kernels, name, 1)
    assert caught.value.kind == ("race" if name.startswith("race") else "uninitialized")


def test_a_launch_that_is_run_again_has_its_effects_once(kernels, capsys):
    x, report = launch(kernels, "race_on_a_clamped_index", 0)
    np.testing.assert_array_equal(x, np.arange(136) + (np.arange(136) < 100))
    assert capsys.readouterr().out == "once\n"
    assert report.global_load_requests == 4
    assert launch(kernels, "race_in_every_round", 0)[0][128] == 128 + 5 * 128


SIGNALS = """
#define T threadIdx.x
__global__ void last_warp(int* x) {
    __shared__ volatile int s[64];
    s[T] = x[T];
    __syncthreads();
    if (T < 32) for (int d = 32; d > 0; d /= 2) s[T] += s[T + d];
    if (T == 0) x[0] = s[0];
}
__global__ void exited_lanes(int* x) {
    if (T >= 20) return;
    x[T] = __shfl_down_sync(~0u, x[T], 4);
}
__global__ void gives_up_early(volatile int* x) {
    if (T == 0) x[63] = 0;
    if (x[63] && T == 40) x[1] = 7;
}
__global__ void volatile_in_global(volatile int* x) {
    x[T] = T + 1;
    x[64 + T] = x[63 - T];
}
__global__ void spins_on_a_flag(int* x) {
    __shared__ volatile int flag, message;
    if (T == 0) flag = 0;
    __syncthreads();
    if (T == 32) message = 42, flag = 1;
    if (T == 0) {
        while (!flag) {}
        x[0] = message;
    }
}
__global__ void counts(int* x) { for (int i = 0; i < x[127] * 10; ++i) x[T] += x[64 + i % 8] % 3; }
__global__ void wrong_counter(int* x) {
    for (int i = 0, j = 0; i < x[127]; ++j) atomicAdd(x + T, 0 * j);
}
__global__ void never_leaves(int* x) {
    while (true) for (int i = 0; i < x[5]; ++i) atomicAdd(x + 64 + T % 8, i);
}
__global__ void goes_round(int* x) {
    const int n = x[100];
    for (int i = 0; i != n; i = (i + 3) % 99) atomicAdd(x, 1);
}
"""


@pytest.fixture(scope="module")
def signals():
    module = emulator.Module.from_cuda(SIGNALS)

    def run(name):
        x = np.arange(128, dtype=np.int32)
        return x, module.launch(name, 1, 64, [x])

    return run


@pytest.mark.parametrize(
    ("name", "kind", "line", "first"),
    [
        ("last_warp", "race", 7, 2016),
        ("exited_lanes", "uninitialized", 12, 4),
        ("gives_up_early", "race", 16, 0),
    ],
)
def test_what_a_gpu_gets_right_today_is_a_warning(signals, name, kind, line, first):
    x, report = signals(name)
    (warning,) = pickle.loads(pickle.dumps(report)).warnings
    assert (warning.kind, warning.line, x[0]) == (kind, line, first)
    assert f"kernel.cu:{line}" in str(warning)


def test_volatile_is_no_barrier_but_may_be_a_flag(signals):
    with pytest.raises(emulator.KernelFault, match=r"^race"):
        signals("volatile_in_global")
    x, report = signals("spins_on_a_flag")
    assert (x[0], report.warnings) == (42, [])


def test_a_report_of_the_first_release_opens_with_no_warnings(signals):
    report = signals("last_warp")[1]
    del report.warnings
    assert pickle.loads(pickle.dumps(report)).warnings == []


def test_a_loop_that_makes_progress_outlasts_its_allowance(signals, monkeypatch):
    monkeypatch.setattr(_kernel, "_WORK", 20_000)
    x, report = signals("counts")
    assert x[0] == sum((64 + i % 8) % 3 for i in range(1270))
    assert report.global_load_requests * 24 > 5 * 20_000


@pytest.mark.parametrize("name", ["wrong_counter", "never_leaves", "goes_round"])
def test_a_loop_that_makes_none_is_stopped(signals, monkeypatch, name):
    monkeypatch.setattr(_kernel, "_WORK", 20_000)
    with pytest.raises(emulator.KernelFault, match=r"^timeout.*makes no progress"):
        signals(name)
