"""Where channels-last tensors may go.

`Tensor.view` fails on a layout that it did not expect, and random numbers are drawn in the order of
memory. So channels last stays inside graphs, where `view` is rewritten, and inside modules in which
no code can tell and no hook looks on. A tensor that leaves those gets the layout that PyTorch would
have given it.
"""

import enum
import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from halotile.torch import _code
from halotile.torch._tracing import has_own_forward

_OF_MEMORY = ("data_ptr", "storage", "untyped_storage", "set_", "resize_", "resize_as_")
_OF_STRIDES = ("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter")
_DRAWS = ("normal", "bernoulli", "poisson", "uniform_", "random_", "exponential_", "cauchy_")
_DRAWS_TOO = ("normal_", "bernoulli_", "log_normal_", "geometric_", "gumbel_softmax", "rsample")
_DRAWS_ALIKE = ("rand_like", "randn_like", "randint_like")
# Calls whose result depends on the layout, or which fail on one that they did not expect.
TELLING = frozenset(
    (*_OF_MEMORY, *_OF_STRIDES, *_DRAWS, *_DRAWS_TOO, *_DRAWS_ALIKE, "view_as_complex")
)
# These do so if they are told that they train.
TELLING_IN_TRAINING = frozenset(("dropout", "dropout_", "alpha_dropout", "rrelu"))
_TELLING_IN_CODE = TELLING | {"view", "view_as", "is_contiguous"}
_DEEPEST = 4  # containers inside a result
GLOBAL_HOOKS = (
    torch.nn.modules.module._global_forward_hooks,
    torch.nn.modules.module._global_forward_pre_hooks,
)


class Caller(enum.Enum):
    """The layout that the caller of a graph expects back."""

    FIRST = enum.auto()
    LAST = enum.auto()  # it gave a tensor with the channels last
    ANY = enum.auto()


class _Scope(threading.local):
    free = False  # whether an enclosing module has found that no code below it minds the layout


scope = _Scope()


def is_channels_last(x: Tensor) -> bool:
    """As PyTorch's convolutions see it, which know no such layout for one axis."""
    return x.dim() in (4, 5) and x.stride(1) == 1 and not x.is_contiguous()


def suits_channels_last(x: Tensor, weight: Tensor) -> bool:
    """For the result of a convolution that is called by itself."""
    return scope.free or is_channels_last(x) or is_channels_last(weight)


def caller_of(tensors: list[Tensor]) -> Caller:
    if scope.free:
        return Caller.ANY
    return Caller.LAST if any(map(is_channels_last, tensors)) else Caller.FIRST


def restore(value: Any, caller: Caller = Caller.FIRST, depth: int = _DEEPEST) -> None:
    """Make each permuted tensor in `value` contiguous, in place, if the caller expects that."""
    if caller is not Caller.FIRST or isinstance(value, nn.Parameter | nn.Module | type):
        return
    if type(value) is Tensor and value.layout is torch.strided and not value.is_contiguous():
        strides = [s for n, s in zip(value.shape, value.stride(), strict=True) if n > 1]
        if all(strides) and strides != sorted(strides, reverse=True):
            value.data = value.contiguous()
    elif depth and not isinstance(value, Tensor):
        inner = value.values() if isinstance(value, Mapping) else value
        for item in inner if isinstance(value, Mapping | list | tuple) else _fields(value):
            restore(item, depth=depth - 1)


def _fields(value: Any) -> list[Any]:
    return list(getattr(value, "__dict__", {}).values())


class Indifference:
    """Whether nothing inside a module can tell channels last from PyTorch's usual layout."""

    def __init__(self, module: nn.Module) -> None:
        root, *inner = module.modules()
        self._by_code = not any(map(_minds, (root, *inner)))
        self._hooks = [h for m in inner for h in (m._forward_hooks, m._forward_pre_hooks)]
        self._children = [m._modules for m in (root, *inner) if _has_children(m)]
        self._seen = [children.copy() for children in self._children]
        self._hooked, self._hooks_made = any(self._hooks), RemovableHandle.next_id

    def is_stale(self) -> bool:
        return self._children != self._seen

    def holds(self) -> bool:
        if self._hooked or self._hooks_made != RemovableHandle.next_id:
            self._hooks_made, self._hooked = RemovableHandle.next_id, any(self._hooks)
        return self._by_code and not (self._hooked or any(GLOBAL_HOOKS))


def _has_children(module: nn.Module) -> bool:
    """That could be replaced, as TorchScript's cannot."""
    return not isinstance(module, torch.jit.ScriptModule) and bool(module._modules)


def _minds(module: nn.Module) -> bool:
    if has_own_forward(module):
        return True
    return any(
        found.keeps_a_value
        or found.names & _TELLING_IN_CODE
        or found.outer_names & TELLING_IN_TRAINING
        for found in _code.of_module(module)
    )
