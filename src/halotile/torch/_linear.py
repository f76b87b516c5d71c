"""What is put on each `Linear`, so that a few rows go through `matvec`, on the weight in place."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from halotile._core.arrays import as_array, as_tensor
from halotile._core.forms import form_of
from halotile._ops.matvec.api import matvec
from halotile.torch import _eligibility, _modes
from halotile.torch._team import on_team
from halotile.torch._tracing import Replacement

MOST_ROWS = 8
_MOST_FORMS = 256
_MANY_ROWS = f"its latest input had more than {MOST_ROWS} rows"
# Bytes of weights under which PyTorch is done before a call of ours has caught up.
_LEAST_ON_CPU = {2: 1 << 17, 4: 1 << 20, 8: 1 << 21}  # by the size of an element
_LEAST_ON_GPU = {False: 1 << 21, True: 1 << 25}  # by whether a bias takes a second launch


class _Warm(NamedTuple):
    """What the checks found, for as long as the weights stay where and as they are."""

    weights: Hashable
    matrix: Any  # on the CPU, NumPy's view of the weight
    reasons: dict[Hashable, str | None]  # by the form of the input


class FewRows(Replacement):
    """A `Linear`'s `forward`."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.is_called = False
        self.reason: str | None = None  # why PyTorch ran its latest call
        self._warm = _Warm(None, None, {})

    def __call__(self, input: Any) -> Any:
        module: Any = self.module
        weight, bias, self.is_called = module.weight, module.bias, True
        known = self._checked(input, weight, bias) if _modes.are_all_off() else None
        reason, matrix = known or (_why_not_call(input, weight, bias), None)
        self.reason = reason
        if reason:
            return functional.linear(input, weight, bias)
        if matrix is None:
            result = matvec(weight, input)
        else:
            result = as_tensor(on_team(matvec, matrix, as_array(input, "input")))
        return result if bias is None else result.add_(bias)

    def _checked(
        self, x: Any, weight: Tensor, bias: Tensor | None
    ) -> tuple[str | None, Any] | None:
        """A reason and a matrix. A language model makes hundreds of calls for each token."""
        if type(x) is not Tensor or type(weight) is not nn.Parameter:
            return None
        form, of_weight, of_bias = form_of(x), form_of(weight), form_of(bias)
        if form is None or of_weight is None or of_bias is None:
            return None
        warm, weights = self._warm, (of_weight, of_bias, weight.data_ptr())
        if warm.weights != weights or len(warm.reasons) >= _MOST_FORMS:
            warm = self._warm = _Warm(weights, None, {})
        if form not in warm.reasons:
            warm.reasons[form] = _why_not_call(x, weight, bias)
        reason = warm.reasons[form]
        if not reason and warm.matrix is None and weight.is_cpu:
            warm = self._warm = warm._replace(matrix=as_array(weight, "weight"))
        return reason, warm.matrix


def why_not(weight: Tensor, bias: Tensor | None) -> str | None:
    if reason := _eligibility.why_not_weights(weight, weight.dtype):
        return reason
    size = weight.element_size()
    least = _LEAST_ON_GPU[bias is not None] if weight.is_cuda else _LEAST_ON_CPU[size]
    return "it is quicker on so few weights" if weight.numel() * size < least else None


def _why_not_call(x: Any, weight: Tensor, bias: Tensor | None) -> str | None:
    if reason := why_not(weight, bias):
        return reason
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
