"""PyTorch's settings and transforms, as they bear on a layer's call."""

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from halotile._core import recording


def are_all_off() -> bool:
    """The usual case: nothing traces, transforms or converts calls."""
    if torch.compiler.is_dynamo_compiling() or recording.may_be_watching():
        return False
    return not (torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active())


def is_traced() -> bool:
    """Whether calls go into a graph, by `torch.compile`, `torch.export` or `make_fx`."""
    if torch.compiler.is_dynamo_compiling():
        return True
    return recording.is_recording() and not torch._C._is_tracing()


def transform() -> str | None:
    """One under which every layer is PyTorch's own, since it needs more than a result."""
    if torch._C._are_functorch_transforms_active():
        return "it was called under torch.func"
    if forward_ad._current_level >= 0:
        return "it was called under forward-mode differentiation"
    if not torch.compiler.is_dynamo_compiling() and torch._C._is_tracing():
        return "it was called under torch.jit.trace"
    return None


def type_of_products(tensor: Tensor) -> torch.dtype:
    """What a convolution or a linear layer makes of this operand: autocast may convert it."""
    dtype, device = tensor.dtype, "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and dtype.is_floating_point and dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return dtype


def allows_tf32() -> bool:
    try:
        return bool(torch._C._get_cudnn_allow_tf32())
    except RuntimeError:  # the newer settings have been used, for convolutions alone
        return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")  # type: ignore[attr-defined]


def needs_gradients(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def refuse_training(module: nn.Module, *tensors: Tensor | None) -> None:
    if module.training:
        raise RuntimeError(
            "an accelerated model is for inference, but is in training mode: call .eval()"
        )
    if needs_gradients(*tensors):
        raise RuntimeError(
            "an accelerated model computes no gradients, but an input or a weight needs them: "
            "call it under torch.no_grad(), or use the original model"
        )
