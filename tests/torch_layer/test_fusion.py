"""What is fused, what is not, and that the result is PyTorch's either way."""

import random

import pytest
import torch
from support.networks import (
    assert_same,
    checked,
    conv,
    counts,
    image,
    net,
    pytorch_convolutions,
    ready,
)
from torch import nn
from torch.nn import functional as F

from halotile.torch import accelerate, summary


def block(self, x):
    y = self.norm(self.a(x))
    y += x
    return self.relu(y)


def branches(self, x):
    y = self.norm(self.a(x))
    y += self.b(x)
    return F.silu(y)


def value_read_twice(self, x):
    y = self.a(x)
    return self.relu(self.norm(y)) * y


def shared_modules(self, x):
    return self.relu(self.a(self.relu(self.norm(self.a(x)))))


def adds_into_its_input(self, x):
    x += self.a(x)
    return x


def input_changes_before_the_addition(self, x):
    y = self.a(x)
    return y + self.relu(x)


def broadcast_residual(self, x):
    return (self.a(x) + x.mean((2, 3), keepdim=True)).relu()


def strided_residual(self, x):
    return torch.relu(self.a(x[:, :, ::2]) + x[:, :, ::2])


def scaled_addition(self, x):
    return torch.add(self.a(x), x, alpha=2)


def doubled(self, x):
    y = self.a(x)
    return y + y


def views(self, x):
    y = F.leaky_relu(self.a(x), 0.3)
    return self.b(y.view(-1, 2, 4, 9, 11).transpose(1, 2).contiguous().view_as(y)).view(2, -1)


def reads_a_weight(self, x):
    return self.a(x) * self.b.bias.view(1, -1, 1, 1)


@pytest.mark.parametrize(
    ("forward", "fused"),
    [
        (block, (1, 1, 1)),
        (branches, (1, 1, 1)),
        (value_read_twice, (0, 0, 0)),
        (shared_modules, (1, 0, 1)),
        (adds_into_its_input, (0, 0, 0)),
        (input_changes_before_the_addition, (0, 0, 0)),
        (broadcast_residual, (0, 0, 0)),
        (strided_residual, (0, 0, 0)),
        (scaled_addition, (0, 0, 0)),
        (doubled, (0, 0, 0)),
        (views, (0, 0, 1)),
        (reads_a_weight, (0, 0, 0)),
    ],
)
def test_only_what_is_safe_is_fused(forward, fused):
    fast = checked(net(forward))
    assert counts(fast) == (2, 2, *fused)
    assert "as they are written" not in summary(fast)
    assert pytorch_convolutions(lambda: fast(image())) == 0


@pytest.mark.parametrize(
    "activation", [nn.ReLU(), nn.ReLU6(), nn.SiLU(True), nn.LeakyReLU(0.2), nn.PReLU(), nn.PReLU(8)]
)
def test_activations(activation):
    layers = nn.Sequential(conv(), nn.BatchNorm2d(8, affine=False), nn.Dropout(), activation)
    assert counts(checked(layers, 20 * image())) == (1, 1, 1, 0, 1)


def test_a_norm_without_statistics_is_left_alone():
    layers = nn.Sequential(
        conv(), nn.BatchNorm2d(8, track_running_stats=False), nn.GroupNorm(2, 8), nn.SiLU()
    )
    assert counts(checked(layers)) == (1, 1, 0, 0, 0)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [(2, 1), "same", "valid"])
def test_every_padding(padding, mode):
    layer = nn.Conv2d(8, 4, (2, 3), padding=padding, dilation=(1, 2), groups=2, padding_mode=mode)
    for model in (layer, nn.Sequential(layer, nn.ReLU())):
        fast = checked(model)
        assert pytorch_convolutions(lambda fast=fast: fast(image())) == 0


@pytest.mark.parametrize(
    ("pad", "mode", "fused"),
    [
        (nn.ZeroPad2d((0, 1, 2, 3)), "zeros", True),
        (net(lambda self, x: F.pad(x, [2, 1])), "zeros", True),
        (net(lambda self, x: F.pad(x, (0, 0, 0, 0), "constant", 0.0)), "zeros", True),
        (net(lambda self, x: F.pad(x, (1, 1, 1, 1), "reflect")), "zeros", False),
        (net(lambda self, x: F.pad(x, (1, x.shape[0]))), "zeros", False),
        (nn.ZeroPad2d((1, -1, 0, 0)), "zeros", False),
        (nn.ConstantPad2d(1, 2.0), "zeros", False),
        (nn.ZeroPad2d(1), "reflect", False),
    ],
)
def test_zeros_put_around_the_input_become_the_layers_padding(pad, mode, fused):
    model = nn.Sequential(pad, conv(padding_mode=mode))
    fast = checked(model)
    assert ("+ padding" in summary(fast)) == fused
    with torch.no_grad():
        assert_same(fast(image(8, 5, 5)), model(image(8, 5, 5)))


