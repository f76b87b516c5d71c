"""Fuzz a fixed few families that cover every CPU algorithm. It suits a slow, emulated CPU.

python -m platforms.sample TARGET CASES_PER_FAMILY
"""

import sys

import numpy as np
from fuzz import cases, conv, filters, matvec
from fuzz.dice import Dice
from fuzz.trial import Setting
from support.checks import FLOATS

from halotile._core.machine import host_isa, this_cpu

F64, F32, F16, BF16 = FLOATS
U8 = np.dtype(np.uint8)


def _on_cpu(algorithm):
    return Setting("cpu", algorithm, None, ["guarded start", "guarded end"])


FAMILIES = [
    ("conv", conv.Family(_on_cpu("implicit_gemm"), F16, F16, "silu", "NHWC", (2, 3, 1, 1))),
    ("conv", conv.Family(_on_cpu("winograd"), F32, F32, "relu", "NCHW", (2, 3, 1, 1))),
    ("conv", conv.Family(_on_cpu("depthwise"), F16, F16, "silu", "NHWC", (2, 3, 1, 1))),
    ("conv", conv.Family(_on_cpu("planar"), F16, F16, "relu", "NHWC", (2, 3, 1, 1))),
    ("filters", filters.Family(_on_cpu("direct"), F16, None, False, [3, 3])),
    ("filters", filters.Family(_on_cpu("separable"), U8, U8, False, [3, 3])),
    ("filters", filters.Family(_on_cpu("fft"), F32, None, False, [9, 9])),
    ("matvec", matvec.Family(_on_cpu("by_rows"), F16, F16, ())),
    ("matvec", matvec.Family(_on_cpu("by_columns"), BF16, F64, ())),
]


def run(cases_per_family):
    for module, family in FAMILIES:
        for number in range(cases_per_family):
            notes = []
            try:
                assert cases.run_family(module, family, Dice(number), notes.append)
            except Exception as error:
                error.add_note("\n".join(notes[-1:]))
                raise


if __name__ == "__main__":
    isa, target = host_isa(), this_cpu().target.name
    assert target == sys.argv[1], f"this CPU was taken for {target}"
    assert not isa.has("avx")
    assert not isa.has("f16c")
    run(each := int(sys.argv[2]))
    print(f"{len(FAMILIES) * each} cases passed on {isa.triple}, {isa.cpu}, {target}")
