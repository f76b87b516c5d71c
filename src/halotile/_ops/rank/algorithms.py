"""The rank filters' algorithms.

`Method.build(plan)` gives a `Runner`, or for a GPU `record(recorder, x, fill, out)`.
`Schedule.tiling.tile` is the extent of one tile's outputs along each axis of the array. An
algorithm of several passes has `Schedule.tiling.plans` instead.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from halotile._core.plan import Operation
from halotile._ops.rank.cpu import histogram, network, runs
from halotile._ops.rank.cuda import bisection, direct, separable
from halotile._ops.rank.cuda import network as cuda_network
from halotile._ops.rank.cuda import runs as cuda_runs

# runner(x, fill, out) fills `out`, which is not empty and does not overlap `x`, and tells whether
# it met a NaN. Both arrays have any strides. `fill` is the key of the cells outside the array.
Runner: TypeAlias = Callable[[Any, int, Any], bool]

_MODULES = (runs, network, histogram, cuda_runs, cuda_network, bisection, separable, direct)
OPERATION = Operation("rank", [each.METHOD for each in _MODULES])
