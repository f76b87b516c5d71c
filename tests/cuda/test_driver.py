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
_ATTEMPT = """
try:
    halotile.matvec([[1.0]], [1.0], device="cuda")
except RuntimeError as error:
    print(error)
"""
without_gpu = pytest.mark.skipif(not machine_for("cuda").missing, reason="there is a GPU")


def test_the_driver_code_holds_on_the_stand_in():
    """Its own tests, and from each operation's those that a real GPU would run too."""
    some = "every_form and reversed or break_other or counts_cval or empty"
    chosen = f"on_stand_in or not emulator and ({some})"
    files = [_TESTS / "cuda" / "on_stand_in.py", *_TESTS.glob("ops/*/test_cuda.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "support.stand_in", "-k", chosen]
    done = subprocess.run([*command, *files], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("sys.modules['cuda.bindings'] = None", "extra is missing: pip install 'halotile[cuda]'"),
        ("stand_in.install(gpus=[])", "the device is missing"),
        ("stand_in.install(version=12080)", "driver is for CUDA 12.8"),
        ("stand_in.install(gpus=[('V100', 70, 80, 96 << 10)])", "V100, is sm_70"),
    ],
)
def test_the_error_says_what_is_missing(setup, message):
    program = f"from support import stand_in\n{setup}\n{_ATTEMPT}"
    assert message in processes.run(program, PYTHONPATH=_TESTS)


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
