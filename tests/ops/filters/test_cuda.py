import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import FORMS, assert_close, small_integers
from support.gpus import assert_launched, emulating, on_each_device
from support.in_place import run_in_place

import halotile
from halotile import Algorithm, emulator
from halotile._core.elements import cast, element_of
from halotile._ops.filters import api, reference
from halotile._ops.filters.boundary import BOUNDARIES, MODES

NAMES = ["output_tile", "input_tile", "core_tile"]
each_strategy = pytest.mark.parametrize("name", NAMES)
BLOCKS = {1: [(32,), (13,)], 2: [(16, 16), (11, 7)], 3: [(10, 5, 4), (16, 4, 4)]}


def run(function, x, window, **options):
    plan = getattr(api, f"describe_{function}")(x, window, **options)
    with emulator.record() as reports:
        result = getattr(halotile, function)(x, window, **options)
    assert_launched(plan, reports)
    return result


def assert_matches(result, expected):
    assert np.array_equal(np.isnan(result), np.isnan(expected))
    assert_close(np.nan_to_num(result), np.nan_to_num(expected))


@on_each_device
@each_strategy
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(("skips", "capability"), [(False, 80), (True, 120)])
@settings(max_examples=10)
@given(data=st.data())
def test_any_axes_mode_and_boundary_match_the_reference(
    device, name, count, skips, capability, data
):
    def one(*choices):
        return data.draw(st.sampled_from(choices))

    rank = count + one(0, 1, 2)
    axes = tuple(data.draw(st.permutations(range(rank)))[:count])
    # The last filtered axis has over seven taps, so that no mask is compiled for its own size.
    taps = {axis: one(8, 9) if axis == max(axes) else one(3, 2, 4) for axis in axes}
    sizes = [(71, 1, 2, 40), (37, 1, 19), (13, 2, 9)][count - 1]
    x = small_integers([one(*sizes) if axis in axes else one(2, 1, 3) for axis in range(rank)])
    kernel = small_integers([taps[axis] for axis in axes], seed=1)
    fits = all(taps[axis] <= x.shape[axis] for axis in axes)
    options = {"axes": axes, "mode": one(*MODES[: 2 + fits]), "cval": 2.0}
    options["boundary"] = one(*BOUNDARIES[: 5 + skips])
    if skips:
        kernel, options["nan_policy"] = np.abs(kernel) + 1, "omit"
        x[x == 3] = np.nan
    knobs = {"block": one(*BLOCKS[count])}
    if name == "output_tile":
        knobs["per_thread"] = (2, 3, 2)[:count]
    function, algorithm = one("correlate", "convolve"), Algorithm(name, **knobs)
    with emulating(capability):
        result = run(function, x, kernel, algorithm=algorithm, device=device, **options)
    expected = getattr(reference, function)(x, kernel, **options)
    assert_matches(result, expected)
    assert skips or np.array_equal(result, expected)


@on_each_device
@each_strategy
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_a_blur_takes_a_pass_for_each_axis(device, name, boundary):
    x = np.random.default_rng(0).random((40, 70), np.float32)
    options = {"boundary": boundary, "cval": 3.0}
    plan = api.describe_gaussian_blur(x, 1.5, algorithm=name, device=device)
    assert [each.tiles.mask for each in plan.schedule.tiling.passes] == [(13, 1), (1, 13)]
    for function, size in (("gaussian_blur", (1.5, 2)), ("box_blur", (4, 7))):
        result = run(function, x, size, algorithm=name, device=device, **options)
        assert_close(result, getattr(reference, function)(x, size, **options))


@on_each_device
@pytest.mark.parametrize("algorithm", ["auto", Algorithm("input_tile", block=(8, 8, 4))])
def test_a_blur_of_three_axes_skips_nan_and_counts_cval(device, algorithm):
    x = np.random.default_rng(0).random((7, 2, 9, 12, 3))
    x[x < 0.3], x[:5, 0, :5, :5] = np.nan, np.nan
    options = {"axes": (3, 0, 2), "nan_policy": "omit", "boundary": "constant", "cval": 2.0}
    result = run("box_blur", x, (3, 2, 4), algorithm=algorithm, device=device, **options)
    assert np.isnan(result).any()
    assert_matches(result, reference.box_blur(x, (3, 2, 4), **options))


@on_each_device
@each_strategy
@pytest.mark.parametrize(("shape", "axes"), [((90, 130), (0, 1)), ((2, 40, 70, 3), (1, 2))])
def test_the_default_tiles_are_right_with_an_unrolled_mask(device, name, shape, axes):
    x, kernel = small_integers(shape, np.uint8), small_integers((3, 5), seed=1)
    result = run("correlate", x, kernel, axes=axes, algorithm=name, device=device)
    assert np.array_equal(result, reference.correlate(x, kernel, axes=axes))


