"""`boundary="renormalize"`, as a factor for each kind of output at an edge.

The outputs whose windows hold no ghost cell are of one kind, and every other is of its own.
`Axis::kind` in filter.cuh numbers them in the same way.
"""

from collections.abc import Sequence

import numpy as np

from halotile._core.elements import Array
from halotile._ops.filters.boundary import Span


def count_kinds(span: Span) -> int:
    head, tail = _inner_outputs(span)
    return head + 1 + span.outputs - tail


def scales_of(kernel: Array, spans: Sequence[Span]) -> Array:
    """(all weights) / (weights inside the array), with an axis of kinds for each of `kernel`'s."""
    used, inner = kernel, []
    for axis, span in enumerate(spans):
        head, tail = _inner_outputs(span)
        outputs = np.r_[:head, tail : span.outputs]
        starts = np.insert(np.maximum(span.before - outputs, 0), head, 0)
        stops = np.insert(np.minimum(span.before + span.size - outputs, span.taps), head, span.taps)
        used = np.moveaxis(_sums(np.moveaxis(used, axis, 0), starts, stops), 0, axis)
        inner.append(head)
    with np.errstate(all="ignore"):
        return np.asarray(used[tuple(inner)] / used)


def _inner_outputs(span: Span) -> tuple[int, int]:
    head = min(span.before, span.outputs)
    return head, max(span.size + span.before - span.taps + 1, head)


def _sums(taps: Array, starts: Array, stops: Array) -> Array:
    """Of `taps[start:stop]`, with no difference of sums, in which small weights would be lost."""
    sums = np.cumsum(taps[::-1], axis=0)[::-1][starts]
    sums[starts == 0] = np.cumsum(taps, axis=0)[stops[starts == 0] - 1]
    for kind in np.flatnonzero((starts > 0) & (stops < len(taps))):  # the window passes both ends
        sums[kind] = taps[starts[kind] : stops[kind]].sum(axis=0)
    return sums
