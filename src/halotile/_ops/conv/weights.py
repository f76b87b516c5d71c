"""A layer's numbers: as the user gave them, and in the forms that algorithms have packed."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast, dtype_of, element_of
from halotile._core.resident import DeviceArray
from halotile._ops import operands
from halotile._ops.conv.options import Options
from halotile._ops.conv.problem import WeightFacts
from halotile._ops.conv.shapes import out_channels

T = TypeVar("T")

SLOPE = "the slope of activation"  # as errors name it


class Weights:
    """A layer holds copies. One call holds the user's arrays, or while it is recorded, Views."""

    def __init__(self, plain: Any, bias: Any, slope: Any, facts: WeightFacts) -> None:
        needs_row = plain.ndim == 3 and type(plain) is not DeviceArray  # which no algorithm sees
        self.plain: Array = _with_a_row(plain) if needs_row else plain
        self.bias: Array | None = bias
        self.slope: Array | None = slope
        self.facts = facts
        self._packed: dict[Hashable, Any] = {}
        self._terms: dict[str, tuple[Array, Array]] = {}

    @property
    def arrays(self) -> tuple[Any, Any, Any]:
        return self.plain, self.bias, self.slope

    def as_given(self) -> tuple[Any, Any, Any]:
        """`arrays`, with the weight in the user's shape."""
        return self.plain.reshape(self.facts.shape), self.bias, self.slope

    def known_as(self, **facts: Any) -> "Weights":
        """With other facts, and the same packed forms."""
        other = copy.copy(self)
        other.facts = self.facts._replace(**facts)
        return other

    def packed(self, key: Hashable, pack: Callable[["Weights"], T]) -> T:
        """What `pack` makes of these weights. `key` names the form, and holds no image size."""
        if key not in self._packed:
            self._packed.setdefault(key, pack(self))  # threads that race get the same one
        form: T = self._packed[key]
        return form

    def terms(self, element: Element) -> tuple[Array, Array]:
        """The bias and the slope of each output channel, with zeros for one that is not given."""
        if element.name not in self._terms:
            both = np.zeros((2, len(self.plain)), dtype_of(element))
            for row, values in zip(both, (self.bias, self.slope), strict=True):
                if values is not None:
                    row[:] = cast(values, element)
            self._terms[element.name] = both[0], both[1]
        return self._terms[element.name]


# (x, weights, out, residual). The arrays have the problem's strides, and its axes.
# For a GPU, `build` gives `record(recorder, x, weights, out, residual)`, which takes Views.
Runner: TypeAlias = Callable[[Array, Weights, Array, Array | None], None]


def read(weight: Any, bias: Any, slope: Any, options: Options, *, prepared: bool) -> Weights:
    """If `prepared` they are copied to the host, and if not they stay where they are."""

    def operand(value: Any, name: str) -> Any:
        if prepared:
            return np.array(operands.on_host(value, name), order="C")
        return arrays.as_operand(value, name)

    array = operand(weight, "weight")
    count = out_channels(array.shape, options)
    widens = arrays.widening_type(weight, array) is not None
    return Weights(
        array,
        _per_channel(operand, bias, "bias", [(count,)]),
        _per_channel(operand, slope, SLOPE, [(count,), (), (1,)]),
        WeightFacts(array.shape, element_of(array.dtype), widens, prepared),
    )


def _with_a_row(plain: Any) -> Any:
    """A 1-D layer's weights, as algorithms see them."""
    return plain[None].transpose((1, 2, 0, 3))


def _per_channel(
    read: Callable[[Any, str], Array], value: Any, name: str, shapes: list[tuple[int, ...]]
) -> Array | None:
    if value is None:
        return None
    array = read(value, name)
    if array.shape not in shapes:
        raise ValueError(
            f"{name} must have one value per output channel, shape {shapes[0]}, not {array.shape}"
        )
    return array
