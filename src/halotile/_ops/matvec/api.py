"""`halotile.matvec`."""

from typing import Any

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array
from halotile._core.plan import Algorithm, Plan, as_algorithm
from halotile._core.threads import get_num_threads
from halotile._ops.devices import machine_for, require
from halotile._ops.matvec.algorithms import OPERATION
from halotile._ops.matvec.problem import problem_of


def matvec(
    matrix: Any,
    x: Any,
    *,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Any:
    """Multiply `matrix`, of shape (rows, cols), by each vector in `x`, of shape (..., cols).

    The result has shape (..., rows), and the type of `x` unless `matrix` holds wider floats.
    The matrix is read in place, whatever its strides. 16-bit floats are summed in float32.
    """
    call = None
    if type(matrix) is type(x) is np.ndarray and out is device is None and type(algorithm) is str:
        # Checking and planning would take longer than a small product does.
        forms = matrix.shape, matrix.strides, matrix.dtype, x.shape, x.strides, x.dtype
        call = forms, algorithm, get_num_threads()
        if (shortcut := OPERATION.shortcuts.get(call)) is not None:
            shape, dtype, run = shortcut
            run(matrix, x, result := np.empty(shape, dtype))
            return result
    a, vectors, plan = _planned(matrix, x, algorithm, device, out)
    problem = plan.problem
    shape = (*vectors.shape[:-1], problem.rows)
    result = arrays.destination(out, shape, problem.result, vectors, a)
    if plan.machine.kind == "cuda":
        require(plan.machine)
        if result.size:
            plan.runner(a, vectors, result)
        return arrays.deliver(result, out, like=x)
    if not problem.flops:
        result.view(f"u{result.itemsize}").fill(0)
        return arrays.deliver(result, out, like=x)
    dense = arrays.contiguous(vectors, problem.vector)
    if not dense.flags.aligned:
        dense = dense.copy()
    if result.flags.c_contiguous:
        plan.runner(a, dense, result)
    else:
        plan.runner(a, dense, ordered := arrays.empty(shape, problem.result))
        result[...] = ordered.view(result.dtype)
    if call and a is matrix and dense is x:  # a later x may be unaligned, which a CPU can bear
        OPERATION.remember(call, (shape, result.dtype, plan.runner))
    return arrays.deliver(result, out, like=x)


def describe_matvec(
    matrix: Any,
    x: Any,
    *,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Plan:
    """The plan that `matvec` would run."""
    return _planned(matrix, x, algorithm, device, out)[2]


def _planned(
    matrix: Any, x: Any, algorithm: Any, device: Any, out: Any
) -> tuple[Array, Array, Plan]:
    a, vectors = arrays.as_operand(matrix, "matrix"), arrays.as_operand(x, "x")
    machine = machine_for(device, a, vectors, out)
    problem = problem_of(a, vectors, arrays.widening_type(matrix, a))
    return a, vectors, OPERATION.plan(problem, machine, as_algorithm(algorithm))
