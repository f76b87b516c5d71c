"""A rank filter's plan, as tiles with halos."""

import math

from halotile._core.plan import Plan
from halotile._ops.rank.problem import RankProblem
from halotile._planning.views import Fact, Line, View, Windows, crossed

_NO_AXIS = Line("", size=1, outputs=1, before=0, window=1, tile=1)


def summary(p: RankProblem) -> str:
    kind = "box" if p.footprint is None else f"footprint of {p.cells:,} cells"
    where = f" on axes {p.axes}" if len(p.axes) < len(p.shape) else ""
    omitted = ", NaN omitted" if p.omit_nan else ""
    return (
        f"{p.statistic} filter of {crossed(p.shape)} {p.x.name}, {crossed(p.taps)} {kind}{where}, "
        f"{p.boundary} boundary{omitted}"
    )


def view(plan: Plan) -> View:
    *earlier, last = getattr(plan.schedule.tiling, "plans", [plan])
    p, tile = last.problem, last.schedule.tiling.tile
    note = f"The last of {len(earlier) + 1} passes" if earlier else ""
    lines = []
    for axis, (size, extent) in enumerate(zip(p.shape, tile, strict=True)):
        before, taps = (span.before, span.taps) if (span := p.span_of.get(axis)) else (0, 1)
        lines.append(Line(f"axis {axis}", size, size, before, taps, extent))
    inputs = [len(line.reach(line.tile)) for line in lines]
    facts = [
        Fact("output_tile", tile, crossed(tile) + f", in {note.lower()}" * bool(note)),
        Fact("input_tile", inputs, crossed(inputs)),
    ]
    # Two axes are drawn: filtered ones first, then those along which a tile is long.
    drawn = sorted(lines, key=lambda line: (line.window > 1, line.tile > 1))[-2:]
    y, x = [_NO_AXIS, *sorted(drawn, key=lines.index)][-2:]
    planes = math.prod(p.shape) // max(y.size * x.size, 1)
    return View(facts, Windows(y, x, note=note, planes=planes))
