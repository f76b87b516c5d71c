"""Layers of every rank and direction, functional calls, frozen norms and linear layers."""

import copy

import pytest
import torch
from support.networks import (
    Frozen,
    Residual,
    assert_same,
    checked,
    conv,
    counts,
    image,
    net,
    of_rank,
    pytorch_calls,
    pytorch_convolutions,
    ready,
    stack,
)
from torch import nn
from torch.nn import functional as F

from halotile._ops.conv import calls
from halotile.torch import _eligibility, accelerate, summary

SIZES = {1: (2, 8, 21), 2: (2, 8, 9, 11), 3: (1, 8, 5, 6, 7)}
LAYOUTS = {2: torch.channels_last, 3: torch.channels_last_3d}


@pytest.mark.parametrize("rank", SIZES)
def test_every_rank_and_direction_is_fused(rank):
    model, x = stack(rank), image(*SIZES[rank])
    fast = checked(model, x)
    assert counts(fast) == (3, 3, 3, 1, 3)
    assert pytorch_convolutions(lambda: fast(x)) == 0
    assert fast(x).is_contiguous()
    for index in (0, 4):
        assert_same(fast[index](x), model[index](x).detach())


@pytest.mark.parametrize("rank", LAYOUTS)
def test_a_caller_with_the_channels_last_gets_them_last(rank):
    x = image(*SIZES[rank]).contiguous(memory_format=LAYOUTS[rank])
    assert checked(stack(rank), x)(x).is_contiguous(memory_format=LAYOUTS[rank])


def test_a_layer_along_one_axis_gives_pytorchs_layout_to_any_caller():
    model = net(lambda self, x: self.line(self.a(x).flatten(2)))
    model.line = nn.Conv1d(8, 8, 3)
    x = image().contiguous(memory_format=torch.channels_last)
    assert checked(model, x)(x).is_contiguous()


@pytest.mark.parametrize("rank", [1, 3])
def test_padding_of_every_rank(rank):
    pad = of_rank("ConstantPad", rank)((1, 2, 0, 1)[: 2 * rank], 0.0)
    layer = of_rank("Conv", rank)
    model = nn.Sequential(pad, layer(8, 8, 3), layer(8, 8, 3, padding=1, padding_mode="circular"))
    assert "+ padding" in summary(checked(model, image(*SIZES[rank])))


def test_a_transposed_layer_takes_an_output_size():
    model = net(lambda self, x: self.up(x, output_size=(18, 21)))
    model.up = nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1)
    fast = checked(model)
    assert pytorch_convolutions(lambda: fast(image())) == 0


