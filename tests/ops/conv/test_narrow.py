"""The GPU kernels for depthwise, grouped, first and last layers."""

import random

import ml_dtypes
import numpy as np
import pytest
from support.checks import assert_close, small_integers
from support.gpus import emulating, on_each_device, sector_use, total
from support.narrow_layers import KINDS, Drawn, assert_same, draw

import halotile
from halotile import emulator
from halotile._ops.conv import reference
from halotile._ops.conv.api import plan_conv2d

HALF, BRAIN = np.float16, ml_dtypes.bfloat16
HOPPER = "emulator:sm_90"
each_layout = pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
# Each kernel meets the PTX of every architecture.
SETTINGS = [(HALF, 90), (BRAIN, 80), (HALF, 75), (np.float32, 120)]


def plain(algorithm, shape, outputs, groups=1, taps=3, layout="NHWC", dtype=HALF, **options):
    """`shape` is in the order NHWC."""
    x = small_integers(shape, dtype)
    x = x if layout == "NHWC" else x.transpose(0, 3, 1, 2).copy()
    weight = small_integers((outputs, shape[3] // groups, taps, taps), dtype, 1)
    options = {"groups": groups, "padding": taps // 2, "layout": layout} | options
    return Drawn(algorithm, x, weight, None, None, options)


def planned(drawn, device=HOPPER, algorithm="auto"):
    options = drawn.options | {"algorithm": algorithm, "device": device}
    return plan_conv2d(drawn.x, drawn.weight, **options).plan


@pytest.mark.parametrize(("family", "layout"), KINDS)
@pytest.mark.parametrize("seed", range(len(SETTINGS)))
def test_any_layer_gives_the_exact_result_with_any_tiling(family, layout, seed):
    dtype, capability = SETTINGS[seed]
    drawn = draw(family, layout, dtype, seed)
    with emulating(capability, processors=1):  # so that a block takes several tiles
        layer = drawn.layer("emulator", **random.Random(seed).choice(drawn.variants("emulator")))
        assert_same(layer(drawn.x, residual=drawn.residual), drawn.expected())


@on_each_device
@pytest.mark.parametrize(
    ("algorithm", "layout", "channels", "outputs", "groups"),
    [
        ("depthwise", "NHWC", 8, 8, 8),
        ("depthwise_planes", "NCHW", 8, 8, 8),
        ("toeplitz", "NHWC", 8, 8, 8),
        ("narrow_mma", "NHWC", 16, 16, 4),
        ("narrow_mma", "NCHW", 16, 16, 4),
        ("narrow_mma", "NHWC", 3, 16, 1),
    ],
)
def test_nan_and_inf_stay_in_their_own_group_and_window(
    device, layout, algorithm, channels, outputs, groups
):
    drawn = plain(algorithm, (1, 8, 8, channels), outputs, groups, layout=layout)
    cells = drawn.x if layout == "NHWC" else drawn.x.transpose(0, 2, 3, 1)
    cells[0, 1, 1, 0], cells[0, 5, 6, -1], cells[0, 6, 1, 2] = np.nan, np.inf, -np.inf
    expected = drawn.expected()
    assert np.isinf(expected).any()
    assert np.isfinite(expected).mean() > 0.5
    assert_same(drawn.layer(device)(drawn.x), expected)


@on_each_device
@pytest.mark.parametrize(("algorithm", "groups"), [("depthwise", 16), ("narrow_mma", 2)])
def test_random_values_and_silu_are_accurate_with_the_residual_in_place(device, algorithm, groups):
    normal = np.random.default_rng(0).normal
    shapes = (1, 5, 7, 16), (16, 16 // groups, 3, 3), (16,), (1, 5, 7, 16)
    x, weight, bias, y = (normal(size=shape).astype(HALF) for shape in shapes)
    options = {"groups": groups, "padding": 1, "layout": "NHWC"}
    sums = reference.conv2d(x, weight, bias, **options) + y
    more = {"activation": "silu", "algorithm": algorithm, "device": device}
    halotile.Conv2d(weight, bias, **options, **more)(x, out=y, residual=y)
    assert_close(y, sums / (1 + np.exp(-sums)))


@on_each_device
@pytest.mark.parametrize(("algorithm", "groups"), [("depthwise", 16), ("narrow_mma", 4)])
def test_the_input_and_the_result_may_differ_in_their_order(device, algorithm, groups):
    drawn = plain(algorithm, (1, 4, 8, 16), 16, groups, layout="NCHW")
    layer, expected = drawn.layer(device), drawn.expected()
    channels_last = drawn.x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    assert_same(layer(channels_last), expected)
    assert_same(layer(drawn.x, out=np.empty_like(channels_last)), expected)


def test_a_deep_layer_takes_its_channels_in_chunks():
    drawn = plain("narrow_mma", (1, 5, 6, 1000), 3)
    assert planned(drawn, "emulator:sm_75", "narrow_mma").schedule.tiling.details.chunks > 1
    assert_same(drawn.layer("emulator:sm_75")(drawn.x), drawn.expected())


@each_layout
@pytest.mark.parametrize(
    ("algorithm", "shape", "outputs", "groups", "taps", "stride"),
    [
        ("depthwise", (8, 56, 56, 96), 96, 96, 3, 1),
        ("narrow_mma", (8, 56, 56, 128), 128, 32, 3, 1),
        ("narrow_mma", (8, 224, 224, 3), 64, 1, 7, 2),
        ("narrow_mma", (1, 256, 256, 64), 3, 1, 3, 1),
    ],
)
@pytest.mark.parametrize("device", [HOPPER, "emulator:sm_86"])
def test_auto_takes_them_with_no_copy_of_the_image(
    device, layout, algorithm, shape, outputs, groups, taps, stride
):
    plan = planned(plain(algorithm, shape, outputs, groups, taps, layout, stride=stride), device)
    assert plan.method.name.startswith(algorithm)
    assert plan.schedule.scratch_bytes == 0
    assert len(plan.schedule.launches) == 1


@each_layout
@pytest.mark.parametrize(("algorithm", "groups"), [("depthwise", 64), ("narrow_mma", 16)])
def test_many_sizes_share_a_few_kernels(layout, algorithm, groups):
    layers = (plain(algorithm, (4, n, n + 8, 64), 64, groups, 3, layout) for n in range(32, 160, 8))
    kernels = {planned(each, algorithm=algorithm).schedule.launches[0].kernel for each in layers}
    assert len(kernels) <= 5


@pytest.mark.parametrize(
    ("drawn", "device", "reason"),
    [
        (plain("depthwise", (1, 4, 4, 8), 8, 4), HOPPER, "2 input channels"),
        (plain("depthwise", (1, 4, 4, 8), 8, 8, dtype=np.float64), HOPPER, "16 or 32 bits"),
        (plain("narrow_mma", (1, 4, 4, 8), 8, 2, dtype=np.float64), HOPPER, "16 or 32 bits"),
        (plain("narrow_mma", (1, 4, 4, 8), 8, 2, dtype=BRAIN), "emulator:sm_75", "from sm_80"),
        (plain("narrow_mma", (1, 4, 4, 128), 128), HOPPER, "needs groups"),
    ],
)
def test_a_refusal_gives_its_reason(drawn, device, reason):
    with pytest.raises(ValueError, match=reason):
        drawn.layer(device)(drawn.x)


@pytest.mark.parametrize("stride", [1, 2])
def test_grouped_layers_use_whole_sectors_and_few_extra_passes_of_shared_memory(stride):
    drawn = plain("narrow_mma", (1, 14, 14, 32), 32, 2, stride=stride)
    with emulator.record() as reports:
        drawn.layer(HOPPER)(drawn.x)
    assert sector_use(reports) > 0.95
    assert total(reports, "global_store_bytes") == 32 * total(reports, "global_store_sectors")
    assert total(reports, "shared_bank_conflicts") < total(reports, "shared_requests")


@on_each_device
@pytest.mark.parametrize("dtype", [HALF, np.float32])
@pytest.mark.parametrize(("channels", "outputs", "groups"), [(3, 21, 1), (24, 36, 3)])
def test_ragged_planes_are_stored_within_their_bounds(device, dtype, channels, outputs, groups):
    """With rows that adjoin and rows with gaps, into slices that start anywhere in a sector."""
    drawn = plain("narrow_mma", (2, 5, 37, channels), outputs, groups, layout="NCHW", dtype=dtype)
    for first, spare in (1, 0), (2, 3):
        whole = small_integers((2, outputs + 3, 5, 37 + spare), dtype, 5)
        place = np.s_[:, first : first + outputs, :, spare:]
        expected = whole.copy()
        expected[place] = drawn.expected()
        drawn.layer(device)(drawn.x, out=whole[place])
        assert_same(whole, expected)


def test_a_first_layer_fills_the_sectors_of_ragged_planes():
    drawn = plain("narrow_mma", (1, 8, 109, 3), 32, layout="NCHW")
    with emulating(90, processors=1), emulator.record() as reports:
        assert_same(drawn.layer("emulator")(drawn.x), drawn.expected())
    assert reports[-1].global_store_bytes > 0.85 * 32 * reports[-1].global_store_sectors


@pytest.mark.parametrize(("shape", "outputs"), [((1, 357, 357, 1), 88), ((4, 334, 445, 3), 96)])
def test_auto_keeps_first_layers_with_ragged_planes_off_the_dense_kernels(shape, outputs):
    drawn = plain("narrow_mma", shape, outputs, layout="NCHW", stride=2)
    assert planned(drawn).method.name in ("narrow_mma", "depthwise")


@on_each_device
@each_layout
def test_windows_that_tile_the_image_become_pixels(device, layout):
    drawn = plain("patchify", (2, 9, 14, 3), 16, taps=4, layout=layout, stride=4, padding=0)
    residual = small_integers(drawn.expected().shape, HALF, 2)
    drawn = drawn._replace(residual=residual, options=drawn.options | {"activation": "relu"})
    assert_same(drawn.layer(device)(drawn.x, residual=residual), drawn.expected())
    once = halotile.conv2d(
        drawn.x, drawn.weight, **drawn.options, algorithm="patchify", device=device
    )
    assert_same(once, drawn._replace(residual=None).expected())


@on_each_device
@pytest.mark.parametrize(
    ("x_scale", "weight_scale"), [(1, 1), (1e-38, 1e30), (1e30, 1e-38), (3e37, 1e-3)]
)
def test_float32_on_tensor_cores_keeps_its_accuracy_at_any_scale(device, x_scale, weight_scale):
    uniform = np.random.default_rng(0).uniform
    x = (x_scale * uniform(1, 11, (1, 3, 4, 8))).astype(np.float32)
    weight = (weight_scale * uniform(0, 1, (3, 8, 3, 3))).astype(np.float32)
    options = {"padding": 1, "layout": "NHWC"}
    result = halotile.conv2d(x, weight, **options, algorithm="narrow_mma", device=device)
    assert_close(result, reference.conv2d(x, weight, **options), 2e-6)


@on_each_device
def test_float32_on_tensor_cores_gives_what_plain_sums_give_for_inf_and_the_largest_value(device):
    x = np.array([np.inf, np.finfo(np.float32).max, 1], np.float32).reshape(1, 1, 3)
    weight = np.full((1, 1, 1, 1), 0.5, np.float32)
    assert_same(halotile.conv2d(x, weight, algorithm="narrow_mma", device=device), x / 2)


@on_each_device
@pytest.mark.parametrize(
    ("algorithm", "layout", "size", "channels", "outputs", "groups", "options"),
    [
        ("narrow_mma", "NDHWC", (5, 6, 8), 1, 16, 1, {"padding": 1}),
        ("narrow_mma", "NCDHW", (7, 4, 4), 16, 16, 4, {"padding": 1, "stride": (2, 1, 1)}),
        ("narrow_mma", "NDHWC", (6, 3, 5), 16, 3, 1, {"padding": 2, "dilation": (2, 1, 1)}),
        ("depthwise", "NDHWC", (5, 4, 6), 4, 4, 4, {"padding": 1, "stride": (2, 1, 1)}),
        ("depthwise", "NCDHW", (5, 4, 8), 3, 3, 3, {"padding": 1, "dilation": (2, 1, 1)}),
        ("narrow_mma", "NCL", (52,), 1, 24, 1, {"stride": 5}),
        ("narrow_mma", "NLC", (37,), 32, 32, 2, {"padding": 2}),
        ("depthwise", "NCL", (40,), 3, 3, 3, {"padding": ((2, 0),)}),
    ],
)
def test_volumes_and_rows_give_the_exact_result(
    device, algorithm, layout, size, channels, outputs, groups, options
):
    shape = (*size, channels) if layout.endswith("C") else (channels, *size)
    x = small_integers((3 if len(size) == 1 else 2, *shape), HALF)
    x.flat[70] = np.inf
    weight = small_integers((outputs, channels // groups, *[3] * len(size)), HALF, 1)
    convolve = halotile.conv1d if len(size) == 1 else halotile.conv3d
    options = options | {"groups": groups, "layout": layout}
    expected = convolve(x, weight, **options, algorithm="implicit_gemm", device="cpu")
    assert_same(convolve(x, weight, **options, algorithm=algorithm, device=device), expected)


@on_each_device
@pytest.mark.parametrize(
    ("algorithm", "layout", "dtype"),
    [
        ("depthwise", "NHWC", HALF),
        ("depthwise", "NCHW", np.float32),
        ("depthwise_planes", "NCHW", BRAIN),
    ],
)
def test_one_call_reads_small_depthwise_weights_as_they_are(device, algorithm, layout, dtype):
    drawn = plain(algorithm, (1, 5, 8, 12), 12, 12, layout=layout, dtype=dtype)
    (launch,) = planned(drawn, device, algorithm).schedule.launches
    assert ("IN_PLACE", "1") in launch.kernel.defines
    options = drawn.options | {"algorithm": algorithm, "device": device}
    assert_same(halotile.conv2d(drawn.x, drawn.weight, **options), drawn.expected())
