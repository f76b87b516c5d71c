"""Up to eight layers that read one input, in one launch: the phases of a transposed layer.

Each gets a share of the multiprocessors in proportion to its work. So a small layer pays for one
launch, and a large one fetches its input from memory once. They all have one shape of tile.
"""

import contextlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from halotile._core.elements import Element
from halotile._core.integers import ceil_div
from halotile._core.plan import Method, Plan, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import View, dense_strides
from halotile._ops.conv.cuda.hopper import channels_last, model, search, wgmma
from halotile._ops.conv.cuda.hopper.access import ALIGNMENT, accesses, input_layout, stored_as
from halotile._ops.conv.cuda.hopper.params import Layers, Params
from halotile._ops.conv.cuda.hopper.shapes import TileShape, menu
from halotile._ops.conv.cuda.hopper.tiling import MOST_SPLIT, GemmTiling, tiling
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.gpu.recorder import Recorder

_MOST_LAYERS = 8  # whose parameters take 11 KB
_MOST_LAUNCHES = 4  # beyond which the search would take longer than a compilation

Tiled: TypeAlias = list[tuple[ConvProblem, GemmTiling]]


class Offer(NamedTuple):
    plans: list[Plan]
    seconds: float
    scratch_bytes: int
    launches: tuple[Launch, ...]


def channels_last_strides(whole: ConvProblem) -> tuple[int, ...]:
    """Of the input that the layers must be planned for, in the order of the problem's axes."""
    shape = input_layout(whole).shape[-len(whole.input_shape) :]
    *outer, channel = (whole.result_type.size * stride for stride in dense_strides(shape))
    return (*outer, channel) if whole.layout == "NHWC" else (outer[0], channel, *outer[1:])


def offer(method: Method, whole: ConvProblem, problems: Sequence[ConvProblem], gpu: Gpu) -> Offer:
    """`whole` has the input of which each of `problems` reads a part."""
    if not 1 < len(problems) <= _MOST_LAYERS * _MOST_LAUNCHES:
        raise Unsuitable("there are too few layers to share a launch, or too many")
    if not gpu.takes_large_params:
        raise Unsuitable("the driver is too old for their parameters")
    operand = wgmma.operand_of(problems[0], gpu, rounds=not method.automatic)
    if whole.groups * whole.in_channels * operand.size % ALIGNMENT:
        raise Unsuitable("TMA cannot read their pixels")
    starts = range(0, len(problems), _MOST_LAYERS)
    batches = [_fastest(problems[n : n + _MOST_LAYERS], gpu, operand) for n in starts]
    plans = [
        Plan(problem, gpu, method, wgmma.schedule_of(problem, gpu, t), "it shares a launch")
        for problem, t in itertools.chain(*batches)
    ]
    size = whole.input_pixels * whole.groups * whole.in_channels * operand.size
    seconds = sum(model.seconds_side_by_side(each, gpu) for each in batches)
    seconds += model.pass_seconds(gpu, 2 * size) * _converts(whole.reading(None), operand)
    converts = _converts(whole, operand)
    launches = [wgmma.conversion(whole, operand)] * converts
    launches += [_joined([wgmma.product(*layer) for layer in each]) for each in batches]
    scratch = size * converts + sum(plan.schedule.scratch_bytes for plan in plans)
    return Offer(plans, seconds, scratch, tuple(launches))


def readable(call: Recorder, whole: ConvProblem, plan: Plan, x: View) -> View:
    """`x`, or if TMA cannot read its pixels, one copy for all the layers."""
    operand, whole = plan.schedule.tiling.access.operand, whole.reading(x.strides)
    if x.alignment % ALIGNMENT == 0 and not _converts(whole, operand):
        return x
    copy = channels_last.converted(call, x.viewed(*input_layout(whole)), stored_as(operand))
    return copy.viewed(x.shape, channels_last_strides(whole))


def record(call: Recorder, layers: Sequence[tuple[Any, ...]]) -> None:
    """Each is a plan, and the arrays that its runner would take."""
    for start in range(0, len(layers), _MOST_LAYERS):
        # One that cannot reach its arrays as it planned to may need another kernel.
        alike: dict[Any, list[tuple[Launch, Params]]] = {}
        for plan, *arrays in layers[start : start + _MOST_LAYERS]:
            launch, params = wgmma.prepare(call, plan, *arrays)
            alike.setdefault((launch.kernel, launch.cluster), []).append((launch, params))
        for found in alike.values():
            launches, each = zip(*found, strict=True)
            ends = itertools.accumulate(launch.grid[0] for launch in launches)
            call.launch(_joined(launches), Layers(each, tuple(ends)))


def _converts(problem: ConvProblem, operand: Element) -> bool:
    x = accesses(problem, operand)[0].x
    return x.order != "by_pixels" or not x.by_tma


def _joined(launches: Sequence[Launch]) -> Launch:
    return launches[0]._replace(
        kernel=launches[0].kernel.given(LAYERS=len(launches)),
        grid=(sum(each.grid[0] for each in launches), 1, 1),
        shared_bytes=max(each.shared_bytes for each in launches),
    )


def _fastest(problems: Sequence[ConvProblem], gpu: Gpu, operand: Element) -> Tiled:
    offers = list(offers_for(problems, gpu, operand))
    if not offers:
        raise Unsuitable("no tile suits them all")
    return min(offers, key=lambda each: model.seconds_side_by_side(each, gpu))


def offers_for(problems: Sequence[ConvProblem], gpu: Gpu, operand: Element) -> Iterator[Tiled]:
    for shape in menu(problems[0], accesses(problems[0], operand)[0]):
        tiles = sum(search.least_tiles(problem, shape) for problem in problems)
        for split in range(1, MOST_SPLIT + 1):
            if split > 1 and tiles > gpu.clusters(split):
                break
            first, *others = by_store = [
                _cheapest_by_store(problem, gpu, operand, shape, split) for problem in problems
            ]
            for store in (store for store in first if all(store in each for each in others)):
                tiled = [(p, each[store]) for p, each in zip(problems, by_store, strict=True)]
                if split == 1:
                    with contextlib.suppress(Unsuitable):
                        yield _shared_out(tiled, gpu)
                elif sum(t.tiles for _, t in tiled) <= gpu.clusters(split):
                    yield tiled


def _cheapest_by_store(
    problem: ConvProblem, gpu: Gpu, operand: Element, shape: TileShape, split: int
) -> dict[Any, GemmTiling]:
    """Layers can share a kernel only if they store alike."""
    found = search.tilings(problem, gpu, accesses(problem, operand)[0], shape, split)
    ranked = sorted(found, key=lambda t: -t.tiles * model.tile_cycles(problem, gpu, t))
    return {(t.store, t.stores_by_tma): t for t in ranked}


def _shared_out(tiled: Tiled, gpu: Gpu) -> Tiled:
    """Each further block goes to the layer that would end last."""
    cycles, blocks = [model.tile_cycles(p, gpu, t) for p, t in tiled], [1] * len(tiled)
    latest = sorted((-t.tiles * cycles[i], i) for i, (_, t) in enumerate(tiled) if t.tiles > 1)
    for _ in range(gpu.processors - len(tiled)):
        if not latest:
            break
        _, i = heapq.heappop(latest)
        blocks[i] += 1
        if (waves := ceil_div(tiled[i][1].tiles, blocks[i])) > 1:
            heapq.heappush(latest, (-waves * cycles[i], i))
    return [
        (p, tiling(p, gpu, t.access, t.shape, t.patch, t.tile[0], most_blocks=count))
        for (p, t), count in zip(tiled, blocks, strict=True)
    ]
