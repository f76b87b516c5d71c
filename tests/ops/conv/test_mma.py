"""`mma`'s halo patches, split K and epilogue. test_cuda.py has what all algorithms must do."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.checks import small_integers
from support.gpus import on_each_device, total

import halotile
from halotile import Algorithm, emulator
from halotile._core.elements import cast, element_of
from halotile._ops.conv import reference
from halotile._ops.devices import machine_for

HALF, BRAIN = np.float16, ml_dtypes.bfloat16
NHWC = {"padding": 1, "layout": "NHWC"}


@pytest.fixture(autouse=True)
def ampere(request):
    on_gpu = (
        getattr(request.node, "callspec", None) and "cuda" in request.node.callspec.params.values()
    )
    if on_gpu and machine_for("cuda").capability < 80:
        pytest.skip("this GPU is older than sm_80")


@st.composite
def layers(draw):
    def one(*choices):
        return draw(st.sampled_from(choices))

    taps, dilation = one((3, 3), (1, 3), (2, 2), (5, 1)), one((1, 1), (2, 1), (1, 3))
    size = [one(7, 1, 3, 18) + (n - 1) * step for n, step in zip(taps, dilation, strict=True)]
    options = {"dilation": dilation, "padding": one(1, 0, ((3, 0), (0, 2))), "layout": "NHWC"}
    return one(3, 1), size, one(72, 8, 32), one(24, 8, 88), taps, one(1, 2, 3), options


@on_each_device
@pytest.mark.parametrize(
    ("tile", "halo", "dtype"),
    [((128, 128), True, HALF), ((128, 80), True, BRAIN), ((64, 64), False, HALF)],
)
@settings(max_examples=8)
@given(layer=layers())
@example(layer=(7, [5, 7], 40, 136, (3, 3), 2, NHWC))  # a tile spans four images
def test_any_patch_and_split_is_exact_and_free_of_bank_conflicts(device, tile, halo, dtype, layer):
    batch, size, in_channels, out_channels, taps, splits, options = layer
    x = small_integers((batch, *size, in_channels), dtype)
    weight = small_integers((out_channels, in_channels, *taps), dtype, seed=1)
    bias = small_integers(out_channels, seed=2)
    sums = reference.conv2d(x, weight, bias, **options)
    residual = small_integers(sums.shape, dtype, seed=3)
    algorithm = Algorithm("mma", tile=tile, halo=halo, splits=splits)
    conv = halotile.Conv2d(
        weight, bias, **options, activation="relu", algorithm=algorithm, device=device
    )
    with emulator.record() as reports:
        result = conv(x, residual=residual)
    assert np.array_equal(result, cast(np.maximum(sums + residual, 0), element_of(x.dtype)))
    assert total(reports, "shared_bank_conflicts") == 0


@on_each_device
@pytest.mark.parametrize("splits", [1, 2])
def test_planes_of_odd_channels_take_a_residual_in_place(device, splits):
    x, weight = small_integers((2, 40, 5, 6), HALF), small_integers((5, 40, 3, 3), HALF, seed=1)
    out = small_integers((2, 5, 5, 6), HALF, seed=2)
    expected = reference.conv2d(x, weight, padding=1) + out
    algorithm = Algorithm("mma", tile=(64, 64), halo=True, splits=splits)
    halotile.Conv2d(weight, padding=1, algorithm=algorithm, device=device)(x, out, residual=out)
    assert np.array_equal(out, expected)


@on_each_device
def test_a_nan_in_a_patch_or_an_infinite_weight_reaches_only_its_own_outputs(device):
    x, weight = np.ones((3, 5, 5, 40), HALF), np.ones((8, 40, 3, 3), HALF)
    x[1, 0, 4, 39], weight[2, 0, 1, 1] = np.nan, np.inf
    algorithm = Algorithm("mma", tile=(64, 64), halo=True, splits=1)
    result = halotile.conv2d(x, weight, **NHWC, algorithm=algorithm, device=device)
    assert np.array_equal(result, reference.conv2d(x, weight, **NHWC), equal_nan=True)


def _plan(shape, out_channels, taps, device, **options):
    x, weight = np.empty(shape, HALF), np.empty((out_channels, shape[3], taps, taps), HALF)
    options = {"padding": taps // 2, "layout": "NHWC", "algorithm": "mma"} | options
    return halotile.explain(halotile.conv2d, x, weight, device=device, **options)


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_90", "sm_120"])
@pytest.mark.parametrize(("taps", "dilation"), [(1, 1), (3, 1), (3, 24), (7, 1), (13, 1)])
def test_a_block_fits_in_99_kb_and_its_knobs_give_the_same_plan(arch, taps, dilation):
    arguments = (4, 100, 90, 256), 256, taps, f"emulator:{arch}"
    plan = _plan(*arguments, dilation=dilation)
    assert max(each.shared_bytes for each in plan.launches) <= 99 << 10
    assert _plan(*arguments, dilation=dilation, algorithm=plan.algorithm).launches == plan.launches


def test_a_layer_of_few_pixels_is_split_until_it_fills_the_gpu():
    plan = _plan((2, 8, 8, 1280), 1280, 3, "emulator:sm_80")
    tiles, splits, _ = plan.launches[0].grid
    assert splits > 1
    assert tiles * splits > 0.8 * 108
    assert _plan((8, 128, 128, 256), 256, 3, "emulator:sm_80").scratch_bytes == 0


def test_a_patch_is_refused_for_a_strided_layer():
    with pytest.raises(ValueError, match="a stride of 1"):
        _plan((1, 9, 9, 8), 8, 3, "emulator", stride=2, algorithm=Algorithm("mma", halo=True))


@on_each_device
@pytest.mark.parametrize(("layout", "splits"), [("NDHWC", 1), ("NDHWC", 3), ("NCDHW", 2)])
def test_a_volume_is_gathered_along_all_three_axes(device, layout, splits):
    x = small_integers((2, 5, 4, 6, 16) if layout == "NDHWC" else (2, 16, 5, 4, 6), HALF)
    weight = small_integers((24, 16, 3, 2, 3), HALF, seed=1)
    options = {"stride": (2, 1, 1), "padding": (2, 0, 1), "dilation": (2, 1, 1), "layout": layout}
    algorithm = Algorithm("mma", tile=(64, 64), splits=splits)
    result = halotile.conv3d(x, weight, **options, algorithm=algorithm, device=device)
    assert np.array_equal(result, halotile.conv3d(x, weight, **options, algorithm="implicit_gemm"))
