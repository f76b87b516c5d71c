"""What is planned for Hopper, and what the assembler makes of it. Nothing here runs a kernel."""

import numpy as np
import pytest
from support.hopper import EMULATED, tiled

import halotile
from halotile._cuda import launch
from halotile._cuda.gpu import EMULATED as GPUS
from halotile._ops.conv.api import describe_conv2d
from halotile._ops.conv.cuda.hopper import wgmma

NHWC = {"layout": "NHWC"}
GPU = GPUS[EMULATED]


def plan(x_shape, weight_shape, dtype=np.float16, **options):
    x, weight = np.empty(x_shape, dtype), np.empty(weight_shape, dtype)
    return describe_conv2d(x, weight, padding="same", device=EMULATED, **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("taps", [1, 3, 7])
def test_auto_takes_it_for_dense_layers(taps, layout, dtype):
    shape = (8, 40, 40, 128) if layout == "NHWC" else (8, 128, 40, 40)
    assert plan(shape, (192, 128, taps, taps), dtype, layout=layout).method.name == "wgmma"


@pytest.mark.parametrize(("channels", "taps"), [(64, 3), (320, 3), (256, 1)])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_200_image_sizes_share_a_handful_of_kernels(layout, channels, taps):
    kernels = set()
    for height, width in np.random.default_rng(0).integers(4, 200, (200, 2)).tolist():
        shape = (1, height, width, channels) if layout == "NHWC" else (1, channels, height, width)
        found = plan(shape, (channels, channels, taps, taps), layout=layout, algorithm="wgmma")
        kernels |= {each.kernel for each in found.schedule.launches}
    # In NCHW, sizes also differ in whether TMA can read their planes, and write them.
    assert len(kernels) <= (8 if layout == "NHWC" else 12)


@pytest.mark.parametrize("side", [6, 7, 12, 14, 30, 45])
@pytest.mark.parametrize(("batch", "channels", "taps"), [(2, 1280, 1), (32, 256, 1), (24, 192, 3)])
def test_the_knobs_of_a_plan_for_planes_give_that_plan(batch, channels, taps, side):
    shapes = (batch, channels, side, side), (768, channels, taps, taps)
    chosen = plan(*shapes)
    assert plan(*shapes, algorithm=chosen.algorithm).schedule.launches == chosen.schedule.launches


def test_a_small_image_with_many_channels_is_split_over_most_of_the_gpu():
    (product,) = plan((2, 8, 8, 1280), (1280, 1280, 3, 3), **NHWC).schedule.launches
    split = product.cluster[0]
    assert split > 1
    assert GPU.processors / 2 < product.grid[0] <= GPU.clusters(split) * split


def test_strides_do_not_change_the_order_of_a_sum():
    x, weight = np.empty((2, 8, 16, 1280), np.float16), np.empty((640, 1280, 1, 1), np.float16)
    views = x[:, :, :8].copy(), x[:, :, ::2], x[:, ::-1, 8:], np.asfortranarray(x[:, :, :8])
    plans = [describe_conv2d(each, weight, device=EMULATED, **NHWC) for each in views]
    assert len({(each.algorithm, each.schedule.tiling.split) for each in plans}) == 1


def test_tune_is_offered_a_few_tilings_with_the_model_s_choice_first():
    chosen = plan((4, 33, 47, 256), (320, 256, 3, 3), **NHWC)
    variants = list(chosen.method.variants(chosen.problem, GPU))
    assert variants[0] == chosen.schedule.knobs
    assert 3 <= len(variants) <= 8


@pytest.mark.parametrize(
    ("algorithm", "dtype"),
    [
        (tiled((192, 128), "box", swapped=True, pingpong=True), np.float16),
        (tiled((128, 256), "gathered", "tf32"), np.float32),
        (tiled((128, 160), "box"), np.float32),
    ],
    ids=["swapped", "tf32", "float32"],
)
def test_the_assembler_keeps_products_asynchronous(algorithm, dtype):
    """It warns of a "Performance Loss" if it serialises `wgmma`, or ignores `setmaxnreg`."""
    found = plan((1, 9, 9, 80), (256, 80, 3, 3), dtype, algorithm=algorithm, **NHWC)
    problem = found.problem._replace(residual=True, activation="silu")
    compiled = launch.compiled(wgmma.product(problem, found.schedule.tiling).kernel, GPU.arch)
    assert "Used 168 registers" in compiled.log
    assert "Performance Loss" not in compiled.log
    assert compiled.resources["conv_wgmma"].spill_bytes == 0
    assert "trap" not in compiled.ptx  # a wait must survive a debugger's pause


def test_explain_tells_of_the_patch_and_the_split():
    x, weight = np.empty((1, 16, 8, 64), np.float16), np.empty((64, 64, 3, 3), np.float16)
    options = {"algorithm": tiled((128, 64), "box", split=3), "device": EMULATED, **NHWC}
    text = str(halotile.explain(halotile.conv2d, x, weight, padding=1, **options))
    assert "16×8 pixels × 64 channels" in text
    assert "18×10 pixels for 9 taps, 6.4× less than a load for each" in text
    assert "over clusters of 3 blocks" in text


@pytest.mark.parametrize(
    ("knobs", "reason"),
    [
        ({"tile": (96, 64)}, "two warpgroups cannot hold"),
        ({"tile": 128}, r"tile must be \(pixels, channels\)"),
        ({"split": 9}, "split"),
        ({"tile": (128, 64), "patch": "box", "split": 8}, "cannot share"),
        ({"tile": (128, 64), "patch": "round"}, "patch"),
    ],
)
def test_bad_knobs_are_refused(knobs, reason):
    with pytest.raises(ValueError, match=reason):
        plan((1, 9, 9, 64), (64, 64, 2, 2), algorithm=halotile.Algorithm("wgmma", **knobs), **NHWC)


def test_phases_that_would_push_one_another_out_of_the_cache_share_a_launch():
    x, weight = np.empty((2, 63, 41, 7, 320), np.float16), np.zeros((320, 256, 3, 3, 3), np.float16)
    options = {"stride": 2, "padding": 1, "output_padding": 1, "layout": "NDHWC"}
    layer = halotile.ConvTranspose3d(weight, **options, device=EMULATED)
    assert str(halotile.explain(layer, x)).count("conv_wgmma: grid") == 1


def test_auto_takes_it_for_a_narrow_strided_volume():
    x, weight = np.empty((1, 96, 96, 96, 32), np.float16), np.zeros((64, 32, 3, 3, 3), np.float16)
    layer = halotile.Conv3d(weight, stride=2, padding=1, layout="NDHWC", device=EMULATED)
    assert halotile.explain(layer, x).algorithm.name == "wgmma"
