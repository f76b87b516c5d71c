"""What runs on a worker: cutting a face from a chunk, and joining a tile from its pieces."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from halotile._core.elements import Array
from halotile.dask._cuts import Reach
from halotile.dask._operands import as_chunk, empty_like, in_memory, is_cupy

_ALL = slice(None)
_SHORT_ROW = 1024  # bytes; NumPy spends much of the time for a shorter row on starting its loop


def face(chunk: Any, shape: tuple[int | None, ...], axis: int, start: int, stop: int) -> Array:
    """A copy, since a view would keep the whole chunk in memory."""
    array = in_memory(chunk, "a chunk of x")
    _check_shape(array, shape)
    view = array[(_ALL,) * axis + (slice(start, stop),)]
    _copy(view, result := empty_like(view, view.shape, view.dtype))
    return result


def joined(
    reaches: Sequence[Reach],
    dtype: np.dtype[Any],
    faces: Sequence[int | None],
    pieces: Sequence[Any],
) -> Array:
    """The tile: a view if it has one piece, and else one copy of each cell.

    There is a piece for each choice of one run along every axis. It is the face across the axis
    that `faces` gives, or a whole chunk where that is None.
    """
    windows = itertools.product(*([slice(r.start, r.stop) for r in each.runs] for each in reaches))
    shapes = itertools.product(*([run.size for run in each.runs] for each in reaches))
    parts = []
    for piece, axis, window, shape in zip(pieces, faces, windows, shapes, strict=True):
        array = as_chunk(piece, "x", dtype)
        if axis is None:
            _check_shape(array, shape)
        parts.append(array[window if axis is None else (*window[:axis], _ALL, *window[axis + 1 :])])
    if len(parts) == 1:
        return parts[0]
    cells = (
        n if r.cells is None else r.cells for r, n in zip(reaches, parts[0].shape, strict=True)
    )
    tile = empty_like(parts[0], tuple(cells), dtype)
    for part, place in zip(parts, itertools.product(*map(_places, reaches)), strict=True):
        _copy(part, tile[place])
    return tile


def _copy(source: Array, target: Array) -> None:
    """Short rows, such as those of a halo along the last axis, go as one element each."""
    if is_cupy(target):
        with target.device:  # type: ignore[attr-defined]
            target[...] = source
        return
    row = source.shape[-1] * source.itemsize
    if 0 < row <= _SHORT_ROW and source.strides[-1] == target.strides[-1] == source.itemsize:
        source, target = source.view(f"V{row}"), target.view(f"V{row}")
    target[...] = source


def _places(reach: Reach) -> list[slice]:
    if reach.cells is None:
        return [_ALL]
    edges = itertools.accumulate(((run.stop or 0) - run.start for run in reach.runs), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _check_shape(chunk: Array, shape: tuple[int | None, ...]) -> None:
    if chunk.shape == shape:
        return
    pairs = zip(shape, chunk.shape, strict=False)
    if chunk.ndim != len(shape) or any(size not in (None, found) for size, found in pairs):
        raise ValueError(
            f"x.chunks promises a chunk of shape {shape}, but it has shape {chunk.shape}: "
            "give the right chunks where the array is made"
        )
