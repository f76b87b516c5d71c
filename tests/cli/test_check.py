import json
from pathlib import Path

import numpy as np
import pytest

from halotile._cli.main import main

SOURCE = """\
#include <stdio.h>
#include "step.h"
__constant__ float bias[2];
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i * STEP] + bias[1];
}
struct Range { int first, last; };
extern "C" __global__ void show(const int* counts, const float4 vectors[], Range r, size_t n) {
    printf("%d %d %d %d\\n", counts ? counts[r.first] : -1, vectors[1].w > 0, r.last, int(n));
}
int main() { saxpy<<<1, 1>>>(0, 0, 0, 0); }
"""
SAXPY = "k.cu -I headers -k saxpy --grid 2 --block 64"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("k.cu").write_text(SOURCE, "utf-8-sig", newline="\r\n")
    Path("headers").mkdir()
    Path("headers/step.h").write_text("#ifndef STEP\n#define STEP 1\n#endif")

    def run(words):
        status = main(["check", *words.split()])
        captured = capsys.readouterr()
        return status, captured.err if status == 2 else captured.out

    return run


def test_a_clean_kernel_passes(check):
    status, out = check(f"{SAXPY} --args -1e-3 128 128 128")
    assert status == 0
    assert "saxpy: no fault" in out
    assert "8 requests, 4.0 sectors each, 100% of bytes used" in out
    assert "No line wastes" in out


def test_the_most_wasteful_line_is_shown(check):
    status, out = check(f"{SAXPY} -DSTEP=8 --args 2 128x8 128 128")
    assert status == 0
    assert out.splitlines()[-1].split()[:5] == ["k.cu:7", "112", "0", "y[i]", "+="]  # 4 × (32 − 4)
    data = json.loads(check(f"{SAXPY} -DSTEP=8 --json --args 2 128x8 128 128")[1])
    assert (data["fault"], data["global_load_sectors"], data["grid"]) == (None, 144, [2, 1, 1])
    assert (data["lines"][0]["line"], data["lines"][0]["wasted_sectors"]) == (7, 112)


def test_a_fault_is_printed_and_fails(check):
    status, out = check(f"{SAXPY} --args 2 128 100 128")
    assert status == 1
    assert out.startswith("out-of-bounds at k.cu:7: in block (1, 0, 0), thread (36, 0, 0)")
    status, out = check(f"{SAXPY} --json --args 2 128 100 128")
    fault = json.loads(out)["fault"]
    assert (status, fault["kind"], fault["line"], fault["block"]) == (
        1,
        "out-of-bounds",
        7,
        [1, 0, 0],
    )


def test_files_in_and_out(check):
    np.save("x.npy", np.arange(4, dtype=">f4"))
    assert check(f"{SAXPY} --set bias=0,0.5 --save out.npz -a 2.0f x.npy f32:4:ones 4")[0] == 0
    assert np.load("out.npz")["y"].tolist() == [1.5, 3.5, 5.5, 7.5]


def test_other_kinds_of_argument_and_what_a_kernel_prints(check):
    np.save("range.npy", np.array((3, 9), "i4, i4"))
    show = "k.cu -I headers -k show --block 1 --json --args"
    assert json.loads(check(f"{show} 4:arange 2 range.npy 0x10")[1])["output"] == "3 1 9 16\n"
    assert json.loads(check(f"{show} null 2:0 range.npy 7")[1])["output"] == "-1 0 9 7\n"


def test_ptx_needs_the_types_of_its_arrays(check):
    path = Path(__file__).parents[1] / "emulator" / "triton" / "matmul.ptx"
    Path("m.ptx").write_bytes(path.read_bytes())
    launch = "m.ptx --block 128 --shared-bytes 16384 --args"
    assert check(f"{launch} float16:64x32 half:32x64 float32[64,64] 64 32 null null")[0] == 0
    assert "write float32:64x32" in check(f"{launch} 64x32 32x64 64x64 64 32 null null")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gone.cu --block 1", "gone.cu"),
        ("k.cu --block 1", "step.h"),
        ("k.cu -I headers --block 1", "--kernel: saxpy, show"),
        (f"{SAXPY} --args 1", "float* y, int n) takes 4 arguments"),
        (f"{SAXPY} --block 64,64 --args 1 1 1 1", "at most 1,024"),
        (f"{SAXPY} --args 1,5 1 1 1", "`float a` must be a number"),
        (f"{SAXPY} --args 1 -4 1 1", "must be a shape"),
        (f"{SAXPY} --args 1 float64:4 1 1", "not of float64"),
        (f"{SAXPY} --args 1 quad:4 1 1", "not a type"),
        (f"{SAXPY} --args 1 4:primes 1 1", "filling"),
        (f"{SAXPY} --args 1 9999999x9999999 1 1", "GiB"),
        (f"{SAXPY} --args 1 gone.npy 1 1", "gone.npy"),
        (f"{SAXPY} --args 1 cut.npy 1 1", "cut.npy is not"),
        (f"{SAXPY} --args 1 text.npy 1 1", "text.npy is not"),
        (f"{SAXPY} --args 1 pickled.npy 1 1", "pickled.npy is not"),
        (f"{SAXPY} --set gain=1 --args 1 1 1 1", "'gain'"),
    ],
)
def test_bad_input_gets_one_clear_message(check, words, message):
    np.save("pickled.npy", np.array([None]))
    np.save("cut.npy", np.zeros(99, np.float32))
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:200])
    Path("text.npy").write_text("1,2,3\n")
    status, error = check(words)
    assert status == 2
    assert message in error


def test_warnings_are_shown_and_leave_the_status_clean(check):
    Path("w.cu").write_text("""__global__ void k(torch::PackedTensorAccessor32<float, 2> x) {
        x[0][threadIdx.x] = __shfl_down_sync(~0u, x[1][threadIdx.x], 1);
    }""")
    status, text = check("w.cu --grid 1 --block 20 --args 2x20")
    assert (status, "warning: uninitialized at w.cu:2" in text) == (0, True)
    (warning,) = json.loads(check("w.cu --grid 1 --block 20 --args 2x20 --json")[1])["warnings"]
    assert (warning["kind"], warning["line"], warning["thread"]) == ("uninitialized", 2, [19, 0, 0])
