"""What is put on each `Linear`, so that a few rows go through `matvec`, on the weight in place."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from halotile._ops.matvec.api import matvec
from halotile.torch import _eligibility, _modes
from halotile.torch._team import on_team
from halotile.torch._tracing import Replacement

MOST_ROWS = 8
_MANY_ROWS = f"its latest input had more than {MOST_ROWS} rows"
# Bytes of weights under which PyTorch is done before a call of ours has caught up.
_LEAST_ON_CPU = {2: 1 << 17, 4: 1 << 20, 8: 1 << 22}  # by the size of an element
_LEAST_ON_GPU = {False: 1 << 21, True: 1 << 25}  # by whether a bias takes a second launch


class FewRows(Replacement):
    """A `Linear`'s `forward`."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.is_called = False
        self.reason: str | None = None  # why PyTorch ran its latest call

    def __call__(self, input: Any) -> Any:
        weight, bias = self.module.weight, self.module.bias
        assert isinstance(weight, Tensor)
        assert not isinstance(bias, nn.Module)
        self.is_called = True
        self.reason = reason = why_not(weight, bias) or _why_not_input(input, weight, bias)
        if reason:
            return functional.linear(input, weight, bias)
        if input.is_cuda or _modes.is_traced():
            result = matvec(weight, input)
        else:
            result = on_team(matvec, weight, input)
        return result if bias is None else result.add_(bias)


def why_not(weight: Tensor, bias: Tensor | None) -> str | None:
    if reason := _eligibility.why_not_weights(weight, weight.dtype):
        return reason
    size = weight.element_size()
    least = _LEAST_ON_GPU[bias is not None] if weight.is_cuda else _LEAST_ON_CPU[size]
    return "it is quicker on so few weights" if weight.numel() * size < least else None


def _why_not_input(x: Any, weight: Tensor, bias: Tensor | None) -> str | None:
    if not (_eligibility.is_plain(x) and x.dim() and weight.dim() == 2):
        return "its latest input was not a plain, dense tensor"
    size, columns = x.numel(), weight.shape[1]
    if not _is_surely(size <= MOST_ROWS * columns):
        return _MANY_ROWS
    if _modes.type_of_products(weight) != weight.dtype:
        return "autocast converts its weights"
    if x.shape[-1] != columns or x.dtype != weight.dtype or x.device != weight.device:
        return "its latest input did not match its weights"
    if bias is not None and (bias.dtype != x.dtype or bias.dim() != 1):
        return "its bias does not match its weights"
    if _modes.needs_gradients(x, weight, bias):
        return "its latest call needed gradients"
    return _modes.transform()


def _is_surely(fact: Any) -> bool:
    """A graph for any number of rows must not come to depend on that number."""
    if not _modes.is_traced():
        return bool(fact)
    return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(fact))
