"""A layer's numbers: as the user gave them, and in the forms that algorithms have packed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast, dtype_of, element_of
from halotile._ops.conv.problem import WeightFacts

T = TypeVar("T")


class Weights:
    """If `prepared`, it holds copies. If not, it holds the user's arrays for one call."""

    def __init__(self, weight: Any, bias: Any, slope: Any, groups: int, *, prepared: bool) -> None:
        read = arrays.on_host if prepared else arrays.as_operand  # one call leaves them on a GPU
        array = read(weight, "weight")
        if array.ndim != 4 or not array.size:
            raise ValueError(
                f"weight must have the shape (Cout, Cin/groups, kH, kW), each at least 1, "
                f"not {array.shape}"
            )
        if len(array) % groups:
            raise ValueError(f"groups must divide weight's {len(array)} outputs, but is {groups}")
        self.plain: Array = array
        if type(array) is np.ndarray:
            self.plain = np.array(array, order="C", copy=prepared or None)
        self.bias = _per_channel(read, bias, "bias", [(len(array),)])
        self.slope = _per_channel(read, slope, "the slope of activation", [(len(array),), (), (1,)])
        widens = arrays.widening_type(weight, array) is not None
        self.facts = WeightFacts(array.shape, element_of(array.dtype), widens, prepared)
        self._packed: dict[Hashable, Any] = {}
        self._terms: dict[str, tuple[Array, Array]] = {}

    def packed(self, key: Hashable, pack: Callable[["Weights"], T]) -> T:
        """What `pack` makes of these weights. `key` names the form, and holds no image size."""
        if key not in self._packed:
            self._packed[key] = pack(self)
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
Runner: TypeAlias = Callable[[Array, Weights, Array, Array | None], None]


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
    return array.copy() if type(array) is np.ndarray else array
