"""The kernels' register tiles fit every target."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from support.assembly import multiplying_loops, spills
from support.checks import FLOATS

from halotile._core.machine import TARGETS
from halotile._ops.matvec.api import describe_matvec
from halotile._ops.matvec.cpu import by_columns, by_rows, layout


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_no_inner_loop_spills_a_vector(target, dtype):
    lanes = TARGETS[target].vector_bytes // max(4, dtype.itemsize)
    for algorithm, order, shape, batch in [
        (by_rows, "C", (999, 999), 1),
        (by_rows, "C", (999, 3 * lanes - 1), 1),
        (by_rows, "C", (999, 4 * lanes - 1), 1),
        (by_rows, "C", (999, 999), 120),
        (by_columns, "F", (999, 999), 1),
        (by_columns, "F", (999, 7), 1),
        (by_columns, "F", (3 * lanes - 1, 999), 1),
        (by_columns, "F", (6 * lanes - 1, 999), 1),
        (by_columns, "F", (999, 999), 120),
    ]:
        plan = describe_matvec(np.empty(shape, dtype, order), np.empty((batch, shape[1]), dtype))
        cpu = plan.machine._replace(target=TARGETS[target])
        laid_out = algorithm.lay_out(plan.problem, cpu, layout.STREAMS)
        loops = multiplying_loops(laid_out.kernel, laid_out.spec, target)
        assert loops
        if llvm.llvm_version_info < (22,) and shape[1] == 7 and dtype.itemsize == 2:
            continue  # older releases keep some of this kernel's vectors on the stack
        assert not any(map(spills, loops)), laid_out.spec
