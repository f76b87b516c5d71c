import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import FORMS

from halotile import ndimage, signal

MODES = st.sampled_from(["reflect", "mirror", "nearest", "wrap", "constant"])
TYPES = st.sampled_from(["u1", "u1", "i2", "u2", "i4", "i8", "f4", "f8"])
SHAPES = st.sampled_from(
    [(70,), (9, 41), (45, 5), (11, 23, 3), (6, 7, 20), (5, 300), (4, 5, 4, 13)]
)
SEEDS = st.integers(0, 999)


def picture(shape, dtype, seed):
    """Noise, with a flat region: there a sum lies on the very edge between two integers."""
    rng = np.random.default_rng(seed)
    x = (rng.random(shape) * 250).astype(dtype)
    x[: len(x) // 2] = rng.integers(1, 250)
    return x


def assert_same(name, *arguments, **options):
    ours, theirs = (signal, scipy.signal) if name.endswith("2d") else (ndimage, scipy.ndimage)
    with np.errstate(invalid="ignore"):
        expected = getattr(theirs, name)(*arguments, **options)
        actual = getattr(ours, name)(*arguments, **options)
    np.testing.assert_array_equal(actual, expected, strict=True)


@settings(max_examples=150)
@given(SHAPES, TYPES, SEEDS, st.sampled_from(list(FORMS)), st.data())
def test_gaussians_and_derivatives(shape, dtype, seed, form, data):
    x = FORMS[form](picture(shape, dtype, seed))

    def each(values):
        return data.draw(values | st.tuples(*[values] * x.ndim))

    common = {"mode": each(MODES), "cval": data.draw(st.sampled_from([0, 7.3]))}
    sigma, axis = each(st.sampled_from([0, 0.1, 0.7, 1, 2.3])), seed % x.ndim
    assert_same("gaussian_filter", x, sigma, each(st.sampled_from([0, 0, 1, 2, 3])), **common)
    assert_same("gaussian_filter", x, 1.5, axes=[axis, *range(axis)], output=np.float32)
    assert_same(("sobel", "prewitt")[seed % 2], x, axis, **common)
    assert_same("laplace", x, **common)
    assert_same(("gaussian_laplace", "gaussian_gradient_magnitude")[seed % 2], x, 1.2, **common)


@settings(max_examples=100)
@given(SHAPES, st.sampled_from(["u1", "i2", "i4"]), SEEDS, MODES, st.data())
def test_means_of_integers(shape, dtype, seed, mode, data):
    x = picture(shape, dtype, seed)
    sizes = data.draw(st.tuples(*[st.sampled_from([1, 2, 3, 7, 13, 49, 90])] * x.ndim))
    origins = [data.draw(st.integers(-(n // 2), (n - 1) // 2)) for n in sizes]
    assert_same("uniform_filter", x, sizes, mode=mode, cval=seed % 3, origin=origins)


@settings(max_examples=100)
@given(SHAPES, TYPES, SEEDS, MODES, st.data())
def test_any_weights(shape, dtype, seed, mode, data):
    x, rng = picture(shape, dtype, seed), np.random.default_rng(seed)
    taps = data.draw(st.tuples(*[st.sampled_from([1, 2, 3, 7])] * x.ndim))
    kernel = rng.random(taps) * (rng.random(taps) < 0.8)
    kernel /= kernel.sum() or 1
    if x.dtype.kind == "f":
        x.flat[seed % x.size] = np.nan
    origins = [data.draw(st.integers(-(n // 2), (n - 1) // 2)) for n in taps]
    name, common = ("correlate", "convolve")[seed % 2], {"mode": mode, "cval": 1.7}
    assert_same(name, x, kernel, origin=origins, **common)
    assert_same(f"{name}1d", x, kernel.flat[: taps[0]], seed % x.ndim, origin=origins[0], **common)


def test_weights_that_are_symmetric_but_for_rounding_are_summed_in_pairs():
    weights = np.hanning(13) * np.sinc(np.linspace(-2.2, 2.2, 13))
    assert (weights != weights[::-1]).any()
    flat = np.arange(256, dtype=np.uint8)[:, None].repeat(20, axis=1)
    assert_same("correlate1d", flat, weights / weights.sum())


@pytest.mark.parametrize("dtype", "?bBhHiIlL")
def test_sums_out_of_range_are_cast_as_scipy_casts_them(dtype):
    x = np.tile([-1.5, -0.5, 300.7, -300.7, 70000.5, 2.0**31 - 1, 1 - 2.0**31], 3)
    if dtype in "IlL":
        x = np.append(x, [3e9, -5e9, 9e18, 1e19 if dtype == "L" else -9e18])
    ours, theirs = (
        m.correlate1d(x, [1.0], output=np.dtype(dtype)) for m in (ndimage, scipy.ndimage)
    )
    assert ours.tobytes() == theirs.tobytes()


@settings(max_examples=150)
@given(
    st.sampled_from([("u1", "u1"), ("u1", "i8"), ("i8", "i8"), ("f4", "f8"), ("c16", "c16"), "gd"]),
    st.sampled_from([(1, 1), (3, 4), (9, 30)]),
    st.sampled_from([(1, 1), (2, 2), (3, 3), (1, 4), (10, 31)]),
    st.sampled_from(["full", "same", "valid"]),
    st.sampled_from(["fill", "wrap", "symm"]),
    SEEDS,
)
def test_signals_2d_filters(types, shape, taps, mode, boundary, seed):
    x, kernel = (
        picture(s, "u1", seed).astype(t) for s, t in zip((shape, taps), types, strict=True)
    )
    if x.dtype == np.int64:
        x = x * 2**50 + 1  # past what float64 holds, and what int64 does once summed
    if x.dtype.kind == "c":
        x, kernel = x + 1j * x[::-1], kernel * (2 - 1j)
    for name in ("convolve2d", "correlate2d"):
        assert_same(name, x, kernel, mode, boundary, fillvalue=3)


@pytest.mark.parametrize("shape", [(50, 333), (7, 129), (2, 700), (20, 17, 140), (31, 150, 3)])
@pytest.mark.parametrize(("sigma", "order"), [(1.5, 0), (2.3, 1), (7, 2), (16, 0)])
def test_long_gaussians_whose_outputs_share_loads_keep_scipys_bits(shape, sigma, order):
    x, axes = np.random.default_rng(0).normal(size=shape), (0, 1) if shape[-1] == 3 else None
    expected = scipy.ndimage.gaussian_filter(x, sigma, order, axes=axes)
    np.testing.assert_array_equal(ndimage.gaussian_filter(x, sigma, order, axes=axes), expected)
