"""All that `explain` says of a plan: what every operation has, and what its own module adds."""

from halotile._core.plan import Algorithm, Plan
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.filters.problem import Problem
from halotile._ops.matvec.problem import MatvecProblem
from halotile._ops.rank.problem import RankProblem
from halotile._planning import conv, filters, matvec, rank, views
from halotile._planning.views import Fact, View, counted, in_bytes

_MODULES = {ConvProblem: conv, Problem: filters, MatvecProblem: matvec, RankProblem: rank}
_LAUNCH_LINES = 6


def summary(plan: Plan) -> str:
    return str(_MODULES[type(plan.problem)].summary(plan.problem))


def view(plan: Plan) -> View:
    found: View = _MODULES[type(plan.problem)].view(plan)
    return found


def spelled(algorithm: Algorithm) -> str:
    return views.spelled(algorithm.name, algorithm.knobs)


def facts(plan: Plan) -> list[Fact]:
    flops, size, algorithm = plan.problem.flops, plan.problem.bytes, plan.algorithm
    intensity = flops / size if size else 0.0
    return [
        Fact("problem", summary(plan), summary(plan)),
        Fact("device", plan.machine.device, _device(plan)),
        Fact("algorithm", algorithm.name, spelled(algorithm)),
        Fact("knobs", dict(algorithm.knobs)),
        Fact("reason", plan.reason, plan.reason),
        *view(plan).facts,
        *(Fact(label, line, line) for label, line in plan.method.facts(plan).items()),
        Fact("flops", flops, f"{flops:,} operations in the direct sum"),
        Fact("bytes", size, f"{in_bytes(size)} of operands and result"),
        Fact("intensity", intensity, f"{intensity:,.{2 if intensity < 10 else 0}f} flops per byte"),
        Fact("scratch_bytes", plan.schedule.scratch_bytes, _scratch(plan)),
        _launches(plan),
    ]


def text(found: list[Fact]) -> str:
    shown = {f.key.removesuffix("_bytes").replace("_", " "): f.text for f in found if f.text}
    width = max(map(len, shown)) + 2
    return "\n".join(
        label.ljust(width) + words.replace("\n", "\n" + " " * width)
        for label, words in shown.items()
    )


def _device(plan: Plan) -> str:
    machine = plan.machine
    if machine.kind == "cpu":
        return f"cpu: {machine.target.name}, {counted(machine.threads, 'thread')}"
    return f"{machine.device}: {machine.name}" + f", as {machine.missing}" * bool(machine.missing)


def _scratch(plan: Plan) -> str:
    schedule = plan.schedule
    whole_arrays = schedule.tiling is None or filters.is_staged(plan)
    per_thread = plan.machine.kind == "cpu" and schedule.scratch_bytes and not whole_arrays
    return in_bytes(schedule.scratch_bytes) + " per thread" * bool(per_thread)


def _launches(plan: Plan) -> Fact:
    records = [
        {"kernel": e.kernel.name, "grid": e.grid, "block": e.block, "shared_bytes": e.shared_bytes}
        for e in plan.schedule.launches
    ]
    line = "{kernel}: grid {grid}, block {block}, {shared_bytes:,} bytes of shared memory"
    lines = [line.format(**record) for record in records[:_LAUNCH_LINES]]
    if len(records) > len(lines):
        lines.append(f"and {len(records) - len(lines):,} more")
    return Fact("launches", records, "\n".join(lines))
