"""The Hopper kernel on a real GPU, at sizes that the emulator cannot reach."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.hopper import EMULATED, HAS_HOPPER, integers, tiled

import halotile

pytestmark = pytest.mark.skipif(not HAS_HOPPER, reason="there is no Hopper GPU")
NHWC = {"layout": "NHWC"}


def whole_numbers(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="cuda").random_(-2, 3)


def exact(x, weight, bias=None, **options):
    """`x` and the result are NHWC."""
    operands = [each.double() for each in (x.permute(0, 3, 1, 2), weight, bias) if each is not None]
    return F.conv2d(*operands, **options).permute(0, 2, 3, 1)


@pytest.mark.parametrize("split", [1, 4])
def test_the_gpu_and_the_emulator_give_the_same_bits(split):
    x, weight = integers((2, 9, 11, 128)), integers((72, 128, 3, 3), seed=1)
    options = {"padding": 1, "algorithm": tiled((128, 64), "box", split=split), **NHWC}
    real, emulated = (halotile.conv2d(x, weight, device=d, **options) for d in ("cuda", EMULATED))
    assert real.tobytes() == emulated.tobytes()


@pytest.mark.parametrize(
    ("shape", "taps", "stride", "dtype"),
    [
        ((8, 61, 67, 320), 3, 1, torch.float16),
        ((2, 8, 8, 1280), 3, 1, torch.bfloat16),
        ((48, 28, 28, 256), 1, 1, torch.float16),
        ((16, 57, 55, 128), 3, 2, torch.float32),
    ],
)
def test_large_layers_are_exact_on_integers_and_repeat_their_bits(shape, taps, stride, dtype):
    options = {"padding": taps // 2, "stride": stride}
    weight = whole_numbers(shape[3], shape[3], taps, taps, dtype=dtype)
    layer, x = halotile.Conv2d(weight, **options, **NHWC), whole_numbers(*shape, dtype=dtype)
    assert halotile.explain(layer, x).algorithm.name == "wgmma"
    assert torch.equal(layer(x), exact(x, weight, **options).to(dtype))
    first = layer(x.normal_())
    assert all(torch.equal(layer(x), first) for _ in range(20))


@pytest.mark.parametrize("split", [1, 3])
def test_a_chain_of_overlapping_launches_adds_in_place(split):
    """Each launch reads what the last one wrote, as its input and as its residual."""
    weight = torch.zeros((64, 64, 3, 3), dtype=torch.float16, device="cuda")
    weight[range(64), range(64), 1, 1] = 1
    algorithm = tiled((128, 64), "box", split=split)
    add = halotile.Conv2d(weight, padding=1, algorithm=algorithm, **NHWC)
    a, b = whole_numbers(2, 1, 40, 40, 64)
    want_a, want_b = a.clone(), b.clone()
    for _ in range(3):
        add(a, b, residual=b), add(b, a, residual=a)
    for _ in range(3):
        want_a += want_b.add_(want_a)
    assert torch.equal(a, want_a)


def test_one_call_reads_channels_last_weights_and_a_narrow_bias_in_one_launch():
    x, bias = whole_numbers(2, 9, 9, 64), whole_numbers(64)
    weight = whole_numbers(64, 3, 3, 64).permute(0, 3, 1, 2)
    algorithm = tiled((128, 64), "box")
    halotile.conv2d(x, weight, bias, algorithm=algorithm, **NHWC)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        got = halotile.conv2d(x, weight, bias, algorithm=algorithm, **NHWC)
        torch.cuda.synchronize()
    on_gpu = [each.name for each in profile.events() if each.device_type.name == "CUDA"]
    assert on_gpu == ["conv_wgmma"]
    assert torch.equal(got, exact(x, weight, bias).half())


def test_views_that_start_one_element_into_their_buffers():
    shape, weight = (2, 20, 21, 64), whole_numbers(64, 64, 3, 3)
    x, out, residual = (whole_numbers(np.prod(shape) + 1)[1:].view(shape) for _ in range(3))
    halotile.Conv2d(weight, padding=1, algorithm="wgmma", **NHWC)(x, out, residual=residual)
    assert torch.equal(out, (exact(x, weight, padding=1) + residual).half())


@pytest.mark.parametrize(("layout", "patch"), [("NHWC", "box"), ("NCHW", "gathered")])
def test_past_two_to_the_31_elements(layout, patch):
    images, side, weight = 33, 1024, whole_numbers(64, 64, 3, 3)
    shape = (images, side, side, 64) if layout == "NHWC" else (images, 64, side, side)
    x = torch.zeros(shape, dtype=torch.float16, device="cuda")
    x[-1].random_(-2, 3)
    got = halotile.Conv2d(weight, padding=1, layout=layout, algorithm=tiled((128, 64), patch))(x)
    if layout == "NCHW":
        x, got = x.permute(0, 2, 3, 1), got.permute(0, 2, 3, 1)
    assert got.numel() > 2**31
    assert not got[:-1].any()
    assert torch.equal(got[-1:, -30:], exact(x[-1:, -31:], weight, padding=1)[:, 1:].half())
