"""The graph that exchanges halos, and the task that runs a kernel on one haloed tile.

    chunk ──────────────────────▶ tile task ──▶ chunk of the result
    neighbour ──▶ face (a copy) ──▶    ▲
    operator (the weights, one node) ──┘

A face is the slab at one side of a chunk. It lets the rest of that chunk stay where it is, or be
freed. Edges and corners are read from faces, so a chunk of a volume costs 6 small tasks, not 26.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from halotile._core.elements import Array, Element, dtype_of
from halotile._core.plan import Plan
from halotile._core.threads import using_threads
from halotile.dask import _assembly
from halotile.dask._cuts import Cut, Reach, Run
from halotile.dask._operands import Lazy, empty_like, hollow

SMALL_CHUNK = 1 << 20  # bytes. Sending so few costs about as much as scheduling a task for a face.


class Operator(Protocol):
    """An operation with its weights and options. It pickles without any packed weights."""

    def plan(self, tile: Array, reaches: Sequence[Reach]) -> Plan:
        """It is made where the tile is: the machines of a cluster may differ."""

    def run(self, tile: Array, reaches: Sequence[Reach]) -> Array: ...


def map_tiles(name: str, operator: Operator, x: Lazy, cuts: Sequence[Cut], result: Element) -> Lazy:
    """The lazy result of `operator` on `x`, which is cut along each axis as `cuts` says."""
    _try_plans(operator, x, cuts)
    weights, types = f"weights-{name}", (x.dtype, dtype_of(result))
    graph: dict[Any, Any] = {weights: DataNode(weights, operator)}
    for place in np.ndindex(*(len(cut.tiles) for cut in cuts)):
        reaches = tuple(cut.tiles[n] for cut, n in zip(cuts, place, strict=True))
        every_runs = itertools.product(*(reach.runs for reach in reaches))
        faces, pieces = zip(*(_piece(graph, name, x, runs) for runs in every_runs), strict=True)
        key = (name, *place)
        graph[key] = Task(key, _run_tile, TaskRef(weights), reaches, *types, faces, *pieces)
    made = tuple(
        tuple(math.nan if tile.outputs is None else tile.outputs for tile in cut.tiles)
        for cut in cuts
    )
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[x])
    lazy = da.Array(layers, name, made, meta=empty_like(x._meta, (0,) * x.ndim, types[1]))
    merged = {a: cut.chunks for a, cut in enumerate(cuts) if len(cut.chunks) > len(cut.tiles)}
    return lazy.rechunk(merged, method="tasks") if merged else lazy


def _try_plans(operator: Operator, x: Lazy, cuts: Sequence[Cut]) -> None:
    """Raise now, if the algorithm that was asked for cannot take the least or the greatest tile."""
    filled = [[tile for tile in cut.tiles if tile.outputs != 0] for cut in cuts]
    for pick in (min, max) if all(filled) else ():
        reaches = [pick(tiles, key=lambda tile: tile.outputs or 1) for tiles in filled]
        shape = tuple(math.nan if reach.cells is None else reach.cells for reach in reaches)
        operator.plan(hollow(shape, x.dtype), reaches)


def _piece(
    graph: dict[Any, Any], name: str, x: Lazy, runs: Sequence[Run]
) -> tuple[int | None, Any]:
    """The axis of the smallest face that holds `runs`, and its task. Or None, and the chunk's."""
    place, shares = [run.chunk for run in runs], [run.share for run in runs]
    chunk, shape = TaskRef((x.name, *place)), tuple(run.size for run in runs)
    small = None not in shape and math.prod(n or 0 for n in shape) * x.itemsize <= SMALL_CHUNK
    if small or min(shares) > 0.5:
        return None, chunk
    axis = shares.index(min(shares))
    where = axis, runs[axis].start, runs[axis].stop
    if (key := (f"halo-{name}", *place, *where)) not in graph:
        graph[key] = Task(key, _assembly.face, chunk, shape, *where)
    return axis, TaskRef(key)


def _run_tile(
    operator: Operator,
    reaches: Sequence[Reach],
    source: np.dtype[Any],
    result: np.dtype[Any],
    faces: Sequence[int | None],
    *pieces: Any,
) -> Array:
    tile = _assembly.joined(reaches, source, faces, pieces)
    sizes = zip(reaches, tile.shape, strict=True)
    shape = [size if reach.outputs is None else reach.outputs for reach, size in sizes]
    if 0 in shape:
        return empty_like(tile, shape, result)
    with using_threads(1):
        made = operator.run(tile, reaches)
    # bfloat16 has two NumPy types, and this process may have imported other modules.
    return made if made.dtype == result else made.view(result)
