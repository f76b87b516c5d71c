"""Any rank of a small window, by a selection network whose lanes are neighbouring outputs."""

import math
from typing import NamedTuple

from halotile._core import arguments
from halotile._core.elements import int64
from halotile._core.machine import CLOCK, Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.rank.cpu import repair, slabs, tiles
from halotile._ops.rank.cpu.selection import Step, network_for
from halotile._ops.rank.cpu.slabs import Geometry
from halotile._ops.rank.keys import Keys, keys_of
from halotile._ops.rank.layout import Layout, Three, cells_of, layout_of
from halotile._ops.rank.problem import RankProblem

_MOST_CELLS = 170  # a larger network takes over a second to compile
_MOST_WINDOWS = 8


class Spec(NamedTuple):
    rules: repair.Rules
    cells: tuple[Three, ...]
    depth: int  # of the window, in slabs
    rank: int
    windows: int  # the neighbours along z that share one network
    has_channels: bool

    @property
    def keys(self) -> Keys:
        return self.rules.keys


def sweep_network(k: Kernel, spec: Spec) -> None:
    """The scratch holds a ring of slabs, and then a spare line for each window."""
    g, tile, key = k.params(Geometry), slabs.locate(k), spec.keys.element
    halo, ring_slabs = spec.depth - 1, spec.depth - 1 + spec.windows
    ring, width = k.scratch.cast(key), tile.x.size * g.channels
    spares = [ring + (ring_slabs * g.slab + n * g.pitch) for n in range(spec.windows)]
    in_place = slabs.stores_in_place(k, width, k.target.lanes(key), key.size)
    loaded, latest_nan = k.variable(0), k.variable(-1)
    with k.loop(0, tile.z.size, spec.windows) as first:
        count = (tile.z.size - first).min(spec.windows)
        with k.loop(loaded.get(), first + count + halo) as position:
            slab = ring + position % ring_slabs * g.slab
            has_nan = slabs.load_slab(k, spec.keys, tile, position, slab)
            latest_nan.set(has_nan.select(position, latest_nan))
        loaded.set(first + count + halo)
        with k.loop(tile.y.size) as line:
            lines = [
                ring + ((first + z) % ring_slabs * g.slab + line * g.pitch)
                for z in range(ring_slabs)
            ]
            out = tile.out + first * g.z.out_stride + line * g.y.out_stride
            targets = [
                k.pointer((in_place & (count > n)).select(place, spare.address), key)
                for n, spare in enumerate(spares)
                for place in [out + n * g.z.out_stride]
            ]
            _select(k, spec, lines, targets, width)
            if spec.keys.x.kind == "float" or spec.rules.skips_outside:
                near_nan = latest_nan >= first
                with k.when(near_nan | int(spec.rules.skips_outside)):
                    addresses = _addresses(k, [*lines, *targets])
                    with k.loop(count) as n:
                        results = k.pointer(addresses[len(lines) + n], key)
                        place = tile.z.first + first + n, tile.y.first + line, tile.x
                        mended = repair.Line(addresses + n, results, *place, near_nan)
                        repair.mend(k, spec.rules, mended)
            with k.when(~in_place), k.loop(count) as n:
                slabs.scatter(k, spares[0] + n * g.pitch, out + n * g.z.out_stride, width)


def _select(
    k: Kernel, spec: Spec, lines: list[Pointer], targets: list[Pointer], width: Value
) -> None:
    g, lanes = k.params(Geometry), k.target.lanes(spec.keys.element)
    network = network_for(spec.cells, spec.rank, spec.windows)
    column = g.channels if spec.has_channels else 1
    ahead = (g.y.size > 1).select(g.y.out_stride, spec.windows * g.z.out_stride)
    with k.loop(0, width, lanes) as i:
        start = i.min(width - lanes).max(0)  # the last vector overlaps its neighbour
        values: dict[int, Value] = {}
        for index, value in network.values.items():
            if isinstance(value, Step):
                combine = slabs.greater if value.takes_greater else slabs.lesser
                values[index] = combine(values[value.a], values[value.b])
            else:
                z, y, x = value
                line = lines[z] + y * g.pitch if y else lines[z]
                values[index] = (line + start).load(x * column, lanes)
        for target, result in zip(targets, network.results, strict=True):
            target.plus_bytes(ahead).prefetch(start)
            target.store(start, slabs.decoded(spec.keys, values[result]))


