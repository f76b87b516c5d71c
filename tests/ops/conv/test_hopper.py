"""The Hopper kernel in 16 bits. Compiling takes most of the time, so cases share few kernels."""

import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.hopper import EMULATED, error, expected, integers, normal, on_each_hopper, tiled

import halotile
from halotile import emulator
from halotile._core.elements import BFLOAT16_BITS
from halotile._ops.conv import api, reference
from halotile._ops.conv.api import describe_conv2d
from halotile._ops.conv.options import Kind

NHWC = {"layout": "NHWC"}
SMALL = (128, 64)


def check(x_shape, weight_shape, algorithm, device, dtype=np.float16, residual=False, **options):
    x, weight = integers(x_shape, dtype), integers(weight_shape, dtype, 1)
    bias = integers(weight_shape[:1], dtype, 2)
    shape = expected(x, weight, **options).shape
    added = integers(shape, dtype, 3) if residual else None
    layer = halotile.Conv2d(weight, bias, algorithm=algorithm, device=device, **options)
    want = expected(x, weight, bias, added, **options).astype(dtype)
    np.testing.assert_array_equal(layer(x, residual=added).astype(float), want.astype(float))


@on_each_hopper
@settings(max_examples=14, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_window_on_any_image(device, data):
    def one(*choices):
        return data.draw(st.sampled_from(choices))

    patch, images = one(("box", 1), ("box", 2), ("box", 4), ("run", 1), ("gathered", 1))
    taps, dilation = (one(2, 1, 3), one(3, 1, 4)), (one(1, 2), one(1, 2))
    stride = (one(2, 1), one(1, 3)) if patch == "gathered" else 1
    padding = (one(1, 0, 4), one(1, 2)), (one(1, 0, 9), one(1, 3))
    x_shape = one(3, 1), one(5, 6, 9), one(9, 17), one(64, 128)
    algorithm = tiled(SMALL, patch, images=images, split=1, blocks=one(2, 132))
    options = {"stride": stride, "dilation": dilation, "padding": padding, **NHWC}
    check(x_shape, (one(72, 8), x_shape[3], *taps), algorithm, device, **options)


@on_each_hopper
@pytest.mark.parametrize("blocks", [1, 2, 132])
@pytest.mark.parametrize(
    ("tile", "swapped", "pingpong", "activation"),
    [
        ((128, 80), False, True, "relu"),
        ((112, 128), True, False, ("leaky_relu", np.linspace(0, 33.75, 136))),
        ((128, 64), True, True, "relu6"),
    ],
    ids=["pingpong", "swapped", "both"],
)
def test_each_arrangement_of_the_warpgroups(tile, swapped, pingpong, activation, blocks, device):
    """With ragged tiles and channels, a residual, and blocks that take many tiles or one."""
    knobs = {"swapped": swapped, "pingpong": pingpong, "blocks": blocks}
    options = {"padding": 1, "activation": activation, "residual": True, **NHWC}
    for split in (1, 3) if blocks == 132 else (1,):
        algorithm = tiled(tile, "box", images=2, split=split, **knobs)
        check((3, 7, 9, 88), (136, 88, 2, 2), algorithm, device, **options)


@on_each_hopper
@pytest.mark.parametrize("split", [2, 5, 8])
@pytest.mark.parametrize("patch", ["box", "gathered"])
def test_clusters_split_the_steps_even_within_a_slab(patch, split, device):
    check((1, 6, 7, 128), (40, 128, 3, 3), tiled(SMALL, patch, split=split), device, **NHWC)


@on_each_hopper
def test_a_pointwise_layer_loads_its_weights_once(device):
    algorithm, shapes = tiled(SMALL, "run", split=1, blocks=2), ((3, 14, 15, 128), (128, 128, 1, 1))
    plan = describe_conv2d(*map(integers, shapes), algorithm=algorithm, device=device, **NHWC)
    assert plan.schedule.tiling.rings.weights_stay
    check(*shapes, algorithm, device, **NHWC)


@on_each_hopper
@pytest.mark.parametrize(("split", "blocks"), [(1, 3), (1, 132), (3, 132)])
@pytest.mark.parametrize(("patch", "taps", "inputs"), [("run", 1, 600), ("gathered", 2, 152)])
def test_small_tiles_take_both_operands_from_one_ring(patch, taps, inputs, split, blocks, device):
    """More steps than slots, and so many weights that tiles count their pixels first."""
    algorithm = tiled((64, 80), patch, pingpong=True, split=split, blocks=blocks)
    shapes = (1, 9, 10, inputs), (296, inputs, taps, taps)
    plan = describe_conv2d(*map(integers, shapes), algorithm=algorithm, device=device, **NHWC)
    tiling = plan.schedule.tiling
    assert (tiling.in_lockstep, tiling.pixels_first) == (True, True)
    assert tiling.steps > tiling.rings.patches
    check(*shapes, algorithm, device, **NHWC)


@on_each_hopper
def test_threads_copy_into_a_ring_that_holds_weights_too(device):
    algorithm = tiled((64, 80), "run", pingpong=True, split=1, blocks=3)
    shapes = (3, 125, 14, 14), (150, 125, 1, 1)
    plan = describe_conv2d(*map(integers, shapes), algorithm=algorithm, device=device)
    assert (plan.schedule.tiling.in_lockstep, plan.schedule.tiling.access.load_piece) == (True, 8)
    check(*shapes, algorithm, device)


@on_each_hopper
def test_bfloat16_with_silu_is_rounded_once(device):
    dtype, options = ml_dtypes.bfloat16, {"activation": "silu", "padding": 1, **NHWC}
    x, weight = normal((1, 5, 6, 64), dtype), (normal((64, 64, 3, 3)) / 8).astype(dtype)
    bias = normal(64, dtype)
    got = halotile.conv2d(x, weight, bias, algorithm=tiled(SMALL, "box"), device=device, **options)
    want = expected(x, weight, bias, **options)
    np.testing.assert_allclose(got.astype(float), want, rtol=2.02**-8 * 1.1, atol=1e-5)


@on_each_hopper
def test_a_layer_packs_the_bare_bits_of_a_bfloat16_tensor_as_they_are(device):
    """That is how a tensor's weights arrive, even once ml_dtypes has been imported."""
    x, weight = (integers(s, ml_dtypes.bfloat16) for s in ((1, 3, 3, 64), (8, 64, 3, 3)))
    options = {"activation": "silu", "algorithm": tiled(SMALL, "box"), "device": device, **NHWC}
    got, want = (halotile.Conv2d(w, **options)(x) for w in (weight.view(BFLOAT16_BITS), weight))
    assert got.tobytes() == want.tobytes()


@on_each_hopper
@pytest.mark.parametrize(
    ("x_shape", "taps", "patch", "split", "pieces", "converts"),
    [
        ((2, 64, 9, 16), 1, "run", 1, (0, 0), False),
        ((2, 64, 5, 16), 3, "run", 1, (0, 0), True),
        ((2, 64, 5, 16), 3, "gathered", 1, (0, 0), True),
        ((2, 64, 5, 16), 3, "gathered", 2, (0, 0), True),
        ((3, 61, 7, 7), 3, "box", 1, (0, 2), True),
        ((3, 61, 7, 7), 3, "gathered", 3, (0, 2), True),
        ((3, 61, 5, 10), 3, "gathered", 1, (0, 4), True),
        ((3, 61, 5, 12), 3, "run", 1, (0, 8), True),
        ((2, 61, 5, 16), 3, "box", 1, (0, 16), True),
        ((3, 125, 14, 14), 1, "run", 1, (8, 8), False),
        ((3, 125, 14, 14), 1, "run", 2, (8, 8), False),
        ((5, 61, 5, 6), 1, "run", 1, (4, 4), False),
        ((5, 61, 2, 4), 1, "run", 1, (8, 16), False),
    ],
)
def test_planes_in_and_out(x_shape, taps, patch, split, pieces, converts, device):
    """`pieces` are the bytes that a thread copies in and out at once, or 0 for TMA."""
    weight_shape, algorithm = (37, x_shape[1], taps, taps), tiled(SMALL, patch, split=split)
    operands = integers(x_shape), integers(weight_shape)
    plan = describe_conv2d(*operands, padding="same", algorithm=algorithm, device=device)
    tiling, launches = plan.schedule.tiling, plan.schedule.launches
    assert (tiling.store, tiling.access.load_piece, tiling.store_piece) == ("by_planes", *pieces)
    assert len(launches) == 1 + converts
    check(x_shape, weight_shape, algorithm, device, padding="same", residual=True)


@on_each_hopper
@settings(max_examples=12)
@given(data=st.data())
def test_any_planes_among_other_channels(device, data):
    """The result is a slice, whose neighbours must stay as they are."""
    batch, height, width = (data.draw(st.integers(1, most)) for most in (4, 9, 15))
    in_channels, out_channels = data.draw(st.integers(49, 64)), data.draw(st.integers(2, 70))
    assume(height * width % 8 and height * width > 1)
    x = integers((batch, in_channels + 8, height, width))[:, 8:]
    weight = integers((out_channels, in_channels, 1, 1), seed=1)
    whole = integers((batch, out_channels + 16, height, width), seed=2)
    want, out = whole.copy(), whole[:, 8:-8]
    want[:, 8:-8] = expected(x, weight, residual=out)
    layer = halotile.Conv2d(weight, algorithm=tiled(SMALL, "run", blocks=2), device=device)
    layer(x, out, residual=out)
    np.testing.assert_array_equal(whole, want)


@on_each_hopper
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_nan_that_threads_copy_stays_in_its_pixel(layout, device):
    """A slab's missing channels must be zeros, and not the next cells. Blocks take many tiles."""
    x, weight = integers((3, 10, 14, 76)), integers((140, 76, 1, 1))
    x[1, 0, 0, 0] = x[2, 9, 13, 75] = np.nan
    x = x if layout == "NHWC" else x.transpose(0, 3, 1, 2).copy()
    algorithm = tiled((128, 64), "run", swapped=True, pingpong=True, blocks=2)
    layer = halotile.Conv2d(weight, algorithm=algorithm, device=device, layout=layout)
    assert "which threads copy 8 bytes at a time" in str(halotile.explain(layer, x))
    np.testing.assert_array_equal(layer(x), expected(x, weight, layout=layout))


@on_each_hopper
@pytest.mark.parametrize("shape", [(4, 9, 64), (2, 1, 9, 64), (2, 4, 1, 64), (1, 1, 1, 64)])
@pytest.mark.parametrize("patch", ["box", "gathered"])
def test_axes_of_one_cell_may_have_any_stride(shape, patch, device):
    x, weight = integers(shape), integers((64, 64, 3, 3))
    strides = [6 if size == 1 else stride for size, stride in zip(shape, x.strides, strict=True)]
    x, options = np.lib.stride_tricks.as_strided(x, shape, strides), {"padding": 1, **NHWC}
    got = halotile.conv2d(x, weight, algorithm=tiled(SMALL, patch), device=device, **options)
    np.testing.assert_array_equal(got, expected(x, weight, **options))


@on_each_hopper
@pytest.mark.parametrize("patch", ["box", "gathered"])
@pytest.mark.parametrize("inputs", [16, 80], ids=["less than a slab", "into the next group"])
def test_groups_stay_apart(inputs, patch, device):
    x, weight = integers((1, 4, 9, 3 * inputs)), integers((3 * 64, inputs, 2, 2))
    x[0, 1, 1, inputs] = np.nan
    options = {"groups": 3, **NHWC}
    got = halotile.conv2d(x, weight, algorithm=tiled(SMALL, patch), device=device, **options)
    np.testing.assert_array_equal(got, expected(x, weight, **options))


@on_each_hopper
@pytest.mark.parametrize(
    ("patch", "knobs", "options"),
    [
        ("box", {"images": 2, "blocks": 2}, {"padding": ((2, 0), (1, 1), (0, 1))}),
        ("box", {"split": 5}, {"padding": 1, "dilation": (2, 1, 1)}),
        ("gathered", {"split": 2}, {"padding": 1, "stride": (2, 1, 2)}),
        ("gathered", {}, {"padding": 1, "layout": "NCDHW"}),
    ],
)
def test_volumes(patch, knobs, options, device):
    options = {"layout": "NDHWC", **options}
    x, weight = integers((2, 3, 3, 7, 128)), integers((24, 128, 3, 2, 2), seed=1)
    x = np.moveaxis(x, -1, 1).copy() if options["layout"] == "NCDHW" else x
    want = halotile.conv3d(x, weight, algorithm="implicit_gemm", device="cpu", **options)
    options |= {"algorithm": tiled(SMALL, patch, **knobs), "device": device}
    np.testing.assert_array_equal(halotile.Conv3d(weight, **options)(x), want)
    np.testing.assert_array_equal(halotile.conv3d(x, weight, **options), want)


@on_each_hopper
@pytest.mark.parametrize("outputs", [67, 68, 70])
def test_channels_that_are_no_multiple_of_eight(outputs, device):
    options = {"padding": 1, "residual": True, **NHWC}
    check((2, 5, 9, 61), (outputs, 61, 3, 3), tiled(SMALL, "box", split=1), device, **options)


@on_each_hopper
@pytest.mark.parametrize("patch", ["box", "run", "gathered"])
def test_a_nan_stays_in_its_windows(patch, device):
    x, weight = integers((2, 6, 9, 64)), integers((64, 64, 3, 3))
    x[0, 5, 8, 63], x[1, 2, 0, 0] = np.nan, np.inf
    options = {"padding": 1, **NHWC}
    got = halotile.conv2d(x, weight, algorithm=tiled(SMALL, patch), device=device, **options)
    np.testing.assert_array_equal(got, expected(x, weight, **options).astype(np.float16))


@on_each_hopper
def test_the_tile_does_not_change_the_bits(device):
    x, weight = normal((1, 4, 8, 64), np.float16), normal((16, 64, 2, 2), np.float16)
    first, second = (
        halotile.conv2d(x, weight, algorithm=tiled(SMALL, patch, split=2), device=device, **NHWC)
        for patch in ("box", "gathered")
    )
    assert first.tobytes() == second.tobytes()
    assert error(first, expected(x, weight, **NHWC)) < 1e-3


@on_each_hopper
@pytest.mark.parametrize("options", [{"stride": 9}, {"stride": 2, "padding": 130}])
def test_windows_that_tma_cannot_gather_go_to_another_algorithm(options, device):
    x, weight = integers((1, 10, 10, 8)), integers((8, 8, 1, 1))
    with pytest.raises(ValueError, match="stride, padding or window is too large"):
        halotile.conv2d(x, weight, algorithm="wgmma", device=device, **options, **NHWC)
    assert describe_conv2d(x, weight, device=device, **options, **NHWC).method.name != "wgmma"


def test_a_halo_patch_is_loaded_once_for_all_taps():
    def bytes_loaded(patch):
        x, weight = integers((1, 18, 10, 64)), integers((64, 64, 3, 3))
        with emulator.record() as reports:
            halotile.conv2d(x, weight, algorithm=tiled(SMALL, patch), device=EMULATED, **NHWC)
        return reports[-1].global_load_bytes - weight.nbytes

    assert (bytes_loaded("box"), bytes_loaded("gathered")) == (18 * 10 * 128, 9 * 16 * 8 * 128)


@on_each_hopper
@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "options", "kernels"),
    [
        ((2, 3, 4, 9, 48), (48, 24, 3, 3, 3), {"padding": 1, "layout": "NDHWC"}, ["conv_wgmma"]),
        ((2, 1024, 3, 3), (1024, 8, 4, 4), {"layout": "NCHW"}, ["channels_last", "conv_wgmma"]),
    ],
    ids=["eight phases", "planes, with K split"],
)
def test_the_phases_of_a_transposed_layer_share_a_launch(
    x_shape, weight_shape, options, kernels, device
):
    kind, options = Kind(len(x_shape) - 2, transposed=True), {"stride": 2, **options}
    x, weight, bias = integers(x_shape), integers(weight_shape, seed=1), integers(weight_shape[1])
    x.flat[5] = np.nan  # which reaches only the outputs of its own taps
    sums = reference.layer(kind, x, weight, bias, **options)
    options["device"], residual = device, integers(sums.shape, seed=2)
    layer = api.CLASSES[kind](weight, bias, **options)
    assert re.findall(r"(\w+): grid", str(halotile.explain(layer, x))) == kernels
    np.testing.assert_array_equal(layer(x, residual=residual), sums + residual)
    every_other = np.repeat(x, 2, axis=-1)[..., ::2]
    np.testing.assert_array_equal(layer(every_other, residual=residual), sums + residual)
