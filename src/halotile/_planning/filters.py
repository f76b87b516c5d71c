"""A filter's plan, as tiles with halos."""

import math
import operator
from typing import Any

from halotile._core.integers import ceil_div
from halotile._core.plan import Plan
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.cuda.tuned.tiles import Pass, PassTiling
from halotile._ops.filters.problem import Problem
from halotile._planning.views import Block, Fact, Line, View, Windows, crossed

_NO_AXIS = Line("", size=1, outputs=1, before=0, window=1, tile=1)


def summary(p: Problem) -> str:
    where = f" on axes {p.axes}" if len(p.axes) < len(p.shape) else ""
    form = "rank-one" if p.rank_one else p.form
    omitted = ", NaN omitted" if p.omit_nan else ""
    return (
        f"filter of {crossed(p.shape)} {p.x.name} into {crossed(p.out_shape)} {p.out.name}, "
        f"{crossed(p.taps)} {form} taps{where}, {p.spans[0].boundary} boundary{omitted}"
    )


def view(plan: Plan) -> View:
    if plan.machine.kind == "cpu":
        return _on_cpu(plan)
    return _tuned(plan) if isinstance(plan.schedule.tiling, PassTiling) else _textbook(plan)


def _on_cpu(plan: Plan) -> View:
    p, tile = plan.problem, plan.schedule.tiling.tile
    spans = [p.span_of.get(a, Span(size, 1, 0, 0, "")) for a, size in enumerate(p.shape)]
    note = ""
    if is_staged(plan):
        spans = [
            s if a == p.axes[-1] else Span(s.outputs, 1, 0, 0, "") for a, s in enumerate(spans)
        ]
        note = f"The last of {len(p.axes)} passes"
    lines = [_line(f"axis {a}", *pair) for a, pair in enumerate(zip(spans, tile, strict=True))]
    inputs = [len(line.reach(line.tile)) for line in lines]
    facts = [
        Fact("output_tile", tile, crossed(tile) + f", in {note.lower()}" * bool(note)),
        Fact("input_tile", inputs, crossed(inputs)),
    ]
    y, x = (lines[n] if n is not None else _NO_AXIS for n in _plane(lines))
    return View(facts, Windows(y, x, note=note, planes=_planes(p, y, x)))


def is_staged(plan: Plan) -> bool:
    """Whether a blur's passes run one after another, over whole arrays."""
    return plan.schedule.knobs.get("fused") is False


def _tuned(plan: Plan) -> View:
    """Sizes are in CUDA's order. Along x they count the cells of every channel."""
    first, *later = passes = plan.schedule.tiling.passes
    facts = _joined([_tuned_facts(each) for each in passes])
    layout = first.layout
    extents = ceil_div(first.tile[0], layout.channels), *first.tile[1:]
    named = zip("xyz", (layout.x.span, layout.y.span, layout.z.span), extents, strict=True)
    lines = [_line(*each) for each in named][::-1]
    y, x = (lines[n] if n is not None else _NO_AXIS for n in _plane(lines))
    note = f"The first of {len(passes)} passes" if later else ""
    return View(facts, Windows(y, x, note=note, planes=_planes(first.problem, y, x)))


def _tuned_facts(each: Pass) -> list[Fact]:
    layout, block = each.layout, each.block
    count = 3 if layout.z.members else 2
    halos = (layout.taps[0] - 1) * layout.channels, layout.taps[1] - 1, layout.taps[2] - 1
    sizes = {
        "output_tile": each.tile[:count],
        "input_tile": tuple(map(operator.add, each.tile, halos))[:count],
        "register_tile": (block.cols, block.rows),
    }
    rows = "aligned, and moved in vectors" if layout.aligned else "moved cell by cell"
    return [
        *(Fact(key, value, crossed(value)) for key, value in sizes.items()),
        Fact("rows", rows, rows),
    ]


def _joined(each_pass: list[list[Fact]]) -> list[Fact]:
    """The values of the first pass, with the words of all."""
    facts = [
        alike[0]._replace(text="; then ".join(fact.text for fact in alike))
        for alike in zip(*each_pass, strict=True)
    ]
    later = [{fact.key: fact.value for fact in each} for each in each_pass[1:]]
    return [*facts, Fact("later_passes", later)]


def _textbook(plan: Plan) -> View:
    passes = plan.schedule.tiling.passes
    facts = _joined([_pass_facts(each.tiles) for each in passes])
    axes, tiles = passes[0].axes.tiled, passes[0].tiles
    named = zip("xyz", (axis.span for axis in axes), tiles.output_tile, strict=False)
    lines = [_line(*each) for each in named]
    threads = [_threads(tiles, axis, line) for axis, line in enumerate(lines)][::-1]
    lines.reverse()
    (y, rows), (x, columns) = (
        (lines[n], threads[n]) if n is not None else (_NO_AXIS, range(1)) for n in _plane(lines)
    )
    block = Block((rows, columns), "input" if tiles.shared_tile == tiles.input_tile else "core")
    note = f"The first of {len(passes)} passes" if len(passes) > 1 else ""
    windows = Windows(y, x, block=block, note=note, planes=_planes(plan.problem, y, x))
    return View(facts, windows)


def _threads(tiles: Any, axis: int, line: Line) -> range:
    if tiles.idle_share:
        return line.reach(line.tile)
    # A thread's outputs are a block apart along x, and neighbours along y and z.
    return range(0, line.tile, tiles.per_thread[axis]) if axis else range(tiles.block[0])


def _pass_facts(tiles: Any) -> list[Fact]:
    """Sizes are in CUDA's order, as the knobs are."""
    loads = f"{tiles.loads_per_thread:.3g}"
    if tiles.halo_loads_per_thread:
        loads += f", and {tiles.halo_loads_per_thread:.3g} of the halo from global memory"
    sizes = {key: getattr(tiles, key) for key in ("output_tile", "input_tile", "shared_tile")}
    return [
        *(Fact(key, value, crossed(value)) for key, value in sizes.items()),
        Fact("loads_per_thread", tiles.loads_per_thread + tiles.halo_loads_per_thread, loads),
        Fact("idle_threads", tiles.idle_share, f"{tiles.idle_share:.1%}"),
    ]


def _line(label: str, span: Span, tile: int) -> Line:
    return Line(label, span.size, span.outputs, span.before, span.taps, tile)


def _planes(p: Problem, y: Line, x: Line) -> int:
    return math.prod(p.out_shape) // max(y.outputs * x.outputs, 1)


def _plane(lines: list[Line]) -> list[int | None]:
    """The two axes to draw: filtered ones first, then those along which a tile is long."""
    ranked = sorted(range(len(lines)), key=lambda n: (lines[n].window > 1, lines[n].tile > 1, n))
    return [None, *sorted(ranked[-2:])][-2:]
