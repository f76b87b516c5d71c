"""The kernels that "auto" prefers on a GPU. Each test keeps to a few compilations."""

import functools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import assert_close, small_integers
from support.gpus import assert_launched, emulating, on_each_device, total
from support.in_place import run_in_place

import halotile
from halotile import Algorithm, emulator
from halotile._ops.filters import api, reference
from halotile._ops.filters.boundary import BOUNDARIES, MODES
from halotile._ops.filters.cuda.tuned import march

PADDING = BOUNDARIES[:5]


def run(function, x, window, **options):
    plan = getattr(api, f"describe_{function}")(x, window, **options)
    with emulator.record() as reports:
        result = getattr(halotile, function)(x, window, **options)
    assert_launched(plan, reports)
    return result


def assert_matches(result, expected):
    assert np.array_equal(np.isnan(result), np.isnan(expected))
    assert_close(np.nan_to_num(result), np.nan_to_num(expected))


def of_rank_one(taps, seed=1):
    factors = [np.abs(small_integers(n, float, seed + i)) + 1 for i, n in enumerate(taps)]
    return functools.reduce(np.multiply.outer, factors)


# (algorithm, the choices of taps along each filtered axis, of its size, of the axes after them)
DRAWN = {
    "register_tile": ("register_tile", [[3], [5]], [[1, 7, 70], [2, 131, 301]], [()]),
    "register_tile aligned": ("register_tile", [[3], [3]], [[3, 70], [4, 132, 300]], [()]),
    "register_tile 3-D": ("register_tile", [[3], [2], [3]], [[1, 9], [2, 37], [5, 137]], [()]),
    "sliding_window": ("sliding_window", [[2, 9, 27], [2, 8, 19]], [[1, 40], [3, 171]], [()]),
    "sliding_window RGB": ("sliding_window", [[2, 5], [4, 9, 50]], [[2, 35], [4, 60]], [(3,)]),
    "sliding_window 3-D": ("sliding_window", [[2, 4], [3], [6]], [[1, 5], [34], [9, 171]], [()]),
    "strips": ("strips", [[2, 9, 45], [3, 17, 22]], [[1, 33, 100], [2, 141, 270]], [()]),
    "strips RGB": ("strips", [[4, 13], [2, 7, 20]], [[5, 70], [4, 48, 100]], [(3,)]),
    "slabs": ("slabs", [[2, 5], [3, 4], [2, 5]], [[1, 11], [2, 70], [4, 72, 140]], [()]),
    "columns": ("columns", [[2, 9, 40]], [[5, 50]], [(8,), (5, 7), (300,)]),
    "staged": ("staged", [[2, 19], [3, 6], [5]], [[5, 9], [6, 20], [7, 41]], [(), (5,)]),
}


@on_each_device
@pytest.mark.parametrize("case", DRAWN)
@settings(max_examples=6)
@given(data=st.data())
def test_any_shape_mode_and_boundary_match_the_reference_exactly(device, case, data):
    def one(choices):
        return data.draw(st.sampled_from(choices))

    name, tap_choices, size_choices, inner = DRAWN[case]
    taps, sizes, outer = list(map(one, tap_choices)), list(map(one, size_choices)), one([(), (2,)])
    x = small_integers((*outer, *sizes, *one(inner)))
    is_dense = name in ("register_tile", "sliding_window")
    kernel = small_integers(taps, seed=1) if is_dense else of_rank_one(taps)
    fits = all(count <= size for count, size in zip(taps, sizes, strict=True))
    axes = tuple(range(len(outer), len(outer) + len(taps)))
    options = {"axes": axes, "mode": one(MODES[: 2 + fits]), "boundary": one(PADDING), "cval": 2.0}
    marches = name in ("strips", "slabs") or case == "register_tile 3-D"
    knobs = {"length": one([64, 1] if name == "strips" else [4, 99, 0])} if marches else {}
    if name == "sliding_window":
        knobs["tile"] = (40, 64) if "RGB" in case else (160, 16)
    function, algorithm = one(["correlate", "convolve"]), Algorithm(name, **knobs)
    result = run(function, x, kernel, algorithm=algorithm, device=device, **options)
    assert np.array_equal(result, getattr(reference, function)(x, kernel, **options))


EACH_KERNEL = [
    ("register_tile", (35, 140), (3, 2)),
    ("register_tile", (6, 9, 70), (2, 3, 3)),
    ("sliding_window", (20, 45, 2), (9, 4)),
    ("strips", (50, 132), (9, 12)),
    ("slabs", (7, 20, 69), (3, 5, 4)),
    ("staged", (8, 9, 30, 5), (3, 4, 5)),
]
each_kernel = pytest.mark.parametrize(("name", "shape", "taps"), EACH_KERNEL)


