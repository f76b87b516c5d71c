"""Seeded calls of `ndimage`'s filters, for comparing two implementations."""

import random

import numpy as np

NAMES = [
    *("correlate", "convolve", "correlate1d", "convolve1d", "uniform_filter", "uniform_filter1d"),
    *("gaussian_filter", "gaussian_filter1d", "sobel", "prewitt", "laplace", "gaussian_laplace"),
    "gaussian_gradient_magnitude",
]
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap"]
TYPES = ["float32"] * 4 + ["float64", "float16", "uint8", "uint8", "int16", "int32"]
_SIZES = {1: [1, 5, 700], 2: [1, 3, 36, 61], 3: [2, 9, 20], 4: [3, 6]}


def drawn_call(name, seed, types=TYPES, ranks=(1, 2, 2, 2, 3, 3, 4)):
    """The input, the other positional arguments and the keyword ones."""
    dice, numbers = random.Random(f"{name} {seed}"), np.random.default_rng(seed)
    rank, dtype = dice.choice(ranks), np.dtype(dice.choice(types))
    shape = [dice.choice(_SIZES[rank]) for _ in range(rank)]
    x = numbers.normal(size=shape) if dtype.kind == "f" else numbers.integers(0, 100, shape)
    if dtype.kind == "f" and dice.random() < 0.3:
        x.flat[dice.randrange(x.size)] = np.nan
    options = {"mode": dice.choice(MODES), "cval": dice.choice([0.0, 3.0])}
    if dice.random() < 0.25:
        options["output"] = np.dtype(dice.choice(["float32", "float64"]))
    arguments, axes = [], list(range(rank))
    if name.endswith("1d") or name in ("sobel", "prewitt"):
        options["axis"], axes = dice.randrange(-rank, rank), [None]
    elif dice.random() < 0.4 and name != "gaussian_gradient_magnitude":
        options["axes"] = axes = sorted(dice.sample(axes, dice.randint(1, rank)))
    taps = [dice.choice([1, 2, 3, 4, 9] if len(axes) < 3 else [1, 2, 3]) for _ in axes]
    origins = [dice.randint(-(n // 2), (n - 1) // 2) for n in taps]
    sigmas = [dice.choice([0.4, 1.0, 2.3]) for _ in axes]

    def each(values):
        return values[0] if axes == [None] else values

    if name.startswith(("correlate", "convolve")):
        weights = numbers.integers(-2, 3, taps) / dice.choice([1, 7])
        arguments, options["origin"] = (
            [weights.astype(dice.choice(["f4", "f8", "i4"]))],
            each(origins),
        )
    elif name.startswith("uniform"):
        arguments, options["origin"] = [each(taps)], each(origins)
    elif name.startswith("gaussian"):
        arguments, options["truncate"] = [each(sigmas)], dice.choice([2.0, 4.0])
        if "filter" in name:
            options["order"] = each([dice.choice([0, 0, 1, 2]) for _ in axes])
    if name in ("uniform_filter", "gaussian_filter", "laplace") and dice.random() < 0.4:
        options["mode"] = [dice.choice(MODES) for _ in axes]
    if dtype == np.float16:  # cupyx 14.2 does not compile its own kernel for a constant boundary
        options["mode"] = np.char.replace(options["mode"], "constant", "nearest").tolist()
    return x.astype(dtype), arguments, options


def assert_alike(ours, theirs, x):
    """Integers are equal. Floats may differ by rounding, in the narrower of input and result."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ours.dtype.kind != "f":
        assert np.array_equal(ours, theirs)
        return
    is_double = ours.dtype == np.float64 and np.promote_types(x.dtype, np.float32) == np.float64
    tolerance = 2e-3 if ours.dtype == np.float16 else 1e-12 if is_double else 1e-5
    scale = max(np.abs(np.nan_to_num(each.astype(float))).max() for each in (x, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(scale, 3))
