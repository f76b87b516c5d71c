import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.checks import FORMS, assert_close, small_integers
from support.gpus import assert_launched, emulating, on_each_device, sector_use, total

import halotile
from halotile import Algorithm, emulator
from halotile._core.elements import cast, element_of
from halotile._cuda.launch import compiled
from halotile._ops.conv import reference
from halotile._ops.conv.api import describe_conv2d
from halotile._ops.devices import machine_for

HALF, BRAIN = np.float16, ml_dtypes.bfloat16
NAMES = ["implicit_gemm", "wmma", "mma", "im2col"]
each_algorithm = pytest.mark.parametrize("name", NAMES)
NHWC = {"padding": 1, "layout": "NHWC"}

# Each is compiled once, and every kernel meets the PTX of more than one architecture.
KERNELS = [
    (Algorithm("implicit_gemm", tile=(64, 64)), np.float32, np.float32, None, 80),
    (Algorithm("implicit_gemm", tile=(128, 128)), np.uint8, HALF, "relu6", 120),
    (Algorithm("implicit_gemm", tile=(256, 16)), np.float64, np.float32, "leaky_relu", 75),
    (Algorithm("implicit_gemm", tile=(1, 1)), np.float32, np.float32, None, 80),
    (Algorithm("implicit_gemm", tile=(1, 1)), BRAIN, BRAIN, "leaky_relu", 120),
    ("wmma", np.float32, HALF, None, 80),
    ("wmma", BRAIN, BRAIN, "leaky_relu", 120),
    (Algorithm("wmma", tables=False), HALF, HALF, "relu", 75),
    (Algorithm("mma", tile=(128, 64)), np.float32, HALF, None, 80),
    (Algorithm("mma", tile=(128, 128), stages=4), BRAIN, BRAIN, "leaky_relu", 120),
    (Algorithm("mma", tile=(64, 64), stages=2), HALF, HALF, "relu6", 90),
    ("im2col", np.float32, HALF, None, 80),
    ("im2col", BRAIN, BRAIN, "relu", 120),
]


def run(x, weight, bias=None, **options):
    plan = describe_conv2d(x, weight, bias, **options)
    with emulator.record() as reports:
        result = halotile.conv2d(x, weight, bias, **options)
    assert_launched(plan, reports)
    return result, reports


def skip_if_too_old(device, algorithm, weight):
    needs_ampere = getattr(algorithm, "name", algorithm) == "mma" or weight == BRAIN
    if device == "cuda" and needs_ampere and machine_for(device).capability < 80:
        pytest.skip("this GPU is older than sm_80")


@st.composite
def layers(draw):
    def one(*choices):
        return draw(st.sampled_from(choices))

    taps, dilation = (one(3, 1, 2), one(3, 1, 4)), (one(1, 2), one(1, 3))
    options = {"stride": (one(1, 2), one(1, 3)), "dilation": dilation}
    options |= {"padding": one(1, 0, "same", ((5, 0), (2, 1))), "layout": one("NHWC", "NCHW")}
    size = [one(0, 4, 11) + (n - 1) * step + 1 for n, step in zip(taps, dilation, strict=True)]
    return one(1, 2), size, one(1, 2, 3), one(3, 1, 8, 17, 40), one(17, 1, 3, 65), taps, options


_RAGGED = {"stride": 1, "padding": 1, "layout": "NHWC"}  # several blocks each way, and K tiles


@on_each_device
@pytest.mark.parametrize(("algorithm", "x_type", "w_type", "activation", "capability"), KERNELS)
@settings(max_examples=7)
@given(layer=layers())
@example(layer=(2, [11, 13], 1, 9, 130, (3, 3), _RAGGED))
@example(layer=(2, [9, 8], 2, 24, 5, (2, 3), _RAGGED | {"layout": "NCHW"}))
def test_any_layer_gives_the_exact_result(
    device, algorithm, x_type, w_type, activation, capability, layer
):
    skip_if_too_old(device, algorithm, w_type)
    batch, size, groups, inputs, outputs, taps, options = layer
    groups = groups if getattr(algorithm, "name", "") == "implicit_gemm" else 1
    channels = groups * inputs
    shape = (*size, channels) if options["layout"] == "NHWC" else (channels, *size)
    x = small_integers((batch, *shape), x_type)
    weight = small_integers((groups * outputs, inputs, *taps), w_type, seed=1)
    bias = small_integers(len(weight), seed=2)
    if activation == "leaky_relu":
        activation = activation, small_integers(len(weight), seed=3) / 4
    options = options | {"groups": groups, "activation": activation}
    with emulating(capability):
        result, _ = run(x, weight, bias, algorithm=algorithm, device=device, **options)
    expected = reference.conv2d(x, weight, bias, **options)
    assert np.array_equal(result, cast(expected, element_of(result.dtype)))


