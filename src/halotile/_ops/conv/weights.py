"""A layer's numbers: as the user gave them, and in the forms that algorithms have packed."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast, dtype_of, element_of
from halotile._ops import operands
from halotile._ops.conv.problem import WeightFacts

T = TypeVar("T")

SLOPE = "the slope of activation"  # as errors name it


class Weights:
    """A layer holds copies. One call holds the user's arrays, or while it is recorded, Views."""

    def __init__(self, plain: Any, bias: Any, slope: Any, facts: WeightFacts) -> None:
        self.plain: Array = plain
        self.bias: Array | None = bias
        self.slope: Array | None = slope
        self.facts = facts
        self._packed: dict[Hashable, Any] = {}
        self._terms: dict[str, tuple[Array, Array]] = {}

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


# (x, weights, out, residual). The arrays have the problem's strides, and four axes.
# For a GPU, `build` gives `record(recorder, x, weights, out, residual)`, which takes Views.
Runner: TypeAlias = Callable[[Array, Weights, Array, Array | None], None]


def read(weight: Any, bias: Any, slope: Any, groups: int, *, prepared: bool) -> Weights:
    """If `prepared` they are copied to the host, and if not they stay where they are."""

    def operand(value: Any, name: str) -> Any:
        if prepared:
            return np.array(operands.on_host(value, name), order="C")
        return arrays.as_operand(value, name)

    array = operand(weight, "weight")
    if array.ndim != 4 or not array.size:
        raise ValueError(
            f"weight must have the shape (Cout, Cin/groups, kH, kW), each at least 1, "
            f"not {array.shape}"
        )
    if len(array) % groups:
        raise ValueError(f"groups must divide weight's {len(array)} outputs, but is {groups}")
    widens = arrays.widening_type(weight, array) is not None
    return Weights(
        array,
        _per_channel(operand, bias, "bias", [(len(array),)]),
        _per_channel(operand, slope, SLOPE, [(len(array),), (), (1,)]),
        WeightFacts(array.shape, element_of(array.dtype), widens, prepared),
    )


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
