"""Every kernel, in its most demanding form, on every architecture."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.gpus import SHARED_KB, emulating

import halotile
from halotile import Algorithm, emulator
from halotile._cuda import launch
from halotile._ops.conv.api import describe_conv2d
from halotile._ops.filters.api import describe_correlate
from halotile._ops.matvec.api import describe_matvec

FILES = sorted(Path(halotile.__file__).parent.rglob("*.cu"))


def plans(capability):
    on = {"device": "emulator"}
    half = np.float16 if capability in (75, 90) else ml_dtypes.bfloat16
    x, weight = np.empty((1, 64, 16, 16), np.float32), np.empty((64, 64, 3, 3), half)
    layers = ["wmma", "im2col", *(Algorithm("implicit_gemm", tile=(n, n)) for n in (1, 128))]
    layers += [Algorithm("mma", tile=(128, 128))] * (capability >= 80)
    for algorithm in layers:
        yield describe_conv2d(x, weight, algorithm=algorithm, **on)
    matrix = np.empty((9, 9000), half)
    for name in ("shared", "ilp2", "shuffle", "warp_per_row"):
        yield describe_matvec(matrix, np.empty(9000), algorithm=name, **on)
    for name in ("output_tile", "input_tile", "core_tile"):
        options = {"algorithm": Algorithm(name, block=(32, 32)), "nan_policy": "omit"}
        yield describe_correlate(np.empty((999, 999), np.float32), np.eye(5), **options, **on)


@pytest.mark.parametrize("capability", SHARED_KB)
def test_every_kernel_compiles_with_no_spills(capability):
    with emulating(capability):
        kernels = {each.kernel for plan in plans(capability) for each in plan.schedule.launches}
    kernels.add(launch.kernel(launch.__file__, "copy", FROM="float64", TO="bfloat16"))
    unused = {path.name for path in FILES} - {kernel.path.name for kernel in kernels}
    assert unused == ({"mma.cu"} if capability < 80 else set())
    for kernel in kernels:
        for name, resources in launch.compiled(kernel, f"sm_{capability}").resources.items():
            assert (resources.spill_bytes, resources.stack_bytes) == (0, 0), (name, kernel)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_each_file_compiles_alone_and_names_its_macros(path):
    emulator.Module.from_file(path)
    text = path.read_text(encoding="utf-8")
    for macro in re.findall(r"^#ifndef (\w+)", text, re.MULTILINE):
        assert f"-D{macro}" in text or "-D values" in text
