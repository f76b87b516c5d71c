"""Rank filters in plain NumPy: every window is gathered and sorted."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from halotile._core.elements import Array, cast, float64
from halotile._ops.filters.boundary import padded_window
from halotile._ops.rank.problem import RankProblem


def rank_filter(problem: RankProblem, x: Array, cval: float) -> Array:
    """Floats come back as float64, and integers as they are."""
    if is_float := problem.x.kind == "float":
        x, cval = cast(x, float64), cast(cast(np.array([cval], float), problem.x), float64)[0]
    if not x.size:
        return x.copy()

    def windows(array: Array, fill: float) -> Array:
        padded = padded_window(array, problem.span_of, (slice(None),) * x.ndim, fill)
        return sliding_window_view(padded, problem.taps, problem.axes)[..., problem.window]

    values = windows(x, cval if any(s.boundary == "constant" for s in problem.spans) else 0)
    present = windows(np.ones(x.shape, bool), problem.boundary != "renormalize")
    if problem.omit_nan:
        present &= ~np.isnan(values)
    count = present.sum(-1, keepdims=True)
    ranks = {"minimum": 0, "maximum": count - 1, "median": count // 2, "rank": problem.rank}
    order = np.lexsort((values, ~present))
    index = np.take_along_axis(order, np.broadcast_to(ranks[problem.statistic], count.shape), -1)
    result: Array = np.take_along_axis(values, index, -1)[..., 0]
    if is_float:
        result[(present & np.isnan(values)).any(-1) | ~present.any(-1)] = np.nan
    return result
