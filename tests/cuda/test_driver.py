"""The stand-in driver cannot be unloaded, so whatever needs it runs in a Python of its own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import processes

import halotile
from halotile._ops.devices import machine_for

_TESTS = Path(__file__).parent.parent
without_gpu = pytest.mark.skipif(not machine_for("cuda").missing, reason="there is a GPU")


def on_the_stand_in(*arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "support.stand_in", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


@pytest.mark.parametrize("path", sorted(_TESTS.glob("cuda/on_stand_in*.py")), ids=lambda p: p.stem)
def test_the_driver_code_holds_on_the_stand_in(path):
    on_the_stand_in(path)


def test_each_operation_holds_on_the_stand_in():
    """Some of the tests that a real GPU would run too."""
    some = "every_form and reversed or break_other or counts_cval or empty"
    on_the_stand_in("-k", f"not emulator and ({some})", *_TESTS.glob("ops/*/test_cuda.py"))


@without_gpu
@pytest.mark.parametrize("rows", [3, 0])
def test_with_no_gpu_nothing_runs_elsewhere_in_its_place(rows):
    x, out = np.ones((rows, 1, 3, 3), np.float32), np.zeros((rows, 1, 3, 3), np.float32)
    calls = (
        lambda: halotile.Conv2d([[[[1]]]], device="cuda")(x, out),
        lambda: halotile.box_blur(x, 3, axes=3, device="cuda:0", out=out),
        lambda: halotile.matvec(np.eye(3, dtype=np.float32), x, device="cuda", out=out),
    )
    for call in calls:
        with pytest.raises(RuntimeError, match=r"device 'cuda.*the (NVIDIA driver|device)"):
            call()
    assert not out.any()


@without_gpu
def test_with_no_gpu_a_plan_says_what_it_assumes():
    assert machine_for("cuda").name == "an assumed sm_80 GPU"


def test_the_cpu_loads_neither_the_driver_nor_the_emulator():
    program = "check(); print([m for m in sys.modules if m == 'cuda' or 'emulator' in m])"
    assert processes.run(program) == "[]"