@on_each_device
@each_strategy
def test_the_cases_that_break_other_libraries(device, name):
    def result(function, x, window, **options):
        x = np.asarray(x, np.float32)
        return getattr(halotile, function)(x, window, algorithm=name, device=device, **options)

    nan = np.nan
    assert result("correlate", [1, 10, 100, 1000], [1, 2]).tolist() == [2, 21, 210, 2100]
    assert result("convolve", [1, 10, 100, 1000], [1, 2]).tolist() == [12, 120, 1200, 2000]
    blurred = result("box_blur", [3, nan, 3, 3, 3, 3, 3], 3)
    assert np.array_equal(blurred, [nan, nan, nan, 3, 3, 3, 3], equal_nan=True)
    assert result("box_blur", [1e17, 3, 3, 3, 3, 3, 3], 3)[2:].tolist() == [3] * 5
    assert not result("box_blur", [1e9, 0.1, 7e5, 0, 0, 0, 0], 3)[4:].any()
    assert np.isfinite(result("box_blur", [3e38] * 9, 9)).all()
    for boundary, mean in (("renormalize", [2, 3, 5, 5]), ("constant", [1, 3, 5, 10 / 3])):
        blurred = result("box_blur", [2, nan, 4, 6], 3, boundary=boundary, nan_policy="omit")
        assert_close(blurred, np.array(mean))
    assert np.isnan(result("correlate", [1, nan, 1, 1], [0, 1])).tolist() == [0, 1, 1, 0]
    for boundary in BOUNDARIES[:5]:
        for x in ([1, 10], [5]):
            expected = reference.correlate(x, np.arange(17), boundary=boundary)
            assert np.array_equal(
                result("correlate", x, np.arange(17), boundary=boundary), expected
            )
    assert result("correlate", [], np.ones(9), mode="full", cval=1).tolist() == [9] * 8
    assert result("correlate", np.ones((0, 4)), np.ones((3, 3))).shape == (0, 4)


@on_each_device
def test_one_nan_or_huge_value_reaches_only_its_windows_under_a_large_kernel(device):
    x, kernel = np.ones((48, 90), np.float32), np.random.default_rng(0).random((41, 41))
    x[24, 22], x[24, 89] = np.nan, 1e20
    result = halotile.correlate(x, kernel, device=device)
    assert np.isnan(result).sum() == 41 * 41
    assert_close(result[:, 43:69], reference.correlate(x, kernel)[:, 43:69])


@on_each_device
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "int64"])
def test_an_integer_result_rounds_to_even_and_saturates(device, dtype):
    x = np.array([np.nan, -1e30, -200.5, -0.5, 0.5, 0.6, 1.5, 2.5, 255.5, 2.0**63, 1e30])
    result = halotile.correlate(x, [1], dtype=dtype, device=device)
    assert np.array_equal(result, reference.rounded(x, dtype))


@pytest.mark.parametrize(("dtype", "capability"), [("float16", 80), (ml_dtypes.bfloat16, 75)])
def test_a_float64_sum_is_rounded_only_once(dtype, capability):
    ties = 1 + np.array([2.0**-11, 2.0**-8])
    x = np.concatenate([ties, ties + 2.0**-40, -ties - 2.0**-40, [np.nan, 1e300, 1e-300]])
    with emulating(capability):
        result = halotile.correlate(x, [1], dtype=dtype, device="emulator")
    expected = cast(x, element_of(result.dtype))
    assert np.array_equal(result.astype(float), expected.astype(float), equal_nan=True)


@on_each_device
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array_gives_the_result_of_a_copy_even_in_place(device, form):
    x, kernel = small_integers((20, 45)), small_integers((3, 3), seed=1)
    held = FORMS[form](x.copy())
    result = halotile.correlate(
        held, kernel, device=device, out=held if form != "read-only" else x.copy()
    )
    assert np.array_equal(result, reference.correlate(x, kernel))


@on_each_device
def test_more_tiles_than_a_grid_is_high_or_deep(device):
    x, kernel = small_integers((65539, 1)), small_integers((3, 1), seed=1)
    expected = reference.correlate(x, kernel)
    options = {"algorithm": Algorithm("core_tile", block=(1, 1)), "device": device}
    assert np.array_equal(run("correlate", x, kernel, **options), expected)
    options["algorithm"] = Algorithm("core_tile", block=1)
    assert np.array_equal(run("correlate", x, [2], axes=1, **options), 2 * x)


def test_a_grid_that_would_take_too_many_launches_is_refused_at_once():
    x = np.broadcast_to(np.float32(0), (2**50, 8))
    with pytest.raises(ValueError, match="over 65,536 launches"):
        api.describe_correlate(x, np.ones((3, 3)), device="emulator")


def test_no_new_sigma_needs_a_compilation():
    x, options = np.ones((64, 64), np.float32), {"algorithm": "output_tile", "device": "emulator"}
    plans = [api.describe_gaussian_blur(x, s, **options) for s in np.linspace(0.2, 9, 200)]
    assert len({each.kernel for plan in plans for each in plan.schedule.launches}) == 2


