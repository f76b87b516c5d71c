"""Convolutions on tensors, on any device: weights that are kept packed, and their bound calls."""

import contextlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from halotile._core import arrays
from halotile._core.elements import BY_NAME, Array, cast, float32, float64
from halotile._core.forms import form_of
from halotile._core.plan import as_algorithm
from halotile._core.threads import get_num_threads
from halotile._ops.binding import BoundCall, bind
from halotile._ops.call import PlannedCall
from halotile._ops.conv import api, calls, shapes, weights
from halotile._ops.conv.algorithms import OPERATIONS
from halotile._ops.conv.options import LAYOUTS, Options
from halotile._ops.conv.problem import WeightFacts
from halotile.torch import _eligibility, _modes
from halotile.torch._watch import Watch

AS_PYTORCH = "as_pytorch"  # an algorithm: "auto", or "tf32" where PyTorch would use that
_MOST_CALLS = 256  # for one layer
_MOST_USES = 64  # of one storage
# By the number of axes: the orders that put the channels last, and first again.
TO_LAST = {n: (0, *range(2, n), 1) for n in (3, 4, 5)}
TO_FIRST = {n: (0, n - 1, *range(1, n - 1)) for n in (3, 4, 5)}


class Parameters(NamedTuple):
    """Tensors, or NumPy arrays."""

    weight: Any
    bias: Any = None
    slope: Any = None


class LayerCall(NamedTuple):
    """A layer, bound to one form of input. Its operands are what `as_operand` makes."""

    bound: BoundCall
    planned: PlannedCall  # without its arrays
    channels_last: bool

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        last = self.channels_last
        inputs = as_operand(x, last), None if residual is None else as_operand(residual, last)
        return as_tensor(self.bound(inputs, None), last)


def as_operand(tensor: Tensor, channels_last: bool) -> Any:
    """A view with the axes in the layout's order. On the CPU it is NumPy's, which is quicker."""
    if tensor.is_cuda:
        return tensor.permute(TO_LAST[tensor.dim()]) if channels_last else tensor
    array = arrays.as_array(tensor, "x")
    return array.transpose(TO_LAST[array.ndim]) if channels_last else array


def as_tensor(operand: Any, channels_last: bool) -> Tensor:
    """With PyTorch's axes again."""
    if type(operand) is np.ndarray:
        array = operand.transpose(TO_FIRST[operand.ndim]) if channels_last else operand
        tensor: Tensor = arrays.as_tensor(array)
    else:
        tensor = operand.permute(TO_FIRST[operand.dim()]) if channels_last else operand
    return tensor


def as_float64(tensor: Any) -> Array:
    """A copy on the host. A NumPy view of the tensor itself would let it change unseen."""
    array: Array = tensor.detach().to("cpu", copy=True).double().numpy()
    return array


class Convolution:
    """A layer's parameters, packed as its calls need them. Its inputs and results have one type."""

    def __init__(
        self,
        parameters: Parameters,
        options: Options,
        dtype: torch.dtype,
        is_cuda: bool,
        algorithm: str = AS_PYTORCH,
        evicted: bool = False,
    ) -> None:
        """The numbers are float64 arrays. `evicted` is as in `WeightFacts`."""
        element = BY_NAME[str(dtype).removeprefix("torch.")]
        kept = element if is_cuda or element == float64 else float32
        given = cast(parameters.weight, kept), *parameters[1:]
        self._weights = weights.read(*given, options, prepared=True).known_as(
            widens=False, evicted=evicted and not is_cuda
        )
        self._options, self._element, self._algorithm = options, element, algorithm
        self._operation = OPERATIONS[options.kind]
        self._may_round = algorithm == AS_PYTORCH and is_cuda and element == float32
        self._calls: dict[Hashable, LayerCall | str] = {}

    def call_for(
        self, x: Tensor, channels_last: bool, residual: Tensor | None = None, activated: bool = True
    ) -> LayerCall | str:
        """Or why PyTorch should run it. `residual` must be just like the result."""
        rounds = self._may_round and _modes.allows_tf32()
        machine = get_num_threads(), self._operation.generation
        key = form_of(x), form_of(residual), channels_last, activated, rounds, machine
        if (call := self._calls.get(key)) is None:
            options = in_layout(self._options, channels_last)
            options = options if activated else options._replace(activation=None)
            with np.errstate(all="ignore"):
                call = self._bind(x, residual, options, rounds)
            if len(self._calls) >= _MOST_CALLS:
                self._calls.clear()
            if key[0] is not None and key[1] is not None:
                self._calls[key] = call
        return call

    def _bind(
        self, x: Tensor, residual: Tensor | None, options: Options, rounds: bool
    ) -> LayerCall | str:
        last, may_refuse = options.channels_last, self._algorithm == AS_PYTORCH
        inputs = as_operand(x, last), None if residual is None else as_operand(residual, last)
        if may_refuse and (reason := why_not_shapes(*inputs, self._weights.facts, options)):
            return reason

        def planned(name: str) -> PlannedCall:
            parts = calls.Parts(self._weights, options, as_algorithm(name), None)
            return calls.of_layer(parts, inputs, None)

        call = planned("auto" if may_refuse else self._algorithm)
        if rounds:
            with contextlib.suppress(ValueError):  # it has no plan for this layer, or this GPU
                call = min(call, planned("tf32"), key=lambda each: each.plan.schedule.seconds)
        if may_refuse and (reason := _eligibility.why_not_plan(call.plan)):
            return reason
        return LayerCall(bind(call), call._replace(inputs=()), last)


