"""Drivers, GPUs and NVRTCs of different ages. Each runs in a Python of its own, on the stand-in."""

import json
from pathlib import Path

import pytest
from support import processes

from halotile._cuda import nvrtc

_TESTS = Path(__file__).parent.parent
_ATTEMPT = """
try:
    print(halotile.matvec([[2.0]], [3.0], device="cuda"))
except RuntimeError as error:
    print(error)
"""


def with_stand_in(setup, program=_ATTEMPT):
    return processes.run(f"from support import stand_in\n{setup}\n{program}", PYTHONPATH=_TESTS)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("sys.modules['cuda.bindings'] = None", "extra is missing: pip install 'halotile[cuda]'"),
        ("stand_in.install(gpus=[])", "the device is missing"),
        ("stand_in.install(version=11080)", "driver is for CUDA 11.8, and NVRTC for CUDA 1"),
        ("stand_in.install(gpus=[('V100', 70, 80, 96 << 10)])", "V100, is sm_70"),
    ],
)
def test_the_driver_error_says_what_is_missing(setup, message):
    assert message in with_stand_in(setup)


def test_a_cuda_12_driver_serves_nvrtc_12_and_otherwise_names_the_extra():
    printed = with_stand_in("stand_in.install(version=12020)")
    assert ("[6.]" if nvrtc.version()[0] == 12 else "install the extra cuda12") in printed


def test_a_gpu_that_nvrtc_does_not_know_runs_ptx_through_the_driver():
    install = "driver = stand_in.install(gpus=[('Future', 250, 4, 99 << 10)])"
    assert with_stand_in(install) == "[6.]"
    refusal = with_stand_in(f"{install}; driver.newest_ptx = 0")
    assert "(Future) is sm_250, which NVRTC" in refusal
    assert "upgrade NVRTC" in refusal


def test_the_version_is_that_of_the_loaded_nvrtc_and_not_of_a_package():
    program = """
from importlib import metadata
metadata.version = lambda name: "99.9.9"
from cuda.bindings import nvrtc as loaded
from halotile._cuda import nvrtc
assert nvrtc.version() == loaded.nvrtcVersion()[1:]
"""
    assert with_stand_in("stand_in.install()", program + _ATTEMPT) == "[6.]"


_INFO = "from halotile._cli.main import main; main(['info', {}])"


def test_info_shows_the_gpus_the_driver_nvrtc_and_the_bindings():
    text = with_stand_in("stand_in.install(version=13010)", _INFO.format(""))
    for part in (
        "cuda:1",
        "Stand-in sm_90",
        "for CUDA 13.1",
        nvrtc.version_name(),
        "cuda-bindings",
    ):
        assert part in text
    found = json.loads(with_stand_in("stand_in.install()", _INFO.format("'--json'")))["cuda"]
    assert ([gpu["arch"] for gpu in found["gpus"]], found["problems"]) == (["sm_86", "sm_90"], [])


@pytest.mark.parametrize(
    ("setup", "problem"),
    [
        ("sys.modules['cuda.bindings'] = None", "the cuda extra is missing"),
        ("stand_in.install(version=11080)", "driver is for CUDA 11.8"),
        ("stand_in.install(gpus=[('V100', 70, 80, 96 << 10)])", "V100, is sm_70"),
        ("stand_in.install(gpus=[('Future', 250, 4, 99 << 10)])", "does not know sm_250"),
    ],
)
def test_info_names_what_is_missing_or_mismatched(setup, problem):
    assert problem in with_stand_in(setup, _INFO.format(""))
