"""The GPU arrays of other libraries, and tensors that are not plain."""

import numpy as np
import pytest
import torch
from support.checks import small_integers
from support.gpu_calls import MASK
from support.real_gpu import behind_a_long_kernel, same, to_torch

import halotile

IMAGE = small_integers((30, 41))
EXPECTED = halotile.correlate(IMAGE, MASK)


def test_a_jax_array_is_read_on_its_gpu():
    import jax.numpy as jnp

    x = jnp.asarray(IMAGE / 2) * 2
    assert "cuda:0" in repr(halotile.explain(halotile.correlate, x, MASK))
    result = halotile.correlate(x, MASK)
    assert type(result) is np.ndarray
    assert np.array_equal(result, EXPECTED)
    out = torch.empty(IMAGE.shape, device="cuda")
    assert same(halotile.correlate(x, MASK, out=out), EXPECTED)
    out = torch.empty(IMAGE.shape, dtype=torch.bfloat16, device="cuda")
    assert same(halotile.correlate(x.astype("bfloat16"), MASK, out=out).float(), EXPECTED)
    assert np.array_equal(halotile.correlate(x, MASK, device="cpu"), EXPECTED)
    assert np.array_equal(halotile.correlate(x, MASK, algorithm="fft").round(), EXPECTED)
    with pytest.raises(ValueError, match="out is a read-only"):
        halotile.correlate(x, MASK, out=x + 1)


def test_a_jax_array_that_is_dropped_at_once_is_still_read_whole():
    import jax.numpy as jnp

    out, x = torch.empty(IMAGE.shape, device="cuda"), jnp.asarray(IMAGE)
    halotile.correlate(x + 0, MASK, out=out), x * 0
    with behind_a_long_kernel(0.3):
        halotile.correlate(x + 0, MASK, out=out)
        others = [x * 0 for _ in range(8)]
    assert same(out, EXPECTED)
    assert not any(each.any() for each in others)


class OnlyInterface:
    def __init__(self, tensor):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__


def test_the_cuda_array_interface_serves_for_inputs_weights_and_out():
    out = torch.empty(IMAGE.shape[::-1], device="cuda").T
    halotile.correlate(OnlyInterface(to_torch(IMAGE)), MASK, out=OnlyInterface(out))
    assert same(out, EXPECTED)
    layer = halotile.Conv2d(OnlyInterface(to_torch(MASK)[None, None]), padding=1)
    assert np.array_equal(layer(IMAGE[None])[0], EXPECTED)


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        options = {"dtype": inner.dtype, "device": inner.device}
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, **options)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


def test_a_tensor_with_no_storage_is_refused_and_the_context_lives():
    x = to_torch(IMAGE)
    halotile.correlate(x, MASK), halotile.correlate(x, MASK, out=x.clone())
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    with torch._subclasses.FakeTensorMode() as mode:
        fake = mode.from_tensor(x)
    for hollow in (Wrapper(x), freed, fake):
        message = f"is a {type(hollow).__name__} with no storage"
        with pytest.raises(TypeError, match=f"x {message}"):
            halotile.correlate(hollow, MASK)
        with pytest.raises(TypeError, match=f"out {message}"):
            halotile.correlate(x, MASK, out=hollow)
    with pytest.raises(TypeError, match="no storage"):
        torch.vmap(lambda each: halotile.correlate(each, MASK))(x[None])
    with pytest.raises(TypeError, match="dense tensor"):
        halotile.correlate(x.to_sparse(), MASK)
    assert same(halotile.correlate(x, MASK), EXPECTED)


def test_parameters_negated_views_and_subclasses_give_what_their_values_would():
    class Tagged(torch.Tensor):
        pass

    x = to_torch(IMAGE)
    assert type(halotile.correlate(x, MASK)) is torch.Tensor
    tagged = halotile.correlate(x.as_subclass(Tagged), MASK)
    assert type(tagged) is Tagged
    assert same(tagged, EXPECTED)
    assert same(halotile.correlate(torch._neg_view(x), MASK), -EXPECTED)
    parameter = torch.nn.Parameter(x)
    with torch.no_grad():
        assert same(halotile.correlate(parameter, MASK), EXPECTED)
    with pytest.raises(TypeError, match="needs gradients"):
        halotile.correlate(parameter, MASK)
    with torch.inference_mode():
        assert same(halotile.correlate(x, MASK, out=torch.empty_like(x)), EXPECTED)
