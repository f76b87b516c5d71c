import functools
import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.checks import FORMS, TOLERANCE, assert_close, guarded, small_integers

import halotile
from halotile import Algorithm
from halotile._core.machine import TARGETS, this_cpu
from halotile._ops.filters import api, call, reference
from halotile._ops.filters.algorithms import OPERATION
from halotile._ops.filters.boundary import BOUNDARIES, MODES

ALGORITHMS = {
    **{name: name for name in OPERATION.methods_on(this_cpu())},
    "staged": Algorithm("separable", fused=False),
    "numpy.fft": Algorithm("fft", length=0),
}
REAL_TYPES = [*"?bBhHiIlLefd", ml_dtypes.bfloat16]


@st.composite
def geometries(draw):
    """A shape with one long axis, the axes to filter, and their taps."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 9, 20]), min_size=1, max_size=4))
    shape[draw(st.integers(0, len(shape) - 1))] = draw(st.sampled_from([7, 16, 47, 150, 290]))
    axes = draw(st.permutations(range(len(shape))))[: draw(st.integers(1, 3))]
    counts = [1, 2, 3, 6, 7, 13] if len(axes) > 1 else [1, 2, 5, 12, 31, 80, 450]
    taps = [draw(st.sampled_from(counts)) for _ in axes]
    assume(math.prod(shape) * math.prod(taps) < 2e6)
    return tuple(shape), tuple(axes), taps


def outer(taps, seed):
    factors = [np.abs(small_integers(n, seed=seed + n)) + 1 for n in taps]
    return functools.reduce(np.multiply.outer, factors)


def assert_agrees(actual, expected):
    """NaN and Inf in the same places, and the rest within the tolerance."""
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, 0, TOLERANCE[actual.dtype.name] * largest)


def check_a_drawn_filter(data, run, algorithm, dtypes):
    shape, axes, taps = data.draw(geometries())
    x = small_integers(shape, data.draw(st.sampled_from(dtypes))) + 4
    if special := data.draw(st.sampled_from([0, 0, np.nan, np.inf])):
        x.flat[data.draw(st.integers(0, x.size - 1))] = special
    options = {
        "axes": axes,
        "boundary": data.draw(st.sampled_from(BOUNDARIES)),
        "cval": data.draw(st.sampled_from([0, 2])),
        "nan_policy": data.draw(st.sampled_from(["propagate", "propagate", "omit"])),
    }
    name = data.draw(st.sampled_from(["correlate", "convolve", "box_blur", "gaussian_blur"]))
    window = {"box_blur": taps, "gaussian_blur": [n / 8 for n in taps]}.get(name)
    if window is None:
        separable = getattr(algorithm, "name", algorithm) == "separable"
        window = outer(taps, 1) if separable else np.abs(small_integers(taps, seed=1)) + 1
        fits = all(n <= shape[axis] for axis, n in zip(axes, taps, strict=True))
        options["mode"] = data.draw(st.sampled_from(MODES if fits else ["same", "full"]))
    expected = getattr(reference, name)(x, window, **options)
    out_form = data.draw(st.sampled_from(["guarded start", "guarded end", "strided", "fortran"]))
    out = FORMS[out_form](np.full(expected.shape, -77, x.dtype))
    x = FORMS[data.draw(st.sampled_from(list(FORMS)))](x)
    run(name, x, window, out=out, algorithm=algorithm, **options)
    assert_agrees(out, expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
@settings(max_examples=150)
@given(data=st.data())
def test_every_algorithm_agrees_with_the_reference(algorithm, data):
    def run(name, *arguments, **options):
        getattr(halotile, name)(*arguments, **options)

    check_a_drawn_filter(data, run, algorithm, "fd")


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=60)
@given(data=st.data())
def test_every_target_agrees_with_the_reference_however_small_its_tiles(target, data):
    cpu = this_cpu()._replace(target=TARGETS[target], l2=2048, threads=3)

    def run(name, *arguments, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(call, "machine_for", lambda *_: cpu)
            assert getattr(api, f"describe_{name}")(*arguments, **options).machine == cpu
            getattr(halotile, name)(*arguments, **options)

    narrow = [Algorithm("direct", width=16), Algorithm("separable", width=16), "fft"]
    check_a_drawn_filter(data, run, data.draw(st.sampled_from(narrow)), "f")


@pytest.mark.parametrize("algorithm", ["direct", "separable"])
def test_every_ragged_size_is_exact_and_stays_inside_both_arrays(algorithm):
    kernel = outer((3, 5), 0) * [1, -1, 3, 1, 1]
    for shape in [*((8, n) for n in range(1, 150)), *((n, 67) for n in range(1, 27))]:
        x = small_integers(shape)
        for side in ("start", "end"):
            out = guarded(np.full(shape, np.nan, np.float32), side)
            halotile.correlate(guarded(x, side), kernel, algorithm=algorithm, out=out)
            np.testing.assert_array_equal(out, reference.correlate(x, kernel))


@pytest.mark.parametrize("shape", [(9, 20, 700), (3, 11, 12, 300), (9, 10, 11, 290)])
def test_many_channels_are_cut_into_tiles(shape):
    x, axes = small_integers(shape), tuple(range(len(shape) - 1))
    for algorithm in ("direct", "separable"):
        result = halotile.box_blur(x, 3, axes=axes, algorithm=Algorithm(algorithm, width=256))
        assert_close(result, reference.box_blur(x, 3, axes=axes))


@pytest.mark.parametrize("length", [32, 64, 128, 256, 512])
@pytest.mark.parametrize("dtype", "fd")
def test_an_fft_of_each_length_down_the_columns(length, dtype):
    rng = np.random.default_rng(length)
    x, kernel = rng.random((2 * length + 5, 21, 3)).astype(dtype) + 1, rng.normal(size=(20, 4))
    result = halotile.correlate(x, kernel, axes=(0, 1), algorithm=Algorithm("fft", length=length))
    assert_close(result, reference.correlate(x, kernel, axes=(0, 1)))
    # Other bits than the direct sum's show that no fallback did the work.
    assert (result != halotile.correlate(x, kernel, axes=(0, 1), algorithm="direct")).mean() > 0.5


def test_every_setting_that_tuning_would_try_gives_the_result():
    x, kernel = small_integers((70, 140)) + 4, outer((7, 7), 0)
    plan, expected = api.describe_correlate(x, kernel), reference.correlate(x, kernel)
    for method in OPERATION.methods_on(plan.machine).values():
        for knobs in method.variants(plan.problem, plan.machine):
            algorithm = Algorithm(method.name, **knobs)
            assert_close(halotile.correlate(x, kernel, algorithm=algorithm), expected)


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=lambda t: np.dtype(t).name)
def test_every_real_type_is_read_and_gives_its_own_float(dtype):
    x = small_integers((5, 37), dtype)
    floating = x.dtype.kind in "fV"
    result = halotile.correlate(guarded(x), [[1, 2, 1]], boundary="wrap")
    assert result.dtype == (x.dtype if floating else "f4" if x.itemsize <= 2 else "f8")
    np.testing.assert_array_equal(
        result.astype(float), reference.correlate(x, [[1, 2, 1]], boundary="wrap")
    )
    by_fft = halotile.correlate(x, [[1, 2, 1]], boundary="wrap", algorithm="fft")
    assert_close(by_fft, result.astype(float))


@pytest.mark.parametrize("dtype", "?bBhHiIlL")
def test_an_integer_result_rounds_half_to_even_and_saturates(dtype):
    edges = [2.0**n + d for n in (7, 8, 15, 16, 31, 32, 52, 63, 64) for d in (-1, -0.5, 0)]
    x = np.array([0.5, 1.5, 2.5, 0.50001, np.inf, np.nan, 1e30, *edges])
    for source in "fd":
        cells = np.concatenate([x, -x]).astype(source)
        result = halotile.correlate(cells, [1], dtype=dtype)
        np.testing.assert_array_equal(result, reference.rounded(cells, dtype), strict=True)


def test_every_mean_of_up_to_256_bytes_is_rounded_half_to_even():
    for count in range(2, 258):
        # Each window holds one more than the last, from all zeros to all 255s.
        x = np.repeat(np.arange(256, dtype=np.uint8), count)
        result = halotile.box_blur(x, count, boundary="nearest", dtype=np.uint8)
        means = np.arange(255 * count + 1) / count
        np.testing.assert_array_equal(result[count // 2 :][: len(means)], np.rint(means))


@pytest.mark.parametrize("algorithm", ["direct", "separable"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
def test_a_box_of_bytes_gives_the_bits_of_a_box_of_floats(algorithm, dtype):
    x = np.random.default_rng(0).integers(0, 256, (21, 45, 3), np.uint8)
    edges = [(b, 0) for b in BOUNDARIES[:-1]] + [("constant", c) for c in (255, 256, -1, 0.5)]
    for size in [(2, 3, 1), (16, 16, 1), (13, 2, 2)]:
        for boundary, cval in edges:
            options = {"boundary": boundary, "cval": cval, "dtype": dtype, "algorithm": algorithm}
            np.testing.assert_array_equal(
                halotile.box_blur(guarded(x), size, **options),
                halotile.box_blur(x.astype(np.float32), size, **options),
            )


@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
def test_the_bits_do_not_depend_on_threads_or_strides(algorithm):
    rng = np.random.default_rng(0)
    x = rng.random((700, 600), np.float32)
    x[350, 300] = np.nan
    before = halotile.get_num_threads()
    for function, window in [(halotile.box_blur, (29, 13)), (halotile.gaussian_blur, 2.2)]:
        results = []
        try:
            for threads, form in [(1, np.asarray), (2, np.asfortranarray), (7, np.asarray)]:
                halotile.set_num_threads(threads)
                results.append(function(form(x), window, algorithm=algorithm).tobytes())
        finally:
            halotile.set_num_threads(before)
        assert len(set(results)) == 1
