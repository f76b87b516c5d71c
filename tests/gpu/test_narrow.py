"""Depthwise, grouped, first and last layers on a real GPU, at sizes that fill it."""

import random

import numpy as np
import pytest
import torch
from support.narrow_layers import KINDS, assert_same, draw
from support.real_gpu import to_torch

import halotile
from halotile._ops.conv.api import plan_conv2d
from halotile._ops.gpu.bound import program_of

each_layout = pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
each_algorithm = pytest.mark.parametrize(
    ("algorithm", "groups"), [("depthwise", 32), ("narrow_mma", 8)]
)


def integers(*shape):
    generator = torch.Generator("cuda").manual_seed(len(shape))
    return torch.randint(-3, 4, shape, generator=generator, device="cuda", dtype=torch.half)


@pytest.mark.parametrize(("family", "layout"), KINDS)
@pytest.mark.parametrize("seed", range(10, 13))
def test_any_layer_gives_the_exact_result_with_any_tiling(family, layout, seed):
    drawn = draw(family, layout, np.float16, seed, longest=70)
    layer = drawn.layer("cuda", **random.Random(seed).choice(drawn.variants("cuda")))
    residual = None if drawn.residual is None else to_torch(drawn.residual)
    assert_same(layer(to_torch(drawn.x), residual=residual).cpu().numpy(), drawn.expected())


@each_layout
@each_algorithm
def test_views_may_start_anywhere_and_have_any_strides(layout, algorithm, groups):
    shape = (2, 16, 24, 32) if layout == "NHWC" else (2, 32, 16, 24)
    options = {"groups": groups, "padding": 1, "layout": layout, "algorithm": algorithm}
    x, weight = integers(*shape), integers(32, 32 // groups, 3, 3)
    expected = halotile.conv2d(x, weight, **options | {"algorithm": "implicit_gemm"})
    for view in (
        lambda: integers(x.numel() + 1)[1:].view(shape),
        lambda: integers(*shape[:3], shape[3] + 3)[..., 3:],
        lambda: integers(*shape, 2)[..., 0],
    ):
        out = halotile.conv2d(view().copy_(x), weight, **options, out=view())
        assert torch.equal(out, expected)


@pytest.mark.parametrize("shape", [(3, 3, 61, 203), (2, 1, 37, 430), (16, 3, 212, 212)])
@pytest.mark.parametrize("spare", [0, 5])
def test_ragged_planes_are_stored_within_their_bounds(shape, spare):
    x, weight = integers(*shape), integers(56, shape[1], 3, 3)
    whole = integers(shape[0], 59, shape[2], shape[3] + spare)
    expected = whole.clone()
    expected[:, 1:-2, :, spare:] = torch.nn.functional.conv2d(x.float(), weight.float(), padding=1)
    halotile.conv2d(x, weight, padding=1, algorithm="narrow_mma", out=whole[:, 1:-2, :, spare:])
    assert torch.equal(whole, expected)


@each_algorithm
def test_the_far_end_of_more_than_two_billion_elements_is_right(algorithm, groups):
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("this GPU has too little free memory")
    x = torch.zeros((1, 8200, 8200, 32), device="cuda", dtype=torch.half)
    x[:, -8:, -8:] = corner = integers(1, 8, 8, 32)
    options = {"groups": groups, "padding": 1, "layout": "NHWC", "algorithm": algorithm}
    layer = halotile.Conv2d(integers(32, 32 // groups, 3, 3), **options)
    assert torch.equal(layer(x)[:, -8:, -8:], layer(corner))


def test_one_call_reads_grouped_weights_with_channels_last_in_place():
    x, weight = integers(2, 9, 9, 64), integers(64, 3, 3, 16).permute(0, 3, 1, 2)
    options = {"groups": 4, "padding": 1, "layout": "NHWC", "algorithm": "narrow_mma"}
    steps = program_of(plan_conv2d(x, weight, **options)).steps
    assert len(steps) == 1
    expected = halotile.conv2d(x, weight.contiguous(), **options)
    assert torch.equal(halotile.conv2d(x, weight, **options), expected)
