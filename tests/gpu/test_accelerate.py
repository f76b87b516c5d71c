"""Accelerated models on a GPU."""

import pytest
import torch
from support.networks import (
    Frozen,
    Residual,
    assert_same,
    conv,
    counts,
    image,
    pytorch_calls,
    pytorch_convolutions,
    ready,
    stack,
)
from support.real_gpu import behind_a_long_kernel, captured
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import halotile
from halotile.torch import accelerate

SIZES = {1: (2, 32, 50), 2: (2, 32, 18, 20), 3: (1, 32, 6, 8, 10)}
TOLERANCES = {torch.float16: 5e-3, torch.bfloat16: 4e-2, torch.float32: 1e-5}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def on_gpu(model, dtype=torch.float16, shape=SIZES[2]):
    model = ready(model).to("cuda", dtype)
    return model, accelerate(model), image(*shape).to("cuda", dtype)


@pytest.mark.parametrize(
    ("rank", "dtype"),
    [(1, torch.bfloat16), (2, torch.float16), (2, torch.float32), (3, torch.float16)],
)
def test_every_rank_is_fused(rank, dtype):
    model, fast, x = on_gpu(stack(rank, 32), dtype, SIZES[rank])
    for scale in (1, 2, 3):
        found = fast(scale * x)
        assert_same(found, model(scale * x), TOLERANCES[dtype])
        assert found.is_contiguous()
    assert counts(fast) == (3, 3, 3, 1, 3)
    assert pytorch_convolutions(lambda: fast(x)) == 0


def test_a_warm_model_never_waits_and_can_be_captured():
    normed = nn.utils.parametrizations.weight_norm(conv(32, 32))
    layers = stack(2, 32), Residual(conv(32, 32), Frozen(32)), normed, nn.GroupNorm(4, 32)
    model, fast, x = on_gpu(nn.Sequential(*layers))
    fast(x), fast(x)
    assert counts(fast) == (5, 5, 4, 2, 4)
    with behind_a_long_kernel():
        fast(x)
    graph, result = captured(lambda: fast(x))
    x.neg_()
    graph.replay()
    assert_same(result, model(x), 1e-2)


def test_it_follows_its_device_its_type_and_its_weights():
    model = ready(stack(2, 32))
    fast, x = accelerate(model), image(*SIZES[2])
    for change in (
        lambda m: m,
        lambda m: m.cuda(),
        lambda m: m.half(),
        lambda m: m[0].weight.data.mul_(2),
        lambda m: m.to("cpu", torch.float32),
    ):
        change(model), change(fast)
        given = x.to(model[0].weight)
        for _ in range(2):
            assert_same(fast(given), model(given), TOLERANCES[given.dtype])
        assert counts(fast) == (3, 3, 3, 1, 3)


def test_autocast_converts_as_it_does_for_pytorch():
    model, fast, x = on_gpu(stack(2, 32), torch.float32)
    for _ in range(2):
        with torch.autocast("cuda"):
            assert_same(fast(x), model(x), 5e-3)
        assert counts(fast) == (3, 3, 3, 1, 3)
        assert_same(fast(x), model(x))


def test_it_rounds_to_tf32_only_when_cudnn_may():
    model, fast, x = on_gpu(nn.Sequential(conv(128, 128)), torch.float32, (4, 128, 64, 64))
    exact = model(x)
    for _ in range(2):
        assert_same(fast(x), exact)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
            assert 1e-5 < (fast(x) - exact).abs().max() / exact.abs().max() < 3e-3


def test_a_linear_layer_is_a_matvec():
    model, fast, x = on_gpu(nn.Linear(2048, 1024, bias=False), shape=(3, 1, 2048))
    assert_same(fast(x), model(x), 2e-3)
    assert pytorch_calls(lambda: fast(x), "mm", "addmm") == 0


@pytest.mark.parametrize("tracer", ["compile", "export", "make_fx"])
def test_graphs_hold_operators_that_run_on_the_gpu(tracer):
    model, fast, x = on_gpu(stack(2, 32))
    layer = halotile.Conv2d(model[0].weight, padding=1)
    direct = nn.Identity()
    direct.forward = lambda x: halotile.gaussian_blur(layer(x), 1.0, axes=(2, 3))
    whole, zeros = nn.Sequential(fast, direct), torch.zeros_like(x)
    traced = {
        "compile": lambda: torch.compile(whole, backend="aot_eager", fullgraph=True),
        "export": lambda: torch.export.export(whole, (zeros,)).module(),
        "make_fx": lambda: make_fx(whole)(zeros),
    }[tracer]()
    assert_same(traced(x), direct(model(x)), 1e-2)
    assert counts(fast) == (3, 3, 0, 0, 0)


def test_a_group_norm_on_a_large_image_keeps_the_channels_last():
    layers = nn.Sequential(conv(32, 32), nn.GroupNorm(4, 32), nn.SiLU(), conv(32, 32))
    model, fast, x = on_gpu(layers, shape=(1, 32, 150, 160))
    assert_same(fast(x), model(x), 5e-3)
    assert pytorch_calls(lambda: fast(x), "native_group_norm", "silu_", "clone") == 0
