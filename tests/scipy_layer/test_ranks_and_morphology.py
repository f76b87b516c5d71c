"""The rank filters, the morphology and the convolutions of `signal`, each against SciPy's own."""

import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

from halotile import ndimage, signal
from halotile._scipy import binary, handover, signals

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap"]
EXTREMES = ["minimum_filter", "maximum_filter", "grey_erosion", "grey_dilation", "grey_opening"]
EXTREMES += ["grey_closing", "white_tophat", "black_tophat", "morphological_gradient"]
RANKS = {"median_filter": None, "rank_filter": [0, 1, -1, -2], "percentile_filter": [-30, 20, 100]}
BINARY = ["binary_erosion", "binary_dilation", "binary_opening", "binary_closing"]
SIGNAL = ["convolve", "correlate", "fftconvolve", "oaconvolve"]
DRAWS = 60


@pytest.fixture
def handed_over():
    """Counts the calls that went to SciPy."""
    with mock.patch.object(handover, "scipys", wraps=handover.scipys) as spy:
        yield spy


def outcome(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return function(*args, **kwargs), [each.category for each in caught]
        except Exception as error:
            return type(error), []


def assert_same(name, *args, **kwargs):
    ours, our_warnings = outcome(getattr(ndimage, name), *args, **kwargs)
    theirs, their_warnings = outcome(getattr(scipy.ndimage, name), *args, **kwargs)
    assert our_warnings == their_warnings
    np.testing.assert_array_equal(ours, theirs, strict=True, err_msg=f"{name} {kwargs}")


def pick(rng, options):
    return options[rng.integers(len(options))]


def drawn(rng, types, most_taps):
    """An array, and the arguments that place a window on it."""
    shape = tuple(rng.integers(4, 12, rng.integers(1, 4)))
    x = np.abs(rng.normal(0, 40, shape)).astype(pick(rng, types))
    axes = pick(rng, [None, None, (x.ndim - 1,), tuple(range(x.ndim))[::2]])
    taps = rng.integers(1, most_taps + 1, x.ndim if axes is None else len(axes))
    origin = pick(rng, [0, [int(rng.integers(n) - n // 2) for n in taps]])
    origin = origin[0] if x.ndim == 1 and origin else origin
    return x, tuple(taps.tolist()), {"axes": axes, "origin": origin}


@pytest.mark.parametrize("name", EXTREMES)
def test_extremes_and_grey_morphology_give_scipys_results(name, handed_over):
    rng = np.random.default_rng(EXTREMES.index(name))
    for _ in range(DRAWS):
        x, taps, options = drawn(rng, ["u1", ">i2", "f8", "?"], 6)
        options |= pick(rng, [{"size": taps}, {"footprint": rng.random(taps) < 0.7}])
        options |= {"mode": pick(rng, MODES), "cval": pick(rng, [0, 1.0, 1, 1, 0, -2.5])}
        assert_same(name, x, output=pick(rng, [None, None, None, np.float64]), **options)
    assert handed_over.call_count < DRAWS / 4


@pytest.mark.parametrize("name", RANKS)
def test_ranks_give_scipys_results(name, handed_over):
    rng = np.random.default_rng(0)
    for _ in range(6):  # each small window compiles a network
        x, taps, options = drawn(rng, ["u1", "f8"], 3)
        options |= pick(rng, [{"size": taps}, {"footprint": rng.random(taps) < 0.8}])
        rank = [pick(rng, RANKS[name])] if RANKS[name] else []
        assert_same(name, x, *rank, mode=pick(rng, MODES), cval=3, **options)
    assert handed_over.call_count < 3


@pytest.mark.parametrize("name", ["minimum_filter1d", "maximum_filter1d"])
def test_one_axis_gives_scipys_results(name, handed_over):
    x = np.random.default_rng(0).normal(size=(9, 40, 3))
    for axis, size, origin, mode in [
        (0, 4, -2, "wrap"),
        (1, 21, 3, "mirror"),
        (-1, 9, 0, "reflect"),
    ]:
        assert_same(name, x, size, axis, None, mode, 0.0, origin)
    assert not handed_over.called


@pytest.mark.parametrize("name", ["minimum_filter", "grey_dilation"])
def test_a_box_may_have_more_than_three_axes(name, handed_over):
    x = np.random.default_rng(0).normal(size=(3, 4, 5, 6, 4, 3))
    assert_same(name, x, (2, 3, 4, 1, 3, 2), mode=MODES, cval=0.5)
    assert not handed_over.called


@pytest.mark.parametrize("name", BINARY)
def test_binary_morphology_gives_scipys_results(name, handed_over):
    rng = np.random.default_rng(BINARY.index(name))
    for _ in range(DRAWS):
        x, taps, options = drawn(rng, ["f8"], 4)
        x = (x * (rng.random(x.shape) < pick(rng, [0.1, 0.9]))).astype(pick(rng, ["?", "i4", "f4"]))
        structure = rng.random(taps) < 0.6
        structure[tuple(np.array(taps) // 2 + options["origin"])] = True  # so that it converges
        options |= pick(rng, [{"structure": structure}, {"structure": structure}, {"origin": 0}])
        options["mask"] = pick(rng, [None, rng.random(x.shape) < 0.8])
        options |= {"iterations": pick(rng, [1, 1, 2, 3, 0]), "border_value": pick(rng, [0, 1])}
        assert_same(name, x, **options)
    assert not handed_over.called


@pytest.mark.parametrize("iterations", [0, binary._MOST_PASSES + 5])
def test_a_long_propagation_is_finished_from_where_it_stands(iterations):
    seed, corridor = np.zeros((5, 200), bool), np.ones((5, 200), bool)
    seed[0, 0], corridor[1:, 50], corridor[:, 180] = True, False, False
    assert_same("binary_dilation", seed, np.ones((2, 4)), iterations, corridor, origin=(0, -1))


@pytest.mark.parametrize("name", ["median_filter", "grey_opening", "binary_closing"])
def test_the_output_may_be_the_input(name):
    x = np.random.default_rng(0).integers(0, 2, (20, 30)).astype(np.uint8)
    window = np.ones((3, 3)) if name in BINARY else 3
    expected = getattr(scipy.ndimage, name)(x, window)
    assert getattr(ndimage, name)(x, window, output=x) is x
    assert (x == expected).all()


GRID = np.arange(30.0).reshape(5, 6) % 7
RARE = {
    "NaN": ("median_filter", np.where(GRID == 3, np.nan, GRID), {"size": 3}),
    "NaN in a corner": ("minimum_filter", np.append(np.ones(99), np.nan), {"size": 3}),
    "NaN outside": ("maximum_filter", GRID, {"size": 3, "mode": "constant", "cval": np.nan}),
    "huge integers": ("maximum_filter", GRID.astype(np.int64) + 2**60, {"size": 2}),
    "narrower output": ("grey_dilation", GRID * 100, {"size": 3, "output": np.uint8}),
    "heights": ("grey_erosion", GRID, {"structure": np.eye(3)}),
    "four axes": ("median_filter", GRID.reshape(5, 3, 2, 1), {"size": 2}),
    "past the limit": ("maximum_filter", GRID, {"size": 3000}),
    "both windows": ("white_tophat", GRID, {"size": 3, "footprint": np.eye(3)}),
    "holes in 1-D": ("median_filter", GRID.ravel(), {"footprint": [1, 0, 1, 1]}),
    "complex": ("median_filter", GRID * 1j, {"size": 3}),
    "float16": ("minimum_filter", GRID.astype(np.float16), {"size": 3}),
    "bad origin": ("median_filter", GRID, {"size": 3, "origin": 2}),
    "bad rank": ("rank_filter", GRID, {"rank": 9, "size": 3}),
    "empty structure": ("binary_erosion", GRID, {"structure": np.zeros((3, 3))}),
}


@pytest.mark.parametrize("case", RARE)
def test_rare_forms_get_scipys_results_errors_and_warnings(case, handed_over):
    name, x, options = RARE[case]
    assert_same(name, x, **options)
    assert handed_over.call_count == 1


@pytest.mark.parametrize("name", SIGNAL)
def test_convolutions_give_scipys_results_in_every_mode(name, handed_over):
    rng = np.random.default_rng(SIGNAL.index(name))
    types = [("f8", "f8"), ("f8", "f8"), ("f4", "f4"), ("f4", "f8"), ("i4", "i4")]
    for _ in range(DRAWS):
        rank, mode = rng.integers(1, 4), pick(rng, ["full", "same", "valid"])
        small = rng.integers(1, 5, rank)
        shapes = [small, np.maximum(small + rng.integers(-(mode != "valid"), 9, rank), 1)]
        shapes = shapes[:: pick(rng, [1, -1])]
        pair = [
            rng.normal(0, 9, n).astype(t) for n, t in zip(shapes, pick(rng, types), strict=True)
        ]
        options = {"method": pick(rng, ["auto", "direct", "fft"])} if name in SIGNAL[:2] else {}
        theirs = getattr(scipy.signal, name)(*pair, mode, **options)
        single = any(each.dtype == np.float32 for each in pair)
        allowed = 0 if theirs.dtype.kind == "i" else (1e-5 if single else 1e-12) * abs(theirs).max()
        ours = getattr(signal, name)(*pair, mode, **options)
        np.testing.assert_allclose(ours, theirs, 0, allowed, strict=True)
    assert handed_over.call_count < DRAWS / 4


def test_a_large_kernel_and_broadcast_axes_stay_with_halotile(handed_over):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(3, 90, 110)), rng.normal(size=(1, 21, 30))
    expected = scipy.signal.fftconvolve(x, kernel, "same", axes=(1, 2))
    np.testing.assert_allclose(signal.oaconvolve(x, kernel, "same", (1, 2)), expected, atol=1e-10)
    assert not handed_over.called


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
def test_operands_of_like_size_take_one_transform(mode, dtype, monkeypatch):
    monkeypatch.setattr(signals, "filters", None)
    rng = np.random.default_rng(0)
    pair = [rng.integers(-9, 9, shape).astype(dtype) for shape in ((2, 131, 140), (1, 62, 71))]
    for first, second in (pair, pair[::-1]):
        expected = scipy.signal.correlate(first, second, mode)
        allowed = {"f8": 1e-9, "f4": 0.02, "i4": 0}[dtype]
        result = signal.correlate(first, second, mode)
        np.testing.assert_allclose(result, expected, 0, allowed, strict=True)


def test_nan_overflow_and_complex_numbers_get_scipys_results(handed_over):
    with pytest.warns(RuntimeWarning, match="NAN or inf"):
        assert np.isnan(signal.convolve([1, np.nan, 2, 3, 4], [1, 2], method="fft")).all()
    assert signal.convolve(np.uint8([200, 200]), np.uint8([1, 1])).tolist() == [200, 144, 200]
    assert signal.correlate([1j, 2], [1j]).tolist() == [1, -2j]
    assert handed_over.call_count == 3