@on_each_device
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_values_and_silu_are_accurate(device, dtype):
    random = np.random.default_rng(0)
    x, weight = (random.normal(size=s).astype(dtype) for s in ((1, 20, 6, 6), (9, 20, 3, 3)))
    result = halotile.conv2d(x, weight, activation="silu", device=device)
    assert_close(result, reference.conv2d(x, weight, activation="silu"))


@on_each_device
@each_algorithm
def test_float32_x_is_rounded_only_by_the_tensor_cores_and_gives_float32(device, name):
    skip_if_too_old(device, name, HALF)
    x, weight = np.full((1, 3, 3, 8), 1 + 2**-12, np.float32), np.ones((1, 8, 1, 1), HALF)
    result = halotile.conv2d(x, weight, layout="NHWC", algorithm=name, device=device)
    assert result.dtype == np.float32
    assert (result == (8 + 2**-9 if name == "implicit_gemm" else 8)).all()


@on_each_device
@each_algorithm
def test_the_cases_that_break_other_libraries(device, name):
    skip_if_too_old(device, name, HALF)

    def conv(x, weight, bias=None, **options):
        x, weight = np.asarray(x, np.float32), np.asarray(weight, HALF)
        return halotile.conv2d(x, weight, bias, algorithm=name, device=device, **options)

    row = [[[1, 10, 100, 1000]]]
    assert conv(row, np.ones((1, 1, 1, 3)), stride=2, padding="same").tolist() == [[[111, 1100]]]
    assert conv(np.ones((0, 1, 4, 4)), np.ones((2, 1, 3, 3))).shape == (0, 2, 2, 2)
    assert (conv(row, np.ones((1, 1, 1, 1)), [7], padding=3)[0, :3] == 7).all()
    x, weight = np.ones((1, 9, 9, 9)), np.ones((3, 9, 3, 3))
    x[0, 8, 8, 8], x[0, 2, 3, 0], weight[1] = np.nan, np.inf, 0
    assert np.array_equal(conv(x, weight, **NHWC), reference.conv2d(x, weight, **NHWC), True)
    before = conv(row, weight := np.ones((1, 1, 1, 1), HALF))
    weight *= 2
    assert np.array_equal(conv(row, weight), 2 * before)


@on_each_device
def test_relu_keeps_a_nan_and_an_empty_image_gives_the_bias(device):
    options = {"activation": "relu", "device": device}
    result = halotile.conv2d(np.float32([[[np.nan, -1, 2]]]), [[[[1]]]], **options)
    assert np.array_equal(result, [[[np.nan, 0, 2]]], equal_nan=True)
    result = halotile.conv2d(np.ones((1, 0, 0), np.float32), [[[[1]]]], [5], padding=1, **options)
    assert result.tolist() == [[[5, 5], [5, 5]]]


@on_each_device
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array_gives_the_result_of_a_copy(device, form):
    x, weight = small_integers((2, 5, 6, 16), HALF), small_integers((10, 16, 3, 3), HALF, seed=1)
    out = FORMS["strided" if form == "read-only" else form](np.zeros((2, 5, 6, 10), HALF))
    run(FORMS[form](x), FORMS[form](weight), out=out, device=device, **NHWC)
    assert np.array_equal(out, reference.conv2d(x, weight, **NHWC))


def test_a_layer_packs_once_and_compiles_nothing_for_a_new_image_size():
    weight = small_integers((8, 8, 3, 3), HALF)
    layer = halotile.Conv2d(weight, algorithm="wmma", device="emulator", **NHWC)
    layer(np.ones((3, 3, 8), np.float32))
    compilations, packed = compiled.cache_info().misses, dict(layer._parts.weights._packed)
    for size in range(4, 9):
        x = small_integers((size, size + 1, 8))
        assert np.array_equal(layer(x), reference.conv2d(x, weight, **NHWC))
    assert (compiled.cache_info().misses, layer._parts.weights._packed) == (compilations, packed)


