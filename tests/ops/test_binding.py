"""A call is bound once, and a bound call is replayed only for arguments that it suits."""

import gc
import weakref

import numpy as np
import pytest
import torch
from support.checks import small_integers

import halotile
from halotile._ops import binding
from halotile._ops.conv.problem import ConvProblem

IMAGE, MASK = small_integers((6, 9)), small_integers((3, 3), seed=1)
X, WEIGHT = small_integers((1, 2, 5, 5)), small_integers((3, 2, 3, 3), seed=1)


@pytest.fixture
def binds(monkeypatch):
    """The calls that have been bound."""
    made, bind = [], binding.bind
    monkeypatch.setattr(binding, "bind", lambda call: made.append(call.plan) or bind(call))
    return made


@pytest.mark.parametrize("device", [None, "emulator"])
@pytest.mark.parametrize("kind", [np.array, torch.tensor, np.ndarray.tolist])
def test_a_second_call_binds_nothing_and_reads_its_own_values(binds, device, kind):
    layer = halotile.Conv2d(WEIGHT, device=device)
    calls = [
        lambda n: halotile.matvec(kind(IMAGE), kind(n * IMAGE[0]), device=device),
        lambda n: halotile.conv2d(kind(X), kind(n * WEIGHT), kind(n * MASK[0]), device=device),
        lambda n: halotile.correlate(kind(n * IMAGE), kind(MASK), axes=[1, 0], device=device),
        lambda n: layer(kind(n * X)),
    ]
    for call in calls:
        first = np.asarray(call(1))
        binds.clear()
        assert np.array_equal(call(2), 2 * first)
        assert not binds


@pytest.mark.parametrize("make", [halotile.Conv1d, halotile.ConvTranspose1d])
@pytest.mark.parametrize("step", [1, 2])
def test_a_second_call_with_out_works_out_no_shape(make, step, monkeypatch):
    layer, x = make(WEIGHT[:2, :, 0], stride=2), X[:, :, 0].copy()
    expected = layer(x)
    out = np.repeat(expected, step, -1)[..., ::step]
    layer(x, out)
    monkeypatch.delattr(ConvProblem, "result_shape")
    assert np.array_equal(layer(2 * x, out), 2 * expected)


def test_a_list_and_an_array_of_the_same_values_are_told_apart():
    for matrix, dtype in ((np.eye(9), "f8"), (np.eye(9).tolist(), "f4")) * 2:
        assert halotile.matvec(matrix, IMAGE[0]).dtype == dtype


def test_values_that_change_in_place_are_read_again():
    kernel, sigma, slope = torch.tensor(MASK), torch.tensor(1.0), np.array(0.5)
    for _ in range(2):
        kernel *= 2
        sigma *= 2
        slope *= 2
        assert np.array_equal(
            halotile.correlate(IMAGE, kernel), halotile.correlate(IMAGE, kernel.tolist())
        )
        assert np.array_equal(
            halotile.gaussian_blur(IMAGE, sigma), halotile.gaussian_blur(IMAGE, float(sigma))
        )
        results = (
            halotile.conv2d(X, WEIGHT, activation=("leaky_relu", s)) for s in (slope, float(slope))
        )
        assert np.array_equal(*results)


@pytest.mark.parametrize("device", [None, "emulator"])
def test_an_out_is_checked_on_every_call(device):
    out = np.empty_like(IMAGE)
    halotile.correlate(IMAGE, MASK, out=out, device=device)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        halotile.correlate(IMAGE, MASK, out=out, device=device)
    both = IMAGE.copy()
    halotile.correlate(both, MASK, out=both, device=device)
    assert np.array_equal(both, out)


def test_a_tensor_that_comes_to_need_gradients_is_refused():
    x = torch.tensor(IMAGE)
    halotile.correlate(x, MASK)
    with pytest.raises(TypeError, match="needs gradients"):
        halotile.correlate(x.requires_grad_(), MASK)


@pytest.mark.parametrize("device", [None, "emulator"])
def test_a_bound_call_keeps_no_argument_and_no_layer_alive(device):
    x, weight, out = X[:, :, :4].copy(), WEIGHT.copy(), np.empty((1, 3, 2, 3), np.float32)
    layer, matrix = halotile.Conv2d(weight, device=device), IMAGE[:5].copy()
    gc.disable()  # no cycle may hold them either
    try:
        halotile.conv2d(x, weight, out=out, device=device), layer(x, out, residual=out)
        (
            halotile.matvec(matrix, IMAGE[0], device=device),
            halotile.box_blur(matrix, 3, device=device),
        )
        references = [weakref.ref(each) for each in (x, weight, out, layer, matrix)]
        del x, weight, out, layer, matrix
        alive = [each() is not None for each in references]
    finally:
        gc.enable()
    assert not any(alive[3:4] if device else alive)  # the emulator's own state has cycles
