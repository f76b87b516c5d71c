"""The graph that exchanges halos, and the task that runs a kernel on one haloed tile.

    chunk ──────────────────────▶ tile task ──▶ chunk of the result
    neighbour ──▶ face (a copy) ──▶    ▲
    job (the weights, one node) ───────┘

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

from halotile._core import arrays
from halotile._core.elements import Array, Element, dtype_of, element_of
from halotile._core.plan import Plan
from halotile._core.threads import using_threads
from halotile.dask._cuts import Cut, Reach, Run
from halotile.dask._operands import Lazy, as_chunk, stand_in


class Job(Protocol):
    """An operation with its weights and options. It pickles without any packed weights."""

    def plan(self, tile: Array, reaches: Sequence[Reach]) -> Plan:
        """It is made where the tile is: the machines of a cluster may differ."""

    def run(self, tile: Array, reaches: Sequence[Reach]) -> Array: ...


def map_tiles(name: str, job: Job, x: Lazy, cuts: Sequence[Cut], result: Element) -> Lazy:
    """The lazy result of `job` on `x`, which is cut along each axis as `cuts` says."""
    _try_plans(job, x, cuts)
    faces, weights = f"halo-{name}", f"weights-{name}"
    types = x.dtype, dtype_of(result)
    graph: dict[Any, Any] = {weights: DataNode(weights, job)}
    for place in np.ndindex(*(len(cut.tiles) for cut in cuts)):
        reaches = tuple(cut.tiles[n] for cut, n in zip(cuts, place, strict=True))
        pieces = []
        for runs in itertools.product(*(reach.runs for reach in reaches)):
            key = chunk = (x.name, *(run.chunk for run in runs))
            if (axis := _face_axis(runs)) is not None:
                face = axis, runs[axis].start, runs[axis].stop
                key = (faces, *chunk[1:], *face)
                if key not in graph:
                    sizes = tuple(run.size for run in runs)
                    graph[key] = Task(key, _face, TaskRef(chunk), sizes, *face)
            pieces.append(TaskRef(key))
        key = (name, *place)
        graph[key] = Task(key, _run_tile, TaskRef(weights), reaches, *types, *pieces)
    made = tuple(
        tuple(math.nan if tile.outputs is None else tile.outputs for tile in cut.tiles)
        for cut in cuts
    )
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[x])
    lazy = da.Array(layers, name, made, meta=np.empty((0,) * x.ndim, types[1]))
    merged = {a: cut.chunks for a, cut in enumerate(cuts) if len(cut.chunks) > len(cut.tiles)}
    return lazy.rechunk(merged, method="tasks") if merged else lazy


def _try_plans(job: Job, x: Lazy, cuts: Sequence[Cut]) -> None:
    """Raise now, if the algorithm that was asked for cannot take the least or the greatest tile."""
    filled = [[tile for tile in cut.tiles if tile.outputs != 0] for cut in cuts]
    for pick in (min, max) if all(filled) else ():
        reaches = [pick(tiles, key=lambda tile: tile.outputs or 1) for tiles in filled]
        shape = tuple(math.nan if reach.cells is None else reach.cells for reach in reaches)
        job.plan(stand_in(shape, x.dtype), reaches)


def _face_axis(runs: Sequence[Run]) -> int | None:
    """The axis across which lies the smallest face that holds `runs`. None, to take the chunk."""
    shares = [run.share for run in runs]
    return shares.index(least) if (least := min(shares)) <= 0.5 else None


def _face(chunk: Any, sizes: Sequence[int | None], axis: int, start: int, stop: int) -> Array:
    array = arrays.as_array(chunk, "a chunk of x")
    _check_shape(array, sizes)
    return array[(slice(None),) * axis + (slice(start, stop),)].copy()


def _run_tile(
    job: Job, reaches: Sequence[Reach], source: np.dtype[Any], result: np.dtype[Any], *pieces: Any
) -> Array:
    tile = _joined(reaches, [as_chunk(piece, "x", source) for piece in pieces])
    shape = [
        n if r.outputs is None else r.outputs for r, n in zip(reaches, tile.shape, strict=True)
    ]
    if 0 in shape:
        return np.empty(shape, result)
    with using_threads(1):
        # bfloat16 has two NumPy types, and this process may have imported other modules.
        return job.run(tile, reaches).view(result)


def _joined(reaches: Sequence[Reach], pieces: Sequence[Array]) -> Array:
    """The tile. It is a view if it has one piece, and else each cell is copied once."""
    every_runs = itertools.product(*(reach.runs for reach in reaches))
    parts = [_part(piece, runs) for piece, runs in zip(pieces, every_runs, strict=True)]
    if len(parts) == 1:
        return parts[0]
    shape = [
        n if r.cells is None else r.cells for r, n in zip(reaches, parts[0].shape, strict=True)
    ]
    tile = arrays.empty(tuple(shape), element_of(parts[0].dtype).native)
    tile = tile.view(parts[0].dtype)
    for part, place in zip(parts, itertools.product(*map(_places, reaches)), strict=True):
        tile[place] = part
    return tile


def _part(piece: Array, runs: Sequence[Run]) -> Array:
    window = [slice(run.start, run.stop) for run in runs]
    if (axis := _face_axis(runs)) is None:
        _check_shape(piece, [run.size for run in runs])
    else:
        window[axis] = slice(None)
    return piece[tuple(window)]


def _places(reach: Reach) -> list[slice]:
    if reach.cells is None:
        return [slice(None)]
    edges = itertools.accumulate(((run.stop or 0) - run.start for run in reach.runs), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _check_shape(chunk: Array, sizes: Sequence[int | None]) -> None:
    pairs = zip(sizes, chunk.shape, strict=False)
    if chunk.ndim != len(sizes) or any(size not in (None, found) for size, found in pairs):
        raise ValueError(
            f"x.chunks promises a chunk of shape {tuple(sizes)}, but it has shape {chunk.shape}: "
            "give the right chunks where the array is made"
        )
