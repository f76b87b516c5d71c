"""What `halotile run` says at the end, and how it stops."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from emulator.host.homework import FOLDER

HALOTILE = [sys.executable, "-c", "import sys, halotile._cli.main as m; sys.exit(m.main())"]
ENDLESS = """
#include <signal.h>
#include <unistd.h>
__global__ void count(volatile int* x) { while (++*x) {} }
int main(int, char** argv) {
  int* x;
  cudaMallocManaged(&x, 4);
  signal(SIGINT, SIG_IGN);
  if (*argv[1] == 'c' && !fork()) pause();
  puts("ready");
  fflush(stdout);
  if (*argv[1] == 'k') count<<<1, 1>>>(x);
  for (;;) pause();
}
"""


def test_the_table_has_each_kernels_launches_and_waste(run):
    ran = run(FOLDER / "transpose.cu")
    rows = [line.split() for line in ran.errors.strip().split("\n")[2:]]
    assert rows == [  # 512 warps store 32 sectors for 4, or make 32 passes for one
        ["naive", "1", "18,432", "14,336", "0", "transpose.cu:9"],
        ["tiled<0>", "1", "4,096", "0", "15,872", "transpose.cu:19"],
        ["tiled<1>", "1", "4,096", "0", "0"],
    ]


def test_json_adds_up_the_launches_of_a_kernel(run):
    data = run(FOLDER / "unified.cu", "--json").data
    assert [(each["kernel"], each["launches"]) for each in data["kernels"]] == [
        ("saxpy", 2),
        ("twice", 1),
    ]
    assert data["kernels"][0]["atomic_requests"] == 26 + 103
    assert (data["status"], data["fault"], data["warnings"], data["notes"]) == (0, None, [], [])


def test_event_times_are_said_to_be_the_emulators(run):
    ran = run(FOLDER / "tiled_product.cu", "-DWIDTH=16")
    assert "note: the times between events are the emulator's" in ran.errors


def test_a_kernels_warning_is_shown_once_and_the_program_goes_on(run_text):
    ran = run_text("""
        __global__ void pass_on(int* out) {
          __shared__ volatile int row[32];
          row[threadIdx.x] = threadIdx.x;
          out[threadIdx.x] = row[threadIdx.x ^ 1];
        }
        int main() {
          int* out;
          cudaMallocManaged(&out, 128);
          for (int i = 0; i < 2; i++) pass_on<<<1, 32>>>(out);
          cudaDeviceSynchronize();
          printf("%d", out[6]);
          cudaFree(out);
        }
    """)
    assert (ran.status, ran.out, ran.errors.count("warning: race at hw.cu:4")) == (0, "7", 1)


def test_an_endless_kernel_times_out(run_text):
    ran = run_text(ENDLESS, "--max-steps", "500", "--", "kernel")
    assert (ran.status, "timeout at hw.cu:3" in ran.errors) == (1, True)


def processes_with(folder):
    """Those whose environment names a folder, as that of every descendant does."""
    found = []
    for each in Path("/proc").glob("[0-9]*"):
        try:
            found += [each.name] * (os.fsencode(folder) in (each / "environ").read_bytes())
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("doing", "number", "status"),
    [
        ("kernel", signal.SIGINT, 130),
        ("child", signal.SIGINT, 130),
        ("building", signal.SIGINT, 130),
        ("host", signal.SIGTERM, 143),
        ("host", signal.SIGKILL, -9),
    ],
)
def test_stopping_it_leaves_no_process_behind(tmp_path, doing, number, status):
    scratch, source = tmp_path / "scratch", tmp_path / "hw.cu"
    scratch.mkdir()
    os.mkfifo(tmp_path / "pipe.h")  # the compiler waits for ever to read this
    source.write_text('#define PIPE "pipe.h"\n#include PIPE\n' * (doing == "building") + ENDLESS)
    with subprocess.Popen(
        [*HALOTILE, "run", source, "--max-steps", str(10**12), "--", doing],
        env={**os.environ, "TMPDIR": str(scratch)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        if doing == "building":
            wait_until(lambda: len(processes_with(scratch)) >= 3)
        else:
            assert command.stdout.readline() == b"ready\n"
            assert len(processes_with(scratch)) >= 2
        command.send_signal(number)
        assert command.wait(30) == status
    wait_until(lambda: not processes_with(scratch))
    assert number == signal.SIGKILL or not list(scratch.iterdir())
