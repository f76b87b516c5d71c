"""The binary morphology of `scipy.ndimage`, as minima and maxima of booleans."""

import itertools
import numbers
from importlib.util import find_spec
from typing import Any

import numpy as np

from halotile._scipy import arguments
from halotile._scipy.handover import Rare, or_else, scipys
from halotile._scipy.windows import Window, as_input, filtered, is_usual, library_of, window_of

_HOME = "scipy.ndimage._morphology"
_or_scipy = or_else(_HOME)
# After so many passes over the whole array, SciPy's list of the cells that still change is faster.
_MOST_PASSES = 48


@_or_scipy
def binary_erosion(
    input: Any,
    structure: Any = None,
    iterations: Any = 1,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    brute_force: Any = False,
    *,
    axes: Any = None,
) -> Any:
    """Erode the cells that are not zero, as `scipy.ndimage.binary_erosion` does."""
    options = structure, iterations, mask, border_value, origin, brute_force, axes
    return _in_turn(input, output, [False], *options)


@_or_scipy
def binary_dilation(
    input: Any,
    structure: Any = None,
    iterations: Any = 1,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    brute_force: Any = False,
    *,
    axes: Any = None,
) -> Any:
    """Dilate the cells that are not zero, as `scipy.ndimage.binary_dilation` does."""
    options = structure, iterations, mask, border_value, origin, brute_force, axes
    return _in_turn(input, output, [True], *options)


@_or_scipy
def binary_opening(
    input: Any,
    structure: Any = None,
    iterations: Any = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: Any = 0,
    brute_force: Any = False,
    *,
    axes: Any = None,
) -> Any:
    """Erode and then dilate, as `scipy.ndimage.binary_opening` does."""
    options = structure, iterations, mask, border_value, origin, brute_force, axes
    return _in_turn(input, output, [False, True], *options)


@_or_scipy
def binary_closing(
    input: Any,
    structure: Any = None,
    iterations: Any = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: Any = 0,
    brute_force: Any = False,
    *,
    axes: Any = None,
) -> Any:
    """Dilate and then erode, as `scipy.ndimage.binary_closing` does."""
    options = structure, iterations, mask, border_value, origin, brute_force, axes
    return _in_turn(input, output, [True, False], *options)


def _in_turn(
    input: Any,
    output: Any,
    dilates: list[bool],
    structure: Any,
    iterations: Any,
    mask: Any,
    border: Any,
    origin: Any,
    brute_force: Any,
    axes: Any,
) -> Any:
    """An erosion or a dilation for each of `dilates`."""
    x = as_input(input)
    xp, window = library_of(x), _window(x, structure, origin, axes)
    if not all(isinstance(each, numbers.Integral) for each in (iterations, border)):
        raise Rare("iterations or a border_value that is no integer")
    if border not in (0, 1):
        raise Rare("a border_value other than 0 and 1")
    if mask is not None:
        mask = as_input(mask)
        is_plain = mask.dtype == bool or iterations == 1  # later passes would take it as int8
        if type(mask) is not type(x) or mask.shape != x.shape or not is_plain:
            raise Rare("a mask of another shape, or one of numbers for several iterations")
        mask = mask.astype(bool, copy=False)
    out = output if isinstance(output, np.ndarray | xp.ndarray) else None  # SciPy ignores a type
    if out is not None and (type(out), out.shape, is_usual(out.dtype)) != (type(x), x.shape, True):
        raise Rare("an output that is not a plain array of real numbers of the input's shape")
    cells = x.astype(bool, copy=False)
    for n, is_dilation in enumerate(dilates):
        is_only_pass = iterations == 1 and mask is None and n == len(dilates) - 1
        if is_only_pass and out is not None:
            return _pass(cells, window, is_dilation, border, out)
        cells = _iterated(cells, window, is_dilation, iterations, mask, border, brute_force)
    if out is None:
        return cells
    out[...] = cells
    return out


def _window(x: Any, structure: Any, origin: Any, axes: Any) -> Window:
    if structure is None:  # the cell and its nearest neighbours
        rank = len(arguments.axes_of(axes, x.ndim))
        structure = np.abs(np.indices((3,) * rank) - 1).sum(0) <= 1
    elif type(x) is not np.ndarray and isinstance(structure, int | tuple):
        raise Rare("the shape of a structure")
    return window_of(x, None, structure, "constant", origin, axes)


def _pass(cells: Any, window: Window, is_dilation: bool, border: int, out: Any = None) -> Any:
    if is_dilation:
        return filtered(cells, window.mirrored(), window.cells - 1, border, out)
    return filtered(cells, window, 0, border, out)


def _iterated(
    cells: Any,
    window: Window,
    is_dilation: bool,
    iterations: int,
    mask: Any,
    border: int,
    brute_force: Any,
) -> Any:
    """With `iterations` below 1, until nothing changes. Only the cells under `mask` may change."""
    on_host = type(cells) is np.ndarray
    has_list = on_host and window.footprint[window.centres] and not brute_force
    for done in range(iterations) if iterations > 0 else itertools.count():
        if done == _MOST_PASSES and has_list and find_spec("scipy"):
            origin = [
                c - n // 2 for c, n in zip(window.centres, window.footprint.shape, strict=True)
            ]
            finish = scipys(_HOME, "binary_dilation" if is_dilation else "binary_erosion")
            left = max(iterations - done, 0)
            return finish(
                cells, window.footprint, left, mask, None, border, origin, axes=window.axes
            )
        before, cells = cells, _pass(cells, window, is_dilation, border)
        if mask is not None:  # a selection in three operations, none of which branches
            cells ^= before
            cells &= mask
            cells ^= before
        if iterations < 1 and (cells == before).all():
            break
    return cells