@pytest.mark.parametrize("name", ["wmma", "mma"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("dtype", "taps", "stride"), [(np.float32, 3, 2), (HALF, 3, 1), (HALF, 1, 1)]
)
def test_tensor_cores_use_nine_tenths_of_the_sectors_they_load(name, layout, dtype, taps, stride):
    side = 7 if taps > 1 else 8  # 1×1 on ragged planes is the exception that the docs name
    x = np.ones((1, side, side, 64) if layout == "NHWC" else (1, 64, side, side), dtype)
    options = {"padding": taps // 2, "stride": stride, "layout": layout, "device": "emulator"}
    _, reports = run(x, np.ones((64, 64, taps, taps), HALF), np.ones(64), algorithm=name, **options)
    assert sector_use(reports) >= 0.9
    assert name != "mma" or total(reports, "shared_bank_conflicts") == 0


def test_mma_issues_at_most_four_instructions_for_each_useful_product():
    x, weight = np.ones((1, 16, 16, 256), HALF), np.ones((128, 256, 3, 3), HALF)
    algorithm = Algorithm("mma", tile=(128, 128), splits=1)
    _, reports = run(x, weight, algorithm=algorithm, device="emulator", **NHWC)
    assert total(reports, "instructions") <= 4 * (256 * 128 * 2304 / 2048)
    assert total(reports, "shared_bank_conflicts") == 0


def test_implicit_kernels_store_under_a_third_of_what_im2col_does_and_tables_spare_divisions():
    x, weight = np.ones((1, 8, 8, 64), np.float32), np.ones((64, 64, 3, 3), HALF)
    algorithms = "im2col", Algorithm("mma", splits=1), "wmma", Algorithm("wmma", tables=False)
    im2col, mma, wmma, plain = (
        run(x, weight, algorithm=each, device="emulator", **NHWC)[1] for each in algorithms
    )
    for reports in (mma, wmma):
        assert 3 * total(reports, "global_store_bytes") < total(im2col, "global_store_bytes")
    # Two warps decode pixels twice, and one decodes the columns of each K tile and one more.
    assert wmma[0].count("div") + wmma[0].count("rem") <= 2 * 4 + 2 * (576 // 16 + 1)
    assert plain[0].count("div") > 30 * wmma[0].count("div")


@pytest.mark.parametrize(
    ("x", "weight", "groups", "capability", "expected"),
    [
        (HALF, HALF, 1, 80, "mma"),
        (BRAIN, BRAIN, 1, 120, "mma"),
        (HALF, HALF, 1, 75, "wmma"),
        (BRAIN, BRAIN, 1, 75, "implicit_gemm"),
        (np.float32, HALF, 1, 80, "implicit_gemm"),
        (HALF, BRAIN, 1, 80, "implicit_gemm"),
        (HALF, HALF, 64, 80, "depthwise"),
    ],
)
def test_auto_takes_tensor_cores_unless_they_would_narrow(x, weight, groups, capability, expected):
    x, weight = np.empty((8, 64, 56, 56), x), np.empty((64, 64 // groups, 3, 3), weight)
    with emulating(capability):
        plan = describe_conv2d(x, weight, groups=groups, device="emulator")
    assert plan.algorithm.name == expected


def test_more_groups_than_a_grid_is_deep_are_split_among_launches():
    x, weight = np.empty((1, 70000, 1, 1), np.float32), np.empty((560000, 1, 1, 1), np.float32)
    options = {"groups": 70000, "algorithm": "implicit_gemm", "device": "emulator"}
    launches = describe_conv2d(x, weight, **options).schedule.launches
    assert [(each.grid[2], each.first[1]) for each in launches] == [(65535, 0), (4465, 65535)]


@pytest.mark.parametrize(
    ("algorithm", "x", "weight", "groups", "capability", "rule"),
    [
        ("wmma", np.float32, np.float32, 1, 80, "float16 or bfloat16 weights"),
        ("mma", np.float64, HALF, 1, 80, "x must be float16 or float32"),
        ("im2col", BRAIN, HALF, 1, 80, "x must be float16 or float32"),
        ("mma", HALF, HALF, 1, 75, "sm_80 or later"),
        ("wmma", BRAIN, BRAIN, 1, 75, "bfloat16 from sm_80"),
        ("wmma", HALF, HALF, 2, 80, "one group"),
        (Algorithm("mma", stages=40), HALF, HALF, 1, 80, "shared memory"),
        (Algorithm("mma", tile=(32, 32)), HALF, HALF, 1, 80, "tile must be one of"),
        ("winograd", HALF, HALF, 1, 80, "must be one of"),
    ],
)
def test_an_impossible_request_names_its_rule(algorithm, x, weight, groups, capability, rule):
    x, weight = np.ones((1, 8, 4, 4), x), np.ones((8, 8 // groups, 1, 1), weight)
    with emulating(capability), pytest.raises(ValueError, match=rule):
        halotile.conv2d(x, weight, groups=groups, algorithm=algorithm, device="emulator")
