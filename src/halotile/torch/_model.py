"""`accelerate`: a copy of a model, in which some methods are replaced on the instance.

Each convolution gets a `_conv_forward`, or if it is transposed a `forward`. So does each `Linear`,
and each module that holds or calls a convolution. Classes, parameters and hooks stay as they are,
so whatever cannot be rewritten still runs as it was written.
"""

import copy
from typing import Any, TypeVar

import torch
from torch import nn

from halotile._core.machine import this_cpu
from halotile.torch import _copies, _modules, _tracing
from halotile.torch._linear import FewRows
from halotile.torch._lone import Lone, LoneTransposed, is_replaceable
from halotile.torch._parts import Part

M = TypeVar("M", bound=nn.Module)


def accelerate(model: M) -> M:
    """An inference copy of `model`, of the same class, whose convolutions run on halotile.

    Batch norms, residual additions and activations are fused into them where that is safe. A
    `Linear` on a few rows runs there too. The model may be on the CPU or on a CUDA GPU.
    `model` must be in evaluation mode, and is left as it is.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if module.training:
            which = f"its module {name!r} is" if name else "it is"
            raise ValueError(f"model is for inference, but {which} in training mode: call .eval()")
    # Or the copy's weights could never be changed, and TorchScript's would have a history.
    with torch.inference_mode(False), torch.no_grad():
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
        if methods := _replacements(module, evicted):
            vars(module).update(methods)
            _copies.guard(module)


def _replacements(module: nn.Module, evicted: bool) -> dict[str, Any]:
    methods: dict[str, Any] = {}
    is_convolution = isinstance(module, _modules.CONVOLUTIONS)
    if is_convolution and not module.transposed and is_replaceable(module):
        methods["_conv_forward"] = Lone(module, evicted)
    if _tracing.has_own_forward(module):
        return methods
    if _modules.has_standard_forward(module) and module.transposed:
        methods["forward"] = LoneTransposed(module, evicted)
    elif type(module).forward is nn.Linear.forward:
        methods["forward"] = FewRows(module)
    elif Part.suits(module):
        methods["forward"] = Part(module)
    return methods
