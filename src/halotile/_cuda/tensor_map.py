"""A tensor map as a frozen value: what the tensor memory accelerator (TMA) knows of an array.

Every tuple runs from the innermost axis outwards, as CUDA's do, which is the reverse of NumPy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from halotile._core.elements import Element
from halotile._cuda.views import View

SIZE = 128  # bytes of a CUtensorMap
ALIGNMENT = 64


class Im2col(NamedTuple):
    """The bounding box of the windows' corners, as offsets from each spatial axis's two ends."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]


@dataclass(frozen=True)
class TensorMap:
    """Cells outside the array are read as zeros, and are not written."""

    start: View  # only its address counts
    element: Element
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes, of every axis but the innermost
    box: tuple[int, ...]  # in im2col mode, (channels of a pixel, pixels)
    traversal_strides: tuple[int, ...]
    swizzle: int = 0  # bytes: 0, 32, 64 or 128
    l2_promotion: int = 128  # bytes: 0, 64, 128 or 256
    im2col: Im2col | None = None


def tensor_map(
    view: View,
    box: Sequence[int],
    *,
    swizzle: int = 0,
    traversal_strides: Sequence[int] | None = None,
    l2_promotion: int = 128,
    im2col: Im2col | None = None,
) -> TensorMap:
    """The map of `view`, whose last axis is contiguous and becomes the map's first."""
    return TensorMap(
        view,
        view.element,
        view.shape[::-1],
        view.strides[-2::-1],
        tuple(box),
        tuple(traversal_strides or (1,) * view.ndim),
        swizzle,
        l2_promotion,
        im2col,
    )