def _addresses(k: Kernel, pointers: list[Pointer]) -> Pointer:
    """For a loop at run time."""
    addresses = k.stack(int64, len(pointers))
    for n, pointer in enumerate(pointers):
        addresses[n] = pointer.address
    return addresses


def _mended_share(problem: RankProblem, layout: Layout, lanes: int) -> float:
    """Of the vectors. How many meet a NaN is unknown, and a half is never far wrong."""
    if problem.omit_nan or not problem.skips:
        return problem.omit_nan / 2
    edges = (*layout.halos[:2], layout.halos[2] + 2 * lanes / layout.channels)
    return min(1, sum(edge / size for edge, size in zip(edges, layout.sizes, strict=True)))


def schedule(
    problem: RankProblem, cpu: Cpu, windows: int | None = None, width: int | None = None
) -> Schedule:
    if problem.is_extreme:
        raise Unsuitable("a minimum or a maximum needs no sorting")
    if problem.cells > _MOST_CELLS or max(problem.taps) > _MOST_CELLS:
        raise Unsuitable(f"it takes windows of up to {_MOST_CELLS} cells")
    layout = layout_of(problem)
    if windows is None:
        windows = 4 if layout.halos[0] else 1
    windows = arguments.integer(windows, "windows", 1, _MOST_WINDOWS)
    steps = network_for(cells_of(problem, layout), problem.rank, windows).steps / windows
    lanes = cpu.target.lanes(problem.x)
    mending = (
        _mended_share(problem, layout, lanes) * 8 * problem.x.size * (20 + 1.5 * problem.cells)
    )
    seconds = 2e-7 + math.prod(problem.shape) / lanes * (6 + steps / 2 + mending) / CLOCK
    kept = layout.halos[0] + windows
    width = tiles.line_bytes(width, cpu, layout, kept)
    tiling = tiles.swept(problem, cpu, layout, kept, width, seconds)
    scratch = (kept * tiling.slab + windows * tiling.pitch) * problem.x.size + tiles.SLACK
    return Schedule({"windows": windows, "width": width}, seconds, scratch, tiling)


def build(plan: Plan) -> tiles.TiledRunner:
    problem, tiling = plan.problem, plan.schedule.tiling
    layout, windows = tiling.layout, plan.schedule.knobs["windows"]
    cells, depth = cells_of(problem, layout), layout.spans[0].taps
    skips_outside = problem.boundary == "renormalize"
    rules = repair.Rules(keys_of(problem), len(cells), problem.omit_nan, skips_outside)
    spec = Spec(rules, cells, depth, problem.rank, windows, layout.channels > 1)
    words = [word for cell in cells for word in cell]
    kernel = compiled(sweep_network, spec, plan.machine.target)
    return tiles.TiledRunner(plan, kernel, lambda geometry: geometry, words)


def variants(problem: RankProblem, cpu: Cpu) -> list[dict[str, int]]:
    return [{"windows": 2}, {"windows": 4}, *tiles.widths(problem, cpu)]


def facts(plan: Plan) -> dict[str, str]:
    problem, windows = plan.problem, plan.schedule.knobs["windows"]
    steps = network_for(cells_of(problem, plan.schedule.tiling.layout), problem.rank, windows).steps
    return {"network": f"{steps / windows:,.1f} minima and maxima for each output"}


METHOD = Method("network", "cpu", schedule, build, variants, facts=facts)
