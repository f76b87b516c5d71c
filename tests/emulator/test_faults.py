import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from halotile import emulator

LINES = (Path(__file__).parent / "kernels" / "faulty.cu").read_text().split("\n")
MARKS = [(n, re.search(r"// ([a-z-]+): (\w+)$", text)) for n, text in enumerate(LINES, 1)]
PLANTED = {mark[2]: (mark[1], number) for number, mark in MARKS if mark}


def fault_of(module, name, max_steps=5000):
    with pytest.raises(emulator.KernelFault) as caught:
        module.launch(name, 2, 64, [np.arange(128, dtype=np.int32)], max_steps=max_steps)
    return caught.value


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
@pytest.mark.parametrize("name", PLANTED)
def test_each_fault_is_found_on_its_line(kernels, name, arch):
    fault = fault_of(kernels("faulty.cu", arch), name)
    kind, line = PLANTED[name]
    assert (fault.kind, fault.line) == (kind, line)
    assert f"faulty.cu:{line}" in str(fault)
    assert LINES[line - 1].strip() in str(fault)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("past_the_end", "block (1, 0, 0), thread (63, 0, 0) stores 4 bytes at offset 512 of x"),
        ("before_the_start", "thread (0, 0, 0) stores 4 bytes at offset -4 of x (512 bytes)"),
        ("null_pointer", "through a null pointer"),
        ("into_the_next_shared_array", "offset 256 of shared a (256 bytes)"),
        ("no_dynamic_memory", "shared_bytes"),
        ("past_a_constant", "thread (4, 0, 0) loads 4 bytes at offset 16 of table"),
        ("read_after_write", "offset 252 of shared s (256 bytes), which thread (63, 0, 0) wrote"),
        ("write_after_read", "x[I] = s[63 - T];"),
        ("blocks_disagree", "thread (0, 0, 0) of block (1, 0, 0) stores a different value"),
        ("barrier_in_a_branch", "thread (40, 0, 0) never comes"),
        ("failed_assertion", "block (1, 0, 0), thread (6, 0, 0) fails the assertion"),
    ],
)
def test_a_fault_says_who_did_what(kernels, name, words):
    assert words in str(fault_of(kernels("faulty.cu"), name))


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("unrolled_past_the_end", "uninitialized"),
        ("never_needed", "uninitialized"),
        ("one_cell_for_each_warp", "race"),
        ("one_thread_sums", "race"),
        ("copies_padding", "uninitialized"),
    ],
)
def test_loads_that_the_compiler_adds_count_only_if_they_are_used(kernels, name, kind, arch):
    args = [np.arange(128, dtype=np.int32), 2]
    kernels("speculated.cu", arch, SLIP=0).launch(name, 1, 64, args)
    with pytest.raises(emulator.KernelFault, match=f"^{kind}"):
        kernels("speculated.cu", arch, SLIP=1).launch(name, 1, 64, args)


def test_an_endless_loop_stops_without_being_given_a_limit(kernels):
    fault = fault_of(kernels("faulty.cu"), "endless", max_steps=None)
    assert fault.kind == "timeout"
    assert "max_steps" in str(fault)


def test_max_steps_counts_instructions(kernels):
    module, x = kernels("everyday.cu", "sm_75"), np.arange(32, dtype=np.int32)
    steps = module.launch("sort_in_place", 1, 32, [x]).instructions
    module.launch("sort_in_place", 1, 32, [x], max_steps=steps)
    with pytest.raises(emulator.KernelFault, match="timeout"):
        module.launch("sort_in_place", 1, 32, [x], max_steps=steps - 1)


def test_blocks_race_however_far_apart_they_run():
    source = "__global__ void k(int* x) { if (blockIdx.x % 5000 == 0) *x = blockIdx.x + 1; }"
    with pytest.raises(emulator.KernelFault, match=r"in block \(5000, 0, 0\).*block \(0, 0, 0\)"):
        emulator.Module.from_cuda(source).launch("k", 5001, 32, [np.zeros(1, np.int32)])


def test_one_array_given_twice_races_with_itself(kernels):
    x = np.arange(40, dtype=np.float32)
    with pytest.raises(emulator.KernelFault, match=r"race.*x and y"):
        kernels("everyday.cu", "sm_75").launch("gather", 1, 32, [x, x[1:], 1, 0])


def test_a_fault_survives_pickling(kernels):
    fault = fault_of(kernels("faulty.cu"), "past_the_end")
    copy = pickle.loads(pickle.dumps(fault))
    assert (str(copy), vars(copy)) == (str(fault), vars(fault))
    assert (copy.block, copy.thread) == ((1, 0, 0), (63, 0, 0))