@each_strategy
def test_an_array_of_over_two_to_the_31_cells_is_right_at_its_far_end(name):
    """Only the last blocks along y run, and pages that are never touched take no memory."""
    rows = 65536 * 8 + 3
    x, out = np.zeros((rows, 4097), np.uint8), np.zeros((rows, 4097), np.int8)
    x[-9:], kernel = small_integers((9, 4097), np.uint8), small_integers((3, 3), seed=1)

    def last_blocks(launch, params):
        first = np.int64(params.first_y + launch.grid[1] - 2)
        return launch._replace(grid=(1, 2, 1)), params._replace(first_y=first)

    algorithm = Algorithm(name, block=(32, 8))
    run_in_place(
        api.plan_correlate(x, kernel, algorithm=algorithm, device="emulator", out=out), last_blocks
    )
    assert x.size > 2**31
    assert np.array_equal(out[-5:, :30], reference.correlate(x[-9:, :40], kernel)[-5:, :30])


@pytest.mark.parametrize(
    ("algorithm", "output_tile", "shared_tile", "loads", "idle"),
    [
        (Algorithm("output_tile", block=(16, 16), per_thread=(1, 1)), (16, 16), (20, 20), 400, 0),
        (Algorithm("output_tile", block=(16, 16), per_thread=(2, 4)), (32, 64), (36, 68), 2448, 0),
        (Algorithm("input_tile", block=(16, 16)), (12, 12), (16, 16), 256, 112),
        (Algorithm("core_tile", block=(16, 16)), (16, 16), (16, 16), 256, 0),
    ],
)
def test_each_strategy_has_its_textbook_tiles(algorithm, output_tile, shared_tile, loads, idle):
    x = np.empty((1000, 500), np.float32)
    plan = api.describe_correlate(x, np.ones((5, 5)), algorithm=algorithm, device="cuda")
    (launch,), tiling = plan.schedule.launches, plan.schedule.tiling
    assert (tiling.output_tile, tiling.shared_tile) == (output_tile, shared_tile)
    assert (tiling.tile, tiling.shared) == (output_tile[::-1], shared_tile[::-1])
    assert (tiling.loads_per_thread, tiling.idle_share) == (loads / 256, idle / 256)
    assert launch.grid == (-(-500 // output_tile[0]), -(-1000 // output_tile[1]), 1)
    assert (launch.block, launch.shared_bytes) == ((16, 16, 1), 4 * loads)


@pytest.mark.parametrize("shape", [(5000,), (300, 200), (300, 200, 3), (40, 40, 40)])
def test_every_variant_and_every_resolved_algorithm_can_be_asked_for(shape):
    x, axes = np.empty(shape, np.float32), range(len(shape) - (shape[-1] == 3))
    for describe, window in ((api.describe_box_blur, 5), (api.describe_correlate, None)):
        for name in NAMES:
            options = {"axes": axes, "device": "emulator"}
            window = np.ones((3,) * len(axes)) if window is None else window
            plan = describe(x, window, algorithm=name, **options)
            again = describe(x, window, algorithm=plan.algorithm, **options)
            assert again.schedule.launches == plan.schedule.launches
            variants = list(plan.method.variants(plan.problem, plan.machine))
            assert len(variants) > 1
            for knobs in variants:
                describe(x, window, algorithm=Algorithm(name, **knobs), **options)


def test_auto_takes_a_strategy_where_no_tuned_kernel_applies():
    x = np.empty((40, 50, 60, 8), np.float32)
    for width, name in ((3, "output_tile"), (61, "core_tile")):
        kernel = np.arange(width**3).reshape((width,) * 3)
        assert (
            api.describe_correlate(x, kernel, axes=(0, 1, 2), device="emulator").algorithm.name
            == name
        )


@pytest.mark.parametrize(
    ("algorithm", "width", "rule"),
    [
        (Algorithm("input_tile", block=(16, 4)), 5, "mask is wider than the block: along y"),
        ("input_tile", 33, "wider than any block"),
        (Algorithm("output_tile", block=(32, 32)), 201, "shared memory, and the limit on sm_80"),
        (Algorithm("output_tile", per_thread=(8, 8)), 3, "at most 32"),
        (Algorithm("core_tile", block=(64, 32)), 3, "limit is 1024 threads"),
        (Algorithm("core_tile", block=(1, 1, 128)), 3, "128 threads deep"),
        (Algorithm("core_tile", block=(1, 1, 1, 1)), 3, r"x, \(x, y\) or \(x, y, z\)"),
        (Algorithm("core_tile", per_thread=(1, 2)), 3, "has no knob 'per_thread'"),
    ],
)
def test_an_impossible_request_names_its_rule(algorithm, width, rule):
    with pytest.raises(ValueError, match=rule):
        halotile.correlate(
            np.ones((300, 300)), np.eye(width), algorithm=algorithm, device="emulator"
        )
