"""Reading the assembly of a kernel, as it is compiled for each target's own CPUs."""

import itertools
import re

from halotile._core.machine import TARGETS, Isa
from halotile._cpu.compiler import assembly

_X86 = "x86_64-unknown-linux-gnu"
ISAS = {
    "sse2": Isa(_X86, "x86-64", ""),
    "avx2": Isa(_X86, "znver3", "+avx2,+f16c,+fma"),
    "avx512": Isa(_X86, "skylake-avx512", "+avx512bw,+avx512f,+avx512vl,+f16c,+fma"),
    "neon": Isa("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
}
_MULTIPLY = re.compile(r"v?mulp[sd]|vfn?madd\d+p[sd]|(fmla|fmul)\s+v")
_VECTOR_ON_STACK = re.compile(r"(?=.*%[xyz]mm).*\(%rsp\)|(?=.*\b[qdsv]\d+\b).*\[sp\b")


def multiplying_loops(writer, spec, target):
    """The instructions of each loop that multiplies vectors and holds no other loop or branch."""
    text = assembly(writer, spec, TARGETS[target], ISAS[target])
    loops = []
    for label, block in itertools.pairwise(re.split(r"^(\.LBB\w+):.*$", text, flags=re.M)):
        lines = [line.strip() for line in block.splitlines()]
        ends = [n for n, line in enumerate(lines) if line.split()[-1:] == [label]]
        if ends and any(map(_MULTIPLY.match, lines[: ends[-1]])):
            loops.append(lines[: ends[-1] + 1])
    return loops


def spills(loop):
    """The instructions that move a vector register to or from the stack."""
    return [line for line in loop if _VECTOR_ON_STACK.match(line)]
