"""What a GPU call launches beside its algorithm's kernels, to suit the arrays that it is given."""

from collections.abc import Callable

from halotile._core.plan import Plan
from halotile._cuda import workspace
from halotile._cuda.program import Clear, Program, Run
from halotile._ops.call import PlannedCall
from halotile._planning.views import Fact, in_bytes

_LINES = 6


def later(call: PlannedCall) -> Callable[[], list[Fact]]:
    """Recording packs a layer's weights, so it waits until the facts are wanted."""
    if (plan := call.plan).machine.kind == "cpu":
        return list
    from halotile._ops.gpu.bound import recording

    record = recording(call)
    return lambda: [_copies(plan, record())]


def _copies(plan: Plan, program: Program) -> Fact:
    lines, own = [], {each.kernel.name for each in plan.schedule.launches}
    if not plan.machine.is_emulated and (fills := workspace.lay_out(program).fills):
        size = sum(map(len, program.constants.values()))
        lines.append(
            f"constants: {in_bytes(size)}" + f" in {len(fills):,} launches" * (len(fills) > 1)
        )
    for step in program.steps:
        if isinstance(step, Clear):
            lines.append(f"clear: {in_bytes(step.target.size)}")
        elif isinstance(step, Run) and step.launch.kernel.name not in own:
            lines.append(_line(step))
    more = [f"and {len(lines) - _LINES:,} more"] * (len(lines) > _LINES)
    return Fact("copies", lines, "\n".join(lines[:_LINES] + more))


def _line(step: Run) -> str:
    launch = step.launch
    if launch.kernel.name != "copy":
        return f"{launch.kernel.name}: grid {launch.grid}, block {launch.block}"
    source, target = (member.value for member in step.params.pointers)
    return f"copy: {source.element} to {target.element}, {in_bytes(target.size * target.itemsize)}"