@on_each_device
@pytest.mark.parametrize(
    ("name", "shape", "taps"), [*EACH_KERNEL[:-1], ("columns", (20, 37), (9,))]
)
def test_renormalizing_scales_the_edges_on_a_gpu_with_no_asynchronous_copies(
    device, name, shape, taps
):
    x, kernel = small_integers(shape, np.uint8), of_rank_one(taps)
    options = {"axes": range(len(taps)), "boundary": "renormalize", "mode": "full"}
    with emulating(75):
        result = run("correlate", x, kernel, algorithm=name, device=device, **options)
    assert_close(result, reference.correlate(x, kernel, **options))


@on_each_device
@each_kernel
def test_a_box_of_float64_omits_nan_and_counts_cval(device, name, shape, taps):
    x = np.random.default_rng(0).random(shape)
    x[x < 0.3], x[:6, :9] = np.nan, np.nan
    for boundary in ("constant", "renormalize"):
        options = {
            "axes": range(len(taps)),
            "nan_policy": "omit",
            "boundary": boundary,
            "cval": 2.0,
        }
        result = run("box_blur", x, taps, algorithm=name, device=device, **options)
        assert_matches(result, reference.box_blur(x, taps, **options))


@on_each_device
@each_kernel
def test_nan_and_inf_reach_their_own_windows_and_a_box_gives_exact_means(device, name, shape, taps):
    x, options = np.full(shape, 7, np.float32), {"axes": range(len(taps))}
    x[1, 2], x[-1, -3] = np.nan, np.inf
    result = run("box_blur", x, taps, algorithm=name, device=device, **options)
    assert np.array_equal(result, reference.box_blur(x, taps, **options), equal_nan=True)


@on_each_device
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16"])
def test_a_narrow_result_is_rounded_once(device, dtype):
    x, kernel = small_integers((40, 44, 3), dtype) * 40, of_rank_one((4, 9)) / 64
    result = run(
        "correlate", x, kernel, axes=(0, 1), dtype=dtype, algorithm="strips", device=device
    )
    expected = reference.correlate(x, kernel, axes=(0, 1))
    rounded = expected.astype(dtype) if dtype == "float16" else reference.rounded(expected, dtype)
    assert np.array_equal(result, rounded)


@on_each_device
def test_a_long_signal_and_a_kernel_too_large_for_the_parameters(device):
    x, kernel = small_integers(5300), small_integers(1500, seed=1)
    algorithm = Algorithm("sliding_window", tile=(2560, 1))
    result = run("correlate", x, kernel, boundary="wrap", algorithm=algorithm, device=device)
    assert np.array_equal(result, reference.correlate(x, kernel, boundary="wrap"))


@on_each_device
def test_axes_between_the_filtered_ones_and_a_lone_tap_that_carries_the_scale(device):
    x = small_integers((2, 9, 3, 1, 41))
    for kernel, axes in ((of_rank_one((9, 8)), (1, 4)), (3 * of_rank_one((1, 8, 1)), (0, 1, 2))):
        result = run("correlate", x, kernel, axes=axes, algorithm="strips", device=device)
        assert np.array_equal(result, reference.correlate(x, kernel, axes=axes))


@each_kernel
@pytest.mark.parametrize("form", ["offset", "upside down", "every other"])
def test_views_with_contiguous_rows_are_used_in_place(name, shape, taps, form):
    def view_of(array):
        if form == "offset":
            return array.reshape(-1)[1 : 1 + math.prod(shape)].reshape(shape)
        first = np.s_[: shape[0] - 1 : -1] if form == "upside down" else np.s_[::2]
        return array[first, : shape[1]]

    whole = small_integers((2 * shape[0], shape[1] + 4, *shape[2:]))
    x, target = view_of(whole), np.full_like(whole, 99)
    options = {"axes": range(len(taps))}
    call = api.plan_box_blur(
        x, taps, algorithm=name, device="emulator", out=view_of(target), **options
    )
    assert "copy" not in run_in_place(call) or name == "staged"
    assert_close(view_of(target), reference.box_blur(x, taps, **options))
    assert (target != 99).sum() == x.size


@pytest.mark.parametrize("name", ["register_tile", "sliding_window", "strips"])
def test_an_array_of_over_two_to_the_31_cells_is_right_at_its_far_end(name):
    """Only a last tile runs, and pages that are never touched take no memory."""
    x, out = (np.zeros((65536 * 8 + 3, 4097), np.uint8) for _ in range(2))
    x[-9:, :300], kernel = small_integers((9, 300), np.uint8), of_rank_one((3, 3)) / 4

    def last_tile(launch, params):  # the start of the result moves there, and that of the windows
        f, first = params.filter, len(x) - 3
        y = f.y._replace(before=1 - first, outputs=3)
        moved = f._replace(target=f.target.advanced(first * x.shape[1]), y=y)
        return launch._replace(grid=(1, 1, 1)), params._replace(filter=moved)

    run_in_place(
        api.plan_correlate(x, kernel, algorithm=name, device="emulator", out=out), last_tile
    )
    expected = reference.rounded(reference.correlate(x[-9:, :40], kernel), np.uint8)
    assert np.array_equal(out[-3:, :30], expected[-3:, :30])


