"""`halotile.matvec`."""

from typing import Any

from halotile._core import arrays
from halotile._core.elements import Array
from halotile._core.plan import Algorithm, Plan, as_algorithm
from halotile._ops.devices import machine_for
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
    a, vectors, plan = _planned(matrix, x, algorithm, device)
    problem = plan.problem
    shape = (*vectors.shape[:-1], problem.rows)
    result = arrays.destination(out, shape, problem.result, a, vectors)
    if not result.flags.c_contiguous:
        dense = arrays.empty(shape, problem.result).view(result.dtype)
        _run(plan, a, vectors, dense)
        result[...] = dense
    else:
        _run(plan, a, vectors, result)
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
    return _planned(matrix, x, algorithm, device)[2]


def _planned(matrix: Any, x: Any, algorithm: Any, device: Any) -> tuple[Array, Array, Plan]:
    a, vectors = arrays.as_array(matrix, "matrix"), arrays.as_array(x, "x")
    problem = problem_of(a, vectors, arrays.widening_type(matrix, a))
    return a, vectors, OPERATION.plan(problem, machine_for(device), as_algorithm(algorithm))


def _run(plan: Plan, matrix: Array, x: Array, result: Array) -> None:
    if not plan.problem.flops:
        result.view(f"u{result.itemsize}").fill(0)
        return
    dense = arrays.contiguous(x, plan.problem.vector)
    plan.runner(matrix, dense if dense.flags.aligned else dense.copy(), result)
