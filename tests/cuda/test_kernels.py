"""Every kernel, in its most demanding form, on every architecture.

Each plans_*.py here has `calls(device)`, which gives planned calls that use one family of kernels.
"""

import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import halotile
from halotile import emulator
from halotile._core.elements import bfloat16, float64
from halotile._cuda import launch, nvrtc, timing, workspace
from halotile._cuda.gpu import EMULATED
from halotile._cuda.program import Run
from halotile._ops.gpu.bound import program_of
from halotile._ops.gpu.recorder import Recorder

FILES = sorted(Path(halotile.__file__).parent.rglob("*.cu"))
FAMILIES = {path.stem[6:]: path for path in sorted(Path(__file__).parent.glob("plans_*.py"))}
on_each_arch = pytest.mark.parametrize("device", EMULATED)
for_each_family = pytest.mark.parametrize("family", [*FAMILIES, "copies"])


@functools.cache
def runs(family, device):
    """One launch of each kernel."""
    if family == "copies":
        call = Recorder(0)
        call.copy(
            call.constant(np.ones(64)).typed(float64, (64,), (1,)), call.scratch((64,), bfloat16)
        )
        steps = (*(program := call.finish()).steps, *workspace.lay_out(program).fills)
    else:
        calls = runpy.run_path(str(FAMILIES[family]))["calls"](device)
        steps = [step for call in calls for step in program_of(call).steps]
    return list({step.launch.kernel: step for step in steps if type(step) is Run}.values())


def test_no_kernel_is_left_out():
    used = {
        run.launch.kernel.path
        for family in (*FAMILIES, "copies")
        for device in ("emulator:sm_80", "emulator:sm_90")
        for run in runs(family, device)
    }
    assert set(FILES) - used == {timing.DELAY.path}


@on_each_arch
@for_each_family
def test_every_kernel_compiles_with_no_spills_and_no_toolkit_header(family, device):
    arch = nvrtc.nearest_arch(EMULATED[device].capability)
    for run in runs(family, device):
        code = launch.compiled(kernel := run.launch.kernel, arch)
        assert not any(map(nvrtc.is_toolkit_header, re.findall(r'\.file\s.*"(.*)"', code.ptx)))
        if nvrtc.version() >= (13, 0):  # speed is held only for today's assembler
            assert "Performance Loss" not in code.log, kernel
            resources = code.resources[kernel.name]
            assert (resources.spill_bytes, resources.stack_bytes) == (0, 0), kernel


def struct_errors(run, arch):
    """The compiler compares the struct's members with those that Python packed, by name."""
    kernel, headers = run.launch.kernel, {}
    source = launch._read(kernel.path, headers)
    lines = [
        "template <class T> __device__ T parameter_of(void (*)(T));",
        f"using Checked = decltype(parameter_of({kernel.name}));",
        f"static_assert(sizeof(Checked) == {len(run.params.data)});",
        'extern "C" __global__ void offsets(Checked* p, long long* out) {',
    ]
    for name, offset, size, _ in run.params.members:
        is_placed = f"(char*)&p->{name} - (char*)p == {offset} && sizeof(p->{name}) == {size}"
        lines.append(f'  if (!({is_placed})) asm volatile("// misplaced: {name};");')
    options = {"headers": headers, "defines": dict(kernel.defines), "name": kernel.path.name}
    text = "\n".join([source, *lines, "}"])
    ptx = nvrtc.compile_cuda(text, arch=arch + "a" * kernel.specific, **options).ptx
    return re.findall(r"misplaced: (.*);", ptx)


@for_each_family
def test_python_and_cuda_agree_on_each_struct(family):
    for run in {run.launch.kernel[:2]: run for run in runs(family, "emulator:sm_90")}.values():
        assert struct_errors(run, "sm_90") == [], run.launch.kernel


def test_two_members_in_the_wrong_order_are_found():
    copy, _ = runs("copies", "emulator:sm_90")
    first, second, *rest = copy.params.members
    swapped = first._replace(name=second.name), second._replace(name=first.name), *rest
    wrong = copy._replace(params=copy.params._replace(members=swapped))
    assert struct_errors(wrong, "sm_90") == ["target", "source"]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_each_file_loads_alone_and_names_its_macros(path):
    emulator.Module.from_file(path, arch="sm_90a" if "hopper" in path.parts else "sm_80")
    text = path.read_text(encoding="utf-8")
    for macro in re.findall(r"^#ifndef (\w+)", text, re.MULTILINE):
        assert f"-D{macro}" in text or "-D values" in text
