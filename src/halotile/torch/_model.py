"""`accelerate`: a copy of a model, in which two kinds of method are replaced on the instance.

Each `Conv2d` gets a `_conv_forward`, and each module that holds one gets a `forward`. Classes,
parameters and hooks stay as they are, so whatever cannot be rewritten still runs as it was written.
"""

import copy
from typing import Any, TypeVar

import torch
from torch import nn

from halotile._core.machine import this_cpu
from halotile.torch._lone import Lone, is_replaceable
from halotile.torch._parts import Part

M = TypeVar("M", bound=nn.Module)


def accelerate(model: M) -> M:
    """An inference copy of `model`, of the same class, whose convolutions run on halotile.

    Batch norms, residual additions and activations are fused into them where that is safe.
    `model` must be in evaluation mode, and is left as it is.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if module.training:
            which = f"its module {name!r} is" if name else "it is"
            raise ValueError(f"model is for inference, but {which} in training mode: call .eval()")
    with torch.inference_mode(False):  # or the copy's weights could never be changed
        fast = copy.deepcopy(model, _computed_tensors(model))
    for parameter in fast.parameters():
        parameter.requires_grad = False
    held = (p.nbytes for p in fast.parameters() if not nn.parameter.is_lazy(p))
    evicted = sum(held) > this_cpu().l3 // 2  # then each call reads its weights from memory
    _replace_methods(fast, evicted)
    return fast


def _computed_tensors(model: nn.Module) -> dict[int, Any]:
    """Copies of what `deepcopy` refuses: tensors with a history, as `weight_norm` leaves."""
    values = (value for module in model.modules() for value in vars(module).values())
    return {
        id(value): value.detach().clone()
        for value in values
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }


def _replace_methods(model: nn.Module, evicted: bool) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            if is_replaceable(module):
                vars(module)["_conv_forward"] = Lone(module, evicted)
        elif Part.suits(module):
            vars(module)["forward"] = Part(module)
