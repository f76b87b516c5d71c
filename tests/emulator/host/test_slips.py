"""The host's slips are caught, each with its kind and its line."""

import resource
from pathlib import Path

import pytest

from halotile.emulator._host import session
from halotile.emulator._host.toolchain import Toolchain

SOURCE = Path(__file__).parent / "slips.cu"
LINES = SOURCE.read_text("utf-8").split("\n")

# The kind, and a part of the message.
IN_KERNELS = {
    "heap_to_kernel": ("host-pointer", "a block of 32 bytes from malloc or new"),
    "stack_to_kernel": ("host-pointer", "the host's memory"),
    "global_to_kernel": ("host-pointer", "the host's variable global"),
    "symbol_to_kernel": ("host-pointer", "stand-in for weights"),
    "shallow_copy": ("host-pointer", "stores 4 bytes through a host pointer"),
    "kernel_overrun": ("out-of-bounds", "offset 32 of d_x from slips.cu:27 (32 bytes)"),
    "kernel_after_free": ("use-after-free", "freed by cudaFree at slips.cu:42"),
    "kernel_after_reset": ("use-after-free", "freed by cudaDeviceReset"),
    "kernel_reads_unwritten": ("uninitialized", "offset 0 of d_y"),
    "kernel_reads_past_copy": ("uninitialized", "offset 8 of d_y"),
    "unwritten_is_copied": ("uninitialized", "offset 0 of d_x"),
}
ON_THE_HOST = {
    "host_reads": ("device-pointer", "offset 12 of d_x"),
    "host_writes": ("device-pointer", "offset 0 of d_x"),
    "host_memcpy": ("device-pointer", "of d_x"),
    "host_frees": ("device-pointer", "free it with cudaFree"),
    "malloc_into_device": ("device-pointer", "offset 0 of d_pairs"),
    "copy_past_device": ("out-of-bounds", "writes 32 bytes at offset 4 of d_x"),
    "copy_before_device": ("out-of-bounds", "reads 8 bytes at offset -4 of d_x"),
    "copy_past_heap": ("out-of-bounds", "offset 4 of a block from malloc or new (32 bytes)"),
    "copy_past_new": ("out-of-bounds", "malloc or new (4 bytes)"),
    "copy_past_stack": ("out-of-bounds", "a host variable (16 bytes)"),
    "copy_into_pointer": ("out-of-bounds", "a host variable (8 bytes)"),
    "copy_past_global": ("out-of-bounds", "offset 16 of the host's global (32 bytes)"),
    "copy_past_symbol": ("out-of-bounds", "weights (16 bytes)"),
    "copy_past_rows": ("out-of-bounds", "cudaMemcpy2D writes 40 bytes"),
    "copy_to_null": ("out-of-bounds", "null pointer"),
    "copy_to_literal": ("out-of-bounds", "the program may not"),
    "memset_past": ("out-of-bounds", "cudaMemset writes 33 bytes"),
    "memset_host": ("host-pointer", "malloc or new"),
    "wrong_kind": ("wrong-direction", "HostToDevice, but its source is device memory"),
    "swapped": ("wrong-direction", "DeviceToHost, but its source is a block"),
    "address_of_pointer": ("wrong-direction", "its destination is the host's memory"),
    "copy_to_stand_in": ("wrong-direction", "stand-in for weights"),
    "copy_after_free": ("use-after-free", "cudaMemcpy reads"),
    "managed_after_free": ("use-after-free", "the host touches offset 0 of managed"),
    "managed_overrun": ("out-of-bounds", "offset 80000 of managed"),
    "double_free": ("use-after-free", "cudaFree is given d_x"),
    "free_host_pointer": ("host-pointer", "malloc or new"),
    "free_inside": ("invalid-free", "not its start"),
    "free_pinned": ("invalid-free", "use cudaFreeHost"),
    "copy_unwritten": ("uninitialized", "which nothing has written"),
    "null_pointer": ("crash", "null"),
    "no_brackets": ("crash", "without <<<grid, block>>>"),
    "device_function": ("crash", "calls a __device__ function"),
}
WARNINGS = {
    "copy_half_written": ("uninitialized", "16 of them, from byte 16 on"),
    "does_not_wait": ("race", "without waiting for fill"),
    "too_many_threads": ("refused", "its block is (2000, 1, 1)"),
    "address_of_symbol": ("refused", "cudaErrorInvalidSymbol"),
    "leak": ("leak", "3 allocations (3,000 bytes)"),
}
HARMLESS = [
    "padding",
    "unused_host_pointer",
    "other_half",
    "pinned_to_kernel",
    "managed_either_way",
    "nothing_copied",
]


def line_of(text):
    return next(number for number, line in enumerate(LINES, 1) if text in line)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The program is built once, and then run for each slip."""
    scratch = tmp_path_factory.mktemp("slips")
    options = session.Options()
    return session.build(session.read_units([SOURCE], []), options, Toolchain(scratch), scratch)


@pytest.fixture
def slip(run, built, monkeypatch):
    monkeypatch.setattr(session, "build", lambda *arguments: built)
    return lambda name, *options: run(SOURCE, *options, "--", name)


@pytest.mark.parametrize("name", IN_KERNELS)
def test_a_slip_that_shows_in_a_kernel_names_the_access_and_the_launch(slip, name):
    (kind, words), ran = IN_KERNELS[name], slip(name, "--json")
    fault = ran.data["fault"]
    line = line_of("// follow" if name == "shallow_copy" else "// kernel")
    assert (ran.status, fault["kind"], fault["file"], fault["line"]) == (1, kind, "slips.cu", line)
    assert words in fault["message"]
    assert f"launched at slips.cu:{line_of(f'ON({name})')}:" in fault["message"]


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_a_slip_on_the_host_ends_the_run_at_its_line(slip, name):
    (kind, words), ran = ON_THE_HOST[name], slip(name)
    assert (ran.status, ran.out) == (1, "before the slip\n")
    assert ran.errors.strip().startswith(f"{kind} at slips.cu:{line_of(f'ON({name})')}: ")
    assert words in ran.errors


@pytest.mark.parametrize("name", WARNINGS)
def test_a_hazard_is_a_warning_and_the_program_goes_on(slip, name):
    (kind, words), ran = WARNINGS[name], slip(name, "--json")
    (warning,) = ran.data["warnings"]
    assert (ran.status, warning["kind"], warning["line"]) == (0, kind, line_of(f"ON({name})"))
    assert words in warning["message"]


@pytest.mark.parametrize("name", HARMLESS)
def test_what_only_looks_like_a_slip_raises_no_alarm(slip, name):
    ran = slip(name, "--json")
    assert (ran.status, ran.data["fault"], ran.data["warnings"]) == (0, None, [])


def test_what_was_printed_before_a_fault_is_shown(slip):
    assert slip("prints_first")[:2] == (1, "before the slip\nfrom the kernel\n")


def test_an_overflow_of_the_hosts_stack_has_a_line(slip):
    limits = resource.getrlimit(resource.RLIMIT_STACK)  # under make it may have no end
    resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, limits[1]))
    try:
        assert f"crash at slips.cu:{line_of('// recursion')}: " in slip("recursion").errors
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, limits)


def test_the_exit_status_is_the_programs_own(slip):
    assert slip("fails") == (7, "before the slip\n", "")
    aborted = slip("aborts")
    assert (aborted.status, "Aborted" in aborted.errors) == (134, True)
