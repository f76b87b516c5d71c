"""A graph does on every call what the code would have done, or the code runs as it is written."""

import gc
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.networks import assert_same, checked, conv, counts, image, net, ready
from torch import nn
from torch.autograd import forward_ad

from halotile.torch import _layers, accelerate, summary

SCALE = 2


class Settings:
    shift = 1


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def sums_into_a_new_tensor(self, x):
    total = torch.zeros(2, 8, 9, 11)
    total += self.a(x)
    return total


def writes_to_what_it_viewed(self, x):
    y = self.a(x)
    flat = y.view(2, -1)
    self.relu(y)
    return flat


def writes_to_a_slice_of_a_view(self, x):
    y = self.a(x)
    y.view(2, -1)[:, :50].zero_()
    return y


def views_the_bits(self, x):
    return self.a(x).view(torch.int32).view(torch.float32)


def unpacks(self, x):
    batch, _, height, width = x.shape
    left, right = self.relu(self.a(x)).chunk(2, 1)
    return (left * right).view(batch, -1, height * width)


@torch.autocast("cpu")
def is_recast(self, x):
    return self.a(x)


@pytest.mark.parametrize(
    ("forward", "traced"),
    [
        (sums_into_a_new_tensor, False),
        (writes_to_what_it_viewed, False),
        (writes_to_a_slice_of_a_view, False),
        (views_the_bits, False),
        (is_recast, False),
        (unpacks, True),
    ],
)
def test_the_result_is_that_of_the_code(forward, traced):
    assert ("as they are written" not in summary(checked(net(forward)))) == traced


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.a(x) + torch.normal(0, 1, (1,)),
        lambda self, x: self.a(x) + self.source.normal(),
        lambda self, x: self.a(x) + next(self.steps),
    ],
    ids=["torch", "numpy", "iterator"],
)
def test_what_differs_between_calls_is_not_frozen(forward):
    model = net(forward)
    model.source, model.steps = np.random.default_rng(0), iter(range(9))
    fast = accelerate(ready(model))
    assert not torch.equal(fast(image()), fast(image()))


def test_a_result_may_be_none():
    model = net(lambda self, x: self.a(x) if self.inner(x) is None else self.b(x))
    model.inner = net(lambda self, x: x if x.sum() > 1e9 else None)
    checked(model)


def test_changed_constants_are_used(monkeypatch):
    model = net(lambda self, x: self.relu(self.a(x)) * SCALE + Settings.shift)
    fast = checked(model)
    assert counts(fast)[4] == 1
    for owner, name in ((sys.modules[__name__], "SCALE"), (Settings, "shift")):
        monkeypatch.setattr(owner, name, 7)
        assert_same(fast(image()), model(image()))


def test_plain_tensors_and_missing_weights_may_change():
    def forward(self, x):
        return self.plain(x) if self.gain is None else self.plain(x) * self.gain

    model = net(lambda self, x: self.a(x) * (self.level + 1))
    model.level, outer = torch.ones(1), net(forward)
    outer.plain = model
    outer.register_parameter("gain", None)
    fast = checked(outer)
    for each in (outer, fast):
        each.plain.level += 1
    assert_same(fast(image()), outer(image()))
    for each in (outer, fast):
        each.gain = nn.Parameter(torch.full((1,), 3.0))
    assert_same(fast(image()), outer(image()))


def test_a_layer_reached_through_a_list_is_not_traced_into():
    model = net(lambda self, x: self.order[0](x))
    model.order = [model.a]
    assert "not its child" in summary(checked(model))


def branches_on_its_size(self, x):
    assert x.dim() == 4
    x = x if x.size(2) % 2 else x[..., : int(x.shape[-1]) // self.a.stride[1] - 1]
    return self.relu(self.norm(self.a(x)))


def test_code_that_asks_for_its_inputs_shape_is_fused_and_packed_once(monkeypatch):
    model = net(branches_on_its_size)
    fast = checked(model)
    monkeypatch.delattr(_layers.Layer, "_fold")
    for height in (4, 5, 4):
        assert_same(fast(image(2, 8, height, 11)), model(image(2, 8, height, 11)))
        assert counts(fast)[2:] == (1, 0, 1)
    with pytest.raises(AssertionError):
        fast(image(8, 5, 5))


def test_numbers_are_traced_until_there_are_too_many():
    model = ready(net(lambda self, x, n: self.relu(self.a(x)) * n))
    fast = accelerate(model)
    for n in range(17):
        assert_same(fast(image(), n), model(image(), n))
        assert counts(fast)[4] == (n < 16)
    assert "more than 16" in summary(fast)


def test_the_summary_is_of_the_latest_call():
    model = ready(net(lambda self, x, y: self.a(x) if y is None else self.a(x) + y[0]))
    fast, x = accelerate(model), image()
    for y, additions in ((None, 0), (x[None], 1), (x, 0), ([x], 0)):
        assert_same(fast(x, y), model(x, y))
        assert counts(fast)[3] == additions
    assert "b            halotile (not called so far)" in summary(fast)


def test_one_pixel_and_few_weights_stay_with_pytorch():
    fast = checked(conv(taps=1), image(1, 8, 1, 1))
    assert "PyTorch: it is quicker on a single pixel" in summary(fast)
    fast(image())
    assert counts(fast)[0] == 1


def test_a_child_put_in_later_may_call_view():
    model = net(lambda self, x: self.relu(self.a(x)) if x.sum() < 1e9 else x)
    fast = checked(model)
    model.relu = fast.relu = net(lambda self, x: x.view(2, -1)).eval()
    assert_same(fast(image()), model(image()))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_forward_gradients_and_vmap_are_left_to_pytorch():
    model, x = nn.Sequential(conv(bias=False)), image()
    fast = checked(model)
    assert_same(torch.vmap(fast)(x[None])[0], model(x))
    with forward_ad.dual_level():
        assert_same(forward_ad.unpack_dual(fast(forward_ad.make_dual(x, x))).tangent, model(x))


def test_eight_threads_may_make_the_first_call():
    model = ready(nn.Sequential(conv(), nn.BatchNorm2d(8), net(branches_on_its_size)))
    with ThreadPoolExecutor(8) as threads:
        for found in threads.map(accelerate(model), [image()] * 16):
            assert_same(found, model(image()))


def test_a_garbage_collection_is_not_taken_for_the_models_code():
    phases, thresholds = [], gc.get_threshold()
    gc.callbacks.append(lambda phase, _: phases.append(phase))
    gc.set_threshold(20)
    try:
        fast = checked(nn.Sequential(conv(), nn.BatchNorm2d(8), nn.ReLU()))
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
    assert phases
    assert gc.isenabled()
    assert counts(fast) == (1, 1, 1, 0, 1)


class Noisy:
    def __del__(self):
        self.gone = True


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_code_after_a_finaliser_is_not_trusted_unchecked():
    def forward(self, x):
        Noisy()
        return self.a(x) if isinstance(x, torch.Tensor) else self.b(x)

    assert "sets an attribute" in summary(checked(net(forward)))


def test_a_container_keeps_its_class():
    fast = accelerate(ready(net(lambda self, x: OrderedDict(out=self.a(x)))))
    assert type(fast(image())) is OrderedDict