@pytest.mark.parametrize(("name", "taps"), [("slabs", (2, 5, 3)), ("register_tile", (3, 2, 3))])
@pytest.mark.parametrize("deal", [(6, 1, 4), (5, 0, 14)])
def test_blocks_that_share_out_the_last_planes_cover_each_once(name, taps, deal, monkeypatch):
    x, kernel = small_integers((9 + deal[1], 37, 137)), of_rank_one(taps)

    def only_deal(layout, tile, *_):
        return [march.Deal(math.prod(layout.tiles((*tile, 99))), len(x), *deal)]

    monkeypatch.setattr(march, "deals", only_deal)
    result = run("correlate", x, kernel, algorithm=name, device="emulator")
    assert np.array_equal(result, reference.correlate(x, kernel))


def planned(describe, shape, window, dtype=np.float32, **options):
    x = np.broadcast_to(np.zeros((), dtype), shape)
    return describe(x, window, device="emulator:sm_90", **options)


@pytest.mark.parametrize(
    ("describe", "shape", "window", "kernels"),
    [
        (api.describe_correlate, (5000, 7001), np.eye(5), ["register_tile"]),
        (api.describe_correlate, (300, 400, 500), small_integers((3, 3, 3)), ["register_tile"]),
        (api.describe_correlate, (5000, 7000), np.eye(15), ["sliding_window"]),
        (api.describe_correlate, (5000, 7000), np.ones((15, 15)), ["strips"]),
        (api.describe_gaussian_blur, (5000, 7000), 5, ["strips"]),
        (api.describe_gaussian_blur, (300, 400, 500), 1.5, ["slabs"]),
        (api.describe_gaussian_blur, (5000, 7000), 200, ["sliding_window", "columns"]),
        (api.describe_gaussian_blur, (64, 64), 1, ["strips"]),
    ],
)
def test_auto_takes_the_tuned_kernels(describe, shape, window, kernels):
    launches = planned(describe, shape, window).schedule.launches
    assert [each.kernel.name for each in launches] == kernels


def test_a_tap_costs_no_more_in_a_large_kernel():
    def per_tap(side):
        plan = planned(api.describe_correlate, (4000, 4000), np.eye(side))
        return plan.schedule.seconds / side**2

    assert max(map(per_tap, (31, 61, 127))) < 1.1 * per_tap(15)


@pytest.mark.parametrize(
    ("shape", "most"), [((64, 64), 2), ((3000, 4000), 2), ((200, 300, 400), 11)]
)
def test_all_sigmas_share_a_handful_of_kernels(shape, most):
    plans = [planned(api.describe_gaussian_blur, shape, s) for s in np.linspace(0.2, 9, 60)]
    assert len({each.kernel for plan in plans for each in plan.schedule.launches}) <= most


def test_only_the_blocks_at_an_edge_pay_for_the_boundary():
    def instructions(side, boundary):
        x, algorithm = (
            np.ones((side, 4 * side), np.float32),
            Algorithm("register_tile", tile=(128, 16)),
        )
        with emulator.record() as reports:
            halotile.correlate(
                x, np.eye(3), boundary=boundary, algorithm=algorithm, device="emulator"
            )
        return total(reports, "instructions")

    def of_two_inner_blocks(boundary):  # a second difference leaves out the edges and corners
        return (
            instructions(160, boundary)
            - 2 * instructions(128, boundary)
            + instructions(96, boundary)
        )

    assert of_two_inner_blocks("constant") == of_two_inner_blocks("mirror") > 0


@pytest.mark.parametrize(("name", "shape", "taps"), [*EACH_KERNEL, ("columns", (50, 60), (9,))])
def test_every_variant_and_every_resolved_algorithm_can_be_asked_for(name, shape, taps):
    describe = functools.partial(planned, api.describe_box_blur, shape, taps, axes=range(len(taps)))
    plan = describe(algorithm=name)
    assert describe(algorithm=plan.algorithm).schedule.launches == plan.schedule.launches
    for knobs in plan.method.variants(plan.problem, plan.machine):
        assert describe(algorithm=Algorithm(name, **knobs)).schedule.launches


@pytest.mark.parametrize(
    ("algorithm", "kernel", "rule"),
    [
        ("register_tile", np.eye(9), "unrolls kernels of up to"),
        ("strips", np.eye(3), "takes separable kernels"),
        ("strips", np.ones((1999, 3)), "shared memory"),
        ("slabs", np.ones((3, 3)), "of three axes"),
        ("columns", np.ones((3, 3)), "one axis"),
        (Algorithm("sliding_window", tile=(7, 7)), np.eye(3), r"tile must be one of \(160"),
        (Algorithm("strips", length=0), np.ones((3, 3)), "length must be"),
    ],
)
def test_an_impossible_request_names_its_rule(algorithm, kernel, rule):
    with pytest.raises(ValueError, match=rule):
        planned(api.describe_correlate, (300, 300), kernel, algorithm=algorithm)
