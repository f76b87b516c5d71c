"""What is put on each `Linear`, so that a few rows go through `matvec`, on the weight in place."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from halotile._core.arrays import address, as_array, as_tensor, stand_in_at
from halotile._core.elements import Array
from halotile._core.forms import form_of
from halotile._core.threads import get_num_threads
from halotile._ops.matvec.algorithms import OPERATION
from halotile._ops.matvec.api import describe_matvec, matvec
from halotile.torch import _eligibility, _modes
from halotile.torch._team import on_team
from halotile.torch._tracing import Replacement

MOST_ROWS = 8
_MOST_FORMS = 256
_CAN_STAND_IN = address(stand_in_at(64)) == 64
_MANY_ROWS = f"its latest input had more than {MOST_ROWS} rows"
# Bytes of weights under which PyTorch is done before a call of ours has caught up.
_LEAST_ON_CPU = {2: 1 << 17, 4: 1 << 20, 8: 1 << 21}  # by the size of an element
_LEAST_ON_GPU = {False: 1 << 21, True: 1 << 25}  # by whether a bias takes a second launch


Product = Callable[[Tensor], Tensor]


class _Warm(NamedTuple):
    """What the checks found, for as long as the weights stay where and as they are."""

    weights: Hashable
    # By the form of the input: why PyTorch must run it, or else on the CPU what does.
    found: dict[Hashable, tuple[str | None, Product | None]]


class FewRows(Replacement):
    """A `Linear`'s `forward`."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.is_called = False
        self.reason: str | None = None  # why PyTorch ran its latest call
        self._warm = _Warm(None, {})

    def __call__(self, input: Any) -> Any:
        module: Any = self.module
        weight, bias, self.is_called = module.weight, module.bias, True
        known = self._checked(input, weight, bias) if _modes.are_all_off() else None
        reason, product = known or (_why_not_call(input, weight, bias), None)
        self.reason = reason
        if reason:
            return functional.linear(input, weight, bias)
        result = on_team(product, input) if product else matvec(weight, input)
        return result if bias is None else result.add_(bias)

    def _checked(
        self, x: Any, weight: Tensor, bias: Tensor | None
    ) -> tuple[str | None, Product | None] | None:
        """A language model makes hundreds of calls for each token."""
        if type(x) is not Tensor or type(weight) is not nn.Parameter:
            return None
        form, of_weight, of_bias = form_of(x), form_of(weight), form_of(bias)
        if form is None or of_weight is None or of_bias is None:
            return None
        warm = self._warm
        weights = of_weight, of_bias, weight.data_ptr(), OPERATION.generation, get_num_threads()
        if warm.weights != weights or len(warm.found) >= _MOST_FORMS:
            warm = self._warm = _Warm(weights, {})
        if (found := warm.found.get(form)) is None:
            reason = _why_not_call(x, weight, bias)
            on_cpu = not reason and weight.is_cpu
            product = _product(as_array(weight, "weight"), x) if on_cpu else None
            found = warm.found[form] = reason, product
        return found


def _product(matrix: Array, like: Tensor) -> Product:
    """For inputs of that form. One dense row goes by address: views of it would double the cost."""

    def through_views(x: Tensor) -> Tensor:
        result: Tensor = as_tensor(matvec(matrix, as_array(x, "input")))
        return result

    if like.numel() != matrix.shape[1] or not (like.is_contiguous() and _CAN_STAND_IN):
        return through_views
    run = describe_matvec(matrix, as_array(like, "input")).runner
    shape = (*like.shape[:-1], len(matrix))

    def by_address(x: Tensor) -> Tensor:
        if not (start := x.data_ptr()):  # it has no memory of its own
            return through_views(x)
        result = x.new_empty(shape)
        run(matrix, stand_in_at(start), stand_in_at(result.data_ptr()))
        return result

    return by_address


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
