"""What the tests of the PyTorch adapter share."""

import re

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from halotile.torch import accelerate, summary


def ready(model):
    """In evaluation mode, with norms that are far from doing nothing."""
    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            for tensor in (*module.parameters(), module.running_mean, module.running_var):
                if tensor is not None:
                    tensor.data.uniform_(0.5, 1.5)
    return model.eval()


def conv(in_channels=8, out_channels=8, taps=3, **options):
    return nn.Conv2d(in_channels, out_channels, taps, **{"padding": taps // 2, **options})


def of_rank(name, rank):
    return getattr(nn, f"{name}{rank}d")


class Frozen(nn.Module):
    """A batch norm that is written out, as detection models have it."""

    def __init__(self, channels=8, shape=(1, -1, 1, 1)):
        super().__init__()
        self.shape = shape
        for name in ("weight", "bias", "running_mean", "running_var"):
            self.register_buffer(name, torch.rand(channels) + 0.5)

    def forward(self, x):
        scale = (
            self.weight.reshape(self.shape) * (self.running_var.reshape(self.shape) + 1e-5).rsqrt()
        )
        return x * scale + (
            self.bias.reshape(self.shape) - self.running_mean.reshape(self.shape) * scale
        )


class Residual(nn.Module):
    def __init__(self, *body, then=None):
        super().__init__()
        self.body, self.then = nn.Sequential(*body), then or nn.ReLU()

    def forward(self, x):
        return self.then(self.body(x) + x)


def stack(rank, channels=8):
    """Every kind of layer of one rank, with all that can be fused."""
    layer, transposed, norm = (of_rank(n, rank) for n in ("Conv", "ConvTranspose", "BatchNorm"))
    return nn.Sequential(
        layer(channels, channels, 3, stride=2, padding=1),
        norm(channels),
        nn.GELU(),
        Residual(layer(channels, channels, 3, padding=1, groups=channels), norm(channels)),
        transposed(channels, channels, 3, stride=2, padding=1, output_padding=1, groups=2),
        norm(channels),
        nn.Hardswish(),
    )


def image(*shape):
    return torch.randn(shape or (2, 8, 9, 11), generator=torch.Generator().manual_seed(1))


def counts(fast):
    """Convolutions on halotile and in all; fused norms, additions and activations."""
    return tuple(map(int, re.findall(r"\d+", summary(fast).splitlines()[0])))


def pytorch_calls(call, *names):
    """How often PyTorch runs any of these operators of its own."""
    seen = []

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    with Counter():
        call()
    return sum(map(seen.count, names))


def pytorch_convolutions(call):
    return pytorch_calls(call, "convolution")


def assert_same(found, expected, tolerance=1e-5):
    torch.testing.assert_close(
        found, expected, rtol=0, atol=tolerance * float(expected.abs().max())
    )


def checked(model, x=None):
    """The accelerated model, once it has matched the plain one twice."""
    model, x = ready(model), image() if x is None else x
    fast = accelerate(model)
    with torch.no_grad():
        for _ in range(2):
            given, own = x.clone(), x.clone()
            found, expected = fast(given), model(own)
            # Under autocast the last bit may differ, since the copy keeps its weights unrounded.
            assert_same(found, expected, 2**-7 if expected.dtype == torch.bfloat16 else 1e-5)
            assert_same(given, own)
    return fast


class Net(nn.Module):
    """Layers for a subclass's `forward` to use."""

    def __init__(self):
        super().__init__()
        self.a, self.b = conv(), conv()
        self.norm, self.relu = nn.BatchNorm2d(8), nn.ReLU(inplace=True)


def net(forward):
    return type("Custom", (Net,), {"forward": forward})()
