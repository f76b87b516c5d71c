"""Each matrix-vector kernel. The streaming ones have sixteen vectors and unaligned lines."""

import ml_dtypes
import numpy as np

from halotile._ops.matvec.api import plan_matvec


def calls(device):
    half = np.float16 if device[-2:] in ("75", "90") else ml_dtypes.bfloat16
    matrix = np.zeros((99, 9001), half)
    for name in ("shared", "ilp2", "shuffle", "warp_per_row"):
        yield plan_matvec(matrix, np.zeros(9001), algorithm=name, device=device)
    for axis, order in (("rows", "C"), ("columns", "F")):
        for kind, dtype in (("mma", half), ("stream", np.float32)):
            operands = matrix.astype(dtype, order), np.zeros((16, 9001), dtype)
            yield plan_matvec(*operands, algorithm=f"{kind}_{axis}", device=device)
