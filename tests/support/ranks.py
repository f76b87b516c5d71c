"""Rank filters, held to their reference."""

import numpy as np
from support.checks import FLOATS

import halotile
from halotile._ops.rank import api, reference

STATISTICS = ("median", "minimum", "maximum")


def disk(radius, rank=2):
    return ((np.indices((2 * radius + 1,) * rank) - radius) ** 2).sum(0) <= radius**2


def noise(shape, dtype, nans=0.0, seed=0):
    """Integers span their whole type. Floats have both signs and infinities."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype not in FLOATS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.normal(0, 9, shape)
    for special, share in ((np.inf, 0.01), (-np.inf, 0.01), (np.nan, nans), (-np.nan, nans)):
        values[rng.random(shape) < share] = special
    return values.astype(dtype)


def assert_exact(statistic, x, size=None, **options):
    problem = getattr(api, f"plan_{statistic}_filter")(x, size, **options).plan.problem
    expected = reference.rank_filter(problem, x, options.get("cval", 0))
    result = getattr(halotile, f"{statistic}_filter")(x, size, **options)
    assert result.dtype == x.dtype.newbyteorder("=")
    np.testing.assert_array_equal(result.astype(expected.dtype), expected)
