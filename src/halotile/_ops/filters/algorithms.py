"""The filters' algorithms.

`Method.build(plan)` gives a `Runner`, or for a GPU `record(recorder, x, weights, out)`.
`Schedule.tiling.tile` is the extent of one tile's outputs along each axis of the array.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from halotile._core.plan import Operation
from halotile._ops.filters.cpu import direct, fft, separable
from halotile._ops.filters.cuda import passes, tuned
from halotile._ops.filters.weights import Weights

# runner(x, weights, out) fills `out`, which is not empty and does not overlap `x`. Both have the
# problem's shapes and types, and any strides; `x` may also be unaligned, byte-swapped or empty.
Runner: TypeAlias = Callable[[Any, Weights, Any], None]

OPERATION = Operation(
    "filter", [direct.METHOD, separable.METHOD, fft.METHOD, *tuned.METHODS, *passes.METHODS]
)
