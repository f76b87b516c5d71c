"""`halotile.matvec`."""

from typing import Any

from halotile._core import arrays
from halotile._core.elements import Array, dtype_of
from halotile._core.plan import Algorithm, as_algorithm
from halotile._ops import tracers
from halotile._ops.binding import Binder, Inputs, Options
from halotile._ops.call import PlannedCall, checked_out, describing
from halotile._ops.devices import machine_for
from halotile._ops.matvec.algorithms import OPERATION
from halotile._ops.matvec.problem import problem_of

_BINDER = Binder(OPERATION, "x", "matrix")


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
    if tracers.watch(x):
        traced = tracers.calls()
        if traced.has_operator(x, algorithm, device, out):
            return traced.matvec(matrix, x, algorithm, out)
        return traced.untraced(matvec, matrix, x, algorithm=algorithm, device=device, out=out)
    return _BINDER.run(_plan, (algorithm, device), (x, matrix), out)


def plan_matvec(
    matrix: Any,
    x: Any,
    *,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> PlannedCall:
    """What `matvec` would bind."""
    return _BINDER.plan(_plan, (algorithm, device), (x, matrix), out)


describe_matvec = describing(plan_matvec)


def _plan(options: Options, inputs: Inputs, out: Any) -> PlannedCall:
    algorithm, device = options
    matrix, x = arrays.as_operand(inputs[1], "matrix"), arrays.as_operand(inputs[0], "x")
    machine = machine_for(device, matrix, x, out)
    problem = problem_of(matrix, x, arrays.widening_type(inputs[1], matrix))
    plan = OPERATION.plan(problem, machine, as_algorithm(algorithm))
    shape = (*x.shape[:-1], problem.rows)
    out = checked_out(out, shape, problem.result)

    def record(call: Any, x: Any, matrix: Any, out: Any) -> None:
        plan.runner(call, matrix, x, out)

    def fill_in_place(inputs: Inputs, out: Array) -> None:
        plan.runner(inputs[1], inputs[0], out)

    def fill_through_copies(inputs: Inputs, out: Array) -> None:
        x, matrix = inputs
        if not problem.flops:
            return out.view(f"u{out.itemsize}").fill(0)
        dense = arrays.contiguous(x, problem.vector)
        ordered = out if out.flags.c_contiguous else arrays.empty(shape, problem.result)
        plan.runner(matrix, dense if dense.flags.aligned else dense.copy(), ordered)
        if ordered is not out:
            out[...] = ordered.view(out.dtype)

    # A later x of this form may be unaligned, which a CPU can bear.
    is_ready = machine.kind == "cpu" and problem.flops and x.dtype == dtype_of(problem.vector)
    is_ready = is_ready and all(each is None or each.flags.c_contiguous for each in (x, out))
    fill = fill_in_place if is_ready else fill_through_copies
    return PlannedCall(plan, (x, matrix), out, shape, problem.result, fill, record)
