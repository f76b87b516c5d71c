"""What can be checked of Windows and macOS without running there."""

import re

from support.processes import run

from halotile._core.elements import float32
from halotile._core.machine import TARGETS, Isa
from halotile._cpu import compiler

SYSTEMS = {
    # llvmlite asks for ELF objects on Windows. AVX-512 has the largest stack frames.
    "windows": ("avx512", Isa("x86_64-pc-windows-msvc-elf", "skylake-avx512", "+f16c")),
    "macos": ("neon", Isa("arm64-apple-darwin23.0.0", "apple-m1", "")),
}
# A call by name, or the address of a symbol that is not a local constant.
SYMBOL = re.compile(r"(?:\tbl|\bcallq)[ \t]+(\w+)|movabsq\s+\$([A-Za-z_]\w+)")


def symbols(writer, spec, system):
    target, isa = SYSTEMS[system]
    return SYMBOL.findall(compiler.assembly(writer, spec, TARGETS[target], isa))


def test_no_kernel_needs_a_stack_probe_or_a_library():
    # A process of its own holds the sample's kernels and no others.
    program = """
    from halotile._cpu import compiler
    from platforms import sample
    from platforms.test_other_systems import SYSTEMS, symbols
    sample.run(cases_per_family=2)
    kernels = {writer: spec for writer, spec, _ in compiler._addresses}
    assert len(kernels) > 15
    print([found for k in kernels.items() for s in SYSTEMS for found in symbols(*k, s)])
    """
    assert run(program) == "[]"


def test_a_stack_probe_would_be_noticed():
    def deep(k, spec):
        k.call_address(k.task, k.stack(spec, 8192))

    assert symbols(deep, float32, "windows")


def test_calls_need_no_proc_sys_fork_affinity_or_sysconf():
    run("""
    import pathlib, random, logging  # Python's own modules may assume that this is Linux
    for name in ("register_at_fork", "fork", "sched_getaffinity", "sysconf"):
        delattr(os, name)
    del os.environ["HALOTILE_NUM_THREADS"]

    def hide(event, arguments):
        if event in ("open", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys")):
            raise FileNotFoundError(arguments[0])

    sys.addaudithook(hide)
    check()
    image = np.ones((1, 99, 99), "f4")
    assert (halotile.box_blur(image[0], 4) == 1).all()
    assert (halotile.conv2d(image, np.ones((2, 1, 3, 3), "f4")) == 9).all()
    """)