def in_layout(options: Options, channels_last: bool) -> Options:
    return options._replace(layout=LAYOUTS[len(options.stride)][int(channels_last)])


def why_not_shapes(x: Any, residual: Any, facts: WeightFacts, options: Options) -> str | None:
    """Only the shapes are looked at, so that no fault of a kernel's can pass for a reason."""
    try:
        shapes.out_channels(facts.shape, options)
        problem = shapes.problem_of(tuple(x.shape), None, float32, facts, options)
    except ValueError as error:
        return f"halotile could not take its latest call: {error}"
    if residual is not None and tuple(residual.shape) != problem.as_given(problem.result_shape):
        return "its residual has another shape"
    return None


# By the storage of a weight, and then by all else: what was packed, and from which values.
_packed: Any = WeakIdKeyDictionary()


def packed(parameters: Parameters, options: Options, x: Tensor, algorithm: str) -> Convolution:
    """For tensors that belong to no module of ours. It lasts as long as the weight's memory."""
    weight, tensors = parameters.weight, [each for each in parameters if each is not None]
    uses = _packed.setdefault(weight.untyped_storage(), {})
    given = tuple([each is None for each in parameters])
    key = weight.storage_offset(), weight.shape, given, options, x.dtype, x.is_cuda, algorithm
    watch, convolution = uses.get(key, (None, None))
    if not (watch and watch.unchanged(tensors)):
        copies = Parameters(*(None if each is None else as_float64(each) for each in parameters))
        convolution = Convolution(copies, options, x.dtype, x.is_cuda, algorithm)
        if len(uses) >= _MOST_USES:
            uses.clear()
        uses[key] = Watch(tensors), convolution
    assert isinstance(convolution, Convolution)
    return convolution


def convolve(
    x: Tensor,
    parameters: Parameters,
    options: Options,
    algorithm: str,
    prepared: bool,
    residual: Tensor | None = None,
) -> Tensor:
    """The operator `conv`. The axes of `x`, `residual` and the result are in `options.layout`."""
    rank, last = options.kind.rank, options.channels_last
    if x.dim() == rank + 1:
        batched = None if residual is None else residual[None]
        return convolve(x[None], parameters, options, algorithm, prepared, batched)[0]
    if not prepared and residual is None:
        return _once(x, parameters, options, algorithm)
    order = TO_FIRST[rank + 2] if last else range(rank + 2)
    x, residual = x.permute(*order), None if residual is None else residual.permute(*order)
    call = packed(parameters, in_layout(options, False), x, algorithm).call_for(x, last, residual)
    if isinstance(call, str):  # a graph has no other way to run it
        call = packed(parameters, in_layout(options, False), x, "auto").call_for(x, last, residual)
    assert isinstance(call, LayerCall)
    result = call(x, residual)
    return result.permute(TO_LAST[rank + 2]) if last else result


def _once(x: Tensor, parameters: Parameters, options: Options, algorithm: str) -> Tensor:
    """The weights are read in place, and nothing of them is kept."""
    named = options._asdict() | {"padding": options.padding or "same"}
    if parameters.slope is not None:
        named["activation"] = options.activation, parameters.slope
    if not options.kind.transposed:
        del named["output_padding"]
    weight = parameters.weight.to(x.dtype)
    algorithm = "auto" if algorithm == AS_PYTORCH else algorithm
    function = api.FUNCTIONS[options.kind]
    result: Tensor = function(x, weight, parameters.bias, **named, algorithm=algorithm)
    return result