SCALES, KEPT = [2], []


def branches_on_values(self, x):
    y = self.a(x)
    return (y if y.sum() > 0 else -y).view(2, -1)


def keeps_a_value(self, x):
    self.last = self.a(x)
    return self.last


def appends(self, x):
    KEPT.append(self.a(x))
    return KEPT.pop()


def asks_for_a_type(self, x):
    return self.a(x) if isinstance(x, torch.Tensor) else self.b(x)


def draws_a_number(self, x):
    return self.a(x) * (random.random() < 2)


def reads_a_global(self, x):
    return self.a(x) * SCALES[0]


def writes_through_a_view(self, x):
    y = self.a(x)
    y.view(2, -1).mul_(2)
    return y


@pytest.mark.parametrize(
    ("forward", "why"),
    [
        (branches_on_values, "branches or loops"),
        (keeps_a_value, "sets an attribute"),
        (appends, "reads the variable KEPT"),
        (asks_for_a_type, "calls isinstance"),
        (draws_a_number, "uses random"),
        (reads_a_global, "reads the variable SCALES"),
        (writes_through_a_view, "writes through a view"),
    ],
)
def test_code_that_a_graph_cannot_stand_for_runs_as_written(forward, why):
    fast = checked(net(forward))
    assert why in summary(fast)
    assert pytorch_convolutions(lambda: fast(image())) == 0
    assert not KEPT


def test_the_parts_around_and_inside_an_untraceable_one_are_fused():
    def gate(self, x):
        return self.inner(x).view(x.shape) if x.shape[2] > 1 else x

    middle = net(gate)
    middle.inner = net(block)
    fast = checked(nn.Sequential(net(block), middle, net(branches)))
    assert counts(fast)[2:] == (3, 3, 3)


def test_channels_stay_last_in_untraced_code_that_cannot_tell():
    def forward(self, x):
        y = self.a(x) if x.dim() == 4 else x
        return {"strides": y.stride(), "image": (self.b(y), y.flatten(2))}

    result = accelerate(ready(net(forward)))(image())
    assert result["strides"][1] == 1
    assert all(tensor.is_contiguous() for tensor in result["image"])


def shuffle(x):
    return x.view(2, 2, 4, -1).transpose(1, 2).contiguous().view(2, -1)


def test_a_view_in_a_function_that_untraced_code_calls_is_found():
    checked(net(lambda self, x: shuffle(self.a(x).view_as(x)) if x.dim() == 4 else x))
    checked(net(lambda self, x: shuffle(self.a(x)) + flat(self.b(x)) if x.dim() == 4 else x))


def flat(x):
    return x.view(2, -1)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "model", [conv(), net(block), net(branches)], ids=["lone", "block", "branches"]
)
def test_the_result_has_the_layout_of_the_input(model, layout):
    x = image().contiguous(memory_format=layout)
    assert checked(model, x)(x).is_contiguous(memory_format=layout)


def test_a_result_that_the_model_permutes_itself_stays_permuted():
    model = net(lambda self, x: self.mix(self.a(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2))
    model.mix = nn.Linear(8, 8)
    assert checked(model)(image()).stride() == model(image()).stride()


def test_optional_arguments_and_flags_are_honoured():
    def forward(self, x, extra=None, flip=False, scale=1.0):
        y = self.a(x) * scale
        y = y if extra is None else y + extra
        return [y.flip(2) if flip else y]

    model = ready(net(forward))
    fast, x = accelerate(model), image()
    with torch.no_grad():
        for args, kwargs in [
            ((x,), {}),
            ((x, x), {}),
            ((x,), {"flip": True}),
            ((x, None, False, 3.0), {}),
            ((), {"extra": 2 * x, "x": x}),
        ]:
            found = fast(*args, **kwargs)
            assert type(found) is list
            assert_same(found[0], model(*args, **kwargs)[0])


def test_subclasses_keep_their_own_behaviour():
    class Centred(nn.Conv2d):
        def forward(self, x):
            return self._conv_forward(x, self.weight - self.weight.mean(), self.bias)

    class Direct(nn.Conv2d):
        def forward(self, x):
            return F.conv2d(x, 2 * self.weight)

    class Shifted(nn.BatchNorm2d):
        def forward(self, x):
            return super().forward(x) + 1

    normed = nn.utils.parametrizations.weight_norm(conv())
    layers = [
        Centred(8, 8, 3),
        nn.ReLU(),
        Direct(8, 8, 1),
        normed,
        Shifted(8),
        nn.ConvTranspose2d(8, 8, 2),
    ]
    fast = checked(nn.Sequential(*layers))
    assert counts(fast) == (4, 4, 0, 0, 0)
    assert pytorch_convolutions(lambda: fast(image())) == 0
