"""What the tests of the PyTorch adapter share."""

import re

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from halotile.torch import accelerate, summary


def ready(model):
    """In evaluation mode, with norms that are far from doing nothing."""
    torch.manual_seed(0)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (*module.parameters(), module.running_mean, module.running_var):
                if tensor is not None:
                    tensor.data.uniform_(0.5, 1.5)
    return model.eval()


def conv(inputs=8, outputs=8, taps=3, **options):
    return nn.Conv2d(inputs, outputs, taps, **{"padding": taps // 2, **options})


def image(*shape):
    return torch.randn(shape or (2, 8, 9, 11), generator=torch.Generator().manual_seed(1))


def counts(fast):
    """Convolutions on halotile and in all; fused norms, additions and activations."""
    return tuple(map(int, re.findall(r"\d+", summary(fast).splitlines()[0])))


def pytorch_convolutions(call):
    seen = []

    class Counter(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    with Counter():
        call()
    return seen.count(torch.conv2d) + seen.count(torch.conv_transpose2d)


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
            assert_same(fast(given), model(own))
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
