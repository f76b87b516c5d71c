"""One input channel per group. The kernel is that of `lanewise`."""

from halotile._core.machine import Cpu
from halotile._core.plan import Method, Schedule, Unsuitable
from halotile._ops.conv.cpu import lanewise
from halotile._ops.conv.problem import ConvProblem


def schedule(p: ConvProblem, cpu: Cpu) -> Schedule:
    if p.in_channels != 1:
        raise Unsuitable(f"it needs one input channel per group, and there are {p.in_channels}")
    return lanewise.schedule(p, cpu)


METHOD = Method("depthwise", "cpu", schedule, lanewise.build)