@pytest.mark.parametrize(
    "activation", [nn.GELU(), nn.GELU("tanh"), nn.Hardswish(), F.gelu], ids=str
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_smooth_activations_are_as_exact_as_pytorchs(activation, dtype):
    model = net(lambda self, x: self.then(self.one(x)))
    model.one, model.then = nn.Conv2d(1, 1, 1, bias=False), activation
    model.one.weight.data.fill_(1)
    fast = accelerate(model.eval().to(dtype))
    x = torch.cat([torch.linspace(-12, 12, 4000), torch.tensor([-1e9, 1e9, torch.nan, 0])])
    found = fast(x.view(1, 1, 4, -1).to(dtype)).flatten().double()
    tolerance = 3e-7 if dtype == torch.float32 else 1e-14
    expected = activation(x.double())
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    is_gelu = not isinstance(activation, nn.Hardswish)
    assert counts(fast)[4] == (dtype == torch.float32 or not is_gelu)


class Functional(Frozen):
    def forward(self, x):
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


class Stepwise(Frozen):
    def forward(self, x):
        centred = x - self.running_mean[None, :, None, None]
        return self.bias.view(-1, 1, 1) + centred / torch.sqrt(self.running_var).view(-1, 1, 1)


@pytest.mark.parametrize("norm", [Frozen, Functional, Stepwise])
@torch.no_grad()
def test_a_frozen_norm_is_fused_and_followed(norm):
    model = Residual(conv(), norm())
    fast = checked(model)
    assert counts(fast) == (1, 1, 1, 1, 1)
    assert pytorch_calls(lambda: fast(image()), "mul", "add", "sub", "rsqrt", "sqrt") == 0
    for each in (model, fast):
        each.body[1].running_var.mul_(3)
    assert_same(fast(image()), model(image()))


@pytest.mark.parametrize("norm", [Frozen(11, (-1,)), Frozen().double()], ids=["columns", "wider"])
def test_a_scale_that_is_not_one_for_each_channel_or_that_widens_is_left_alone(norm):
    assert counts(checked(nn.Sequential(conv(), norm, nn.ReLU()))) == (1, 1, 0, 0, 0)


def standardised(self, x):
    weight = self.a.weight - self.a.weight.mean((1, 2, 3), keepdim=True)
    y = F.conv2d(x, weight, padding="same")
    return torch.conv_transpose2d(self.relu(self.b(y)), self.a.weight, self.a.bias, 2, dilation=2)


def untraceable(self, x):
    return standardised(self, x) if x.sum() != 0 else x


@pytest.mark.parametrize("forward", [standardised, untraceable])
@torch.no_grad()
def test_functional_calls_are_taken_over(forward):
    model = nn.Sequential(net(forward), nn.ReLU())
    fast = checked(model)
    assert pytorch_convolutions(lambda: fast(image())) == 0
    assert counts(fast)[:2] == (4, 4)  # `a` is among them, and has not been called
    for each in (model, fast):
        each[0].a.weight.mul_(2)
    assert_same(fast(image()), model(image()))
    assert pytorch_convolutions(lambda: fast(image(8, 5, 5))) == 3
    assert counts(fast)[:2] == (1, 4)
    with pytest.raises(RuntimeError, match="to have 8 channels"):
        fast(image(1, 5, 4, 4))


def test_a_fault_of_halotiles_is_not_taken_for_a_reason_to_use_pytorch(monkeypatch):
    def broken(*args):
        raise ValueError("a bug")

    monkeypatch.setattr(calls, "of_layer", broken)
    with pytest.raises(ValueError, match="a bug"):
        accelerate(ready(nn.Sequential(conv())))(image())


@pytest.mark.parametrize("is_native", [False, True])
@torch.no_grad()
def test_autocast_is_followed_and_reported(monkeypatch, is_native):
    monkeypatch.setattr(_eligibility, "_NATIVE_PRODUCTS", [torch.bfloat16] * is_native)
    model = stack(2)
    fast = checked(model)
    for _ in range(2):
        with torch.autocast("cpu"):
            assert_same(fast(image()), model(image()), 3e-2)
        assert counts(fast) == ((0, 3, 0, 0, 0) if is_native else (3, 3, 3, 1, 3))
        assert_same(fast(image()), model(image()))
        assert counts(fast) == (3, 3, 3, 1, 3)


def test_layers_in_a_row_may_change_their_layout():
    def forward(self, x):
        y = self.a(x) + x
        z = self.b(y)
        return self.a(self.b(z)) + z, y

    model = ready(net(forward))
    fast = accelerate(model)
    with torch.no_grad():
        results = [fast(image() * scale) for scale in (1, 2, 3)]
        for scale, found in enumerate(results, 1):
            for pair in zip(found, model(image() * scale), strict=True):
                assert_same(*pair)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@torch.no_grad()
def test_a_linear_layer_on_a_few_rows_is_a_matvec(dtype, tolerance):
    model = nn.Sequential(nn.Linear(512, 640), nn.Linear(640, 512, bias=False)).eval().to(dtype)
    fast = accelerate(model)
    for shape, left in [((512,), 0), ((2, 4, 512), 0), ((9, 512), 2), ((1, 1, 512), 0)]:
        x = image(*shape).to(dtype)
        assert_same(fast(x), model(x), tolerance)
        assert pytorch_calls(lambda x=x: fast(x), "mm", "addmm", "mv") == left
        assert f"{2 - left} of 2 linear layers" in summary(fast)
    for each in (model, fast):
        each[1].weight.mul_(2)
    assert_same(fast(x), model(x), tolerance)


@pytest.mark.parametrize("by_columns", [False, True])
def test_one_row_is_read_wherever_it_lies(by_columns):
    model = nn.Linear(512, 640).eval().requires_grad_(False)
    if by_columns:
        model.weight.data = model.weight.T.contiguous().T
    fast, rows = accelerate(model), image(3, 1025)
    views = rows[0, :512], rows[1, 1:513], rows[2:, 3:515], rows[0, 1::2], rows[1, 7].expand(512)
    for x, found in zip(views, [fast(x) for x in views], strict=True):
        assert_same(found, model(x))
    assert "1 of 1 linear layers" in summary(fast)


def test_a_linear_head_can_still_be_trained():
    fast = accelerate(nn.Linear(512, 640).eval()).requires_grad_()
    fast(image(1, 512)).sum().backward()
    assert_same(fast.weight.grad, image(1, 512).expand(640, -1))


def strided(self, x):
    return torch.as_strided(self.a(x), (4, 4, 4), (99, 22, 2)) + 0


def noisy(self, x):
    y = self.a(x)
    return y + torch.randn_like(y)


def sampled(self, x):
    return torch.normal(self.a(x), 1.0)


def dropped(self, x):
    return F.dropout(self.a(x), 0.5, training=True)


@pytest.mark.parametrize("forward", [strided, noisy, sampled, dropped])
@torch.no_grad()
def test_code_that_depends_on_the_order_of_memory_gets_pytorchs(forward):
    model, results = ready(nn.Sequential(net(forward))), []
    for each in (model, accelerate(model)):
        torch.manual_seed(1)
        results.append(each(image()))
    assert_same(*results)


@pytest.mark.parametrize("duplicate", [copy.copy, lambda m: m._replicate_for_data_parallel()])
@torch.no_grad()
def test_a_shallow_copy_runs_as_itself(duplicate):
    model = net(lambda self, x: self.a(x) * self.scale)
    model.scale = 1.0
    fast = checked(model)
    other = duplicate(fast)
    other.scale = 2.0
    assert_same(other(image()), 2 * fast(image()))
    for layer in (fast.a, accelerate(nn.ConvTranspose2d(8, 8, 2).eval())):
        twin = duplicate(layer)
        twin._parameters = {name: 2 * value for name, value in layer._parameters.items()}
        twin.stride = 2, 2
        function = F.conv_transpose2d if twin.transposed else F.conv2d
        assert_same(twin(image()), function(image(), twin.weight, twin.bias, 2, twin.padding))
