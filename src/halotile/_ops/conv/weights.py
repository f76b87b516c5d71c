"""A layer's numbers: as the user gave them, and in the forms that algorithms have packed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, dtype_of, element_of
from halotile._ops.conv.problem import Filters

T = TypeVar("T")


class Weights:
    """With `kept`, it holds copies. Without, it holds the user's arrays for one call."""

    def __init__(self, weight: Any, bias: Any, slope: Any, groups: int, *, kept: bool) -> None:
        array = arrays.as_array(weight, "weight")
        if array.ndim != 4 or not array.size:
            raise ValueError(
                f"weight must have the shape (Cout, Cin/groups, kH, kW), each at least 1, "
                f"not {array.shape}"
            )
        if len(array) % groups:
            raise ValueError(f"groups must divide weight's {len(array)} outputs, but is {groups}")
        self.plain: Array = np.array(array, order="C", copy=kept or None)
        self.bias = _per_channel(bias, "bias", [(len(array),)])
        self.slope = _per_channel(slope, "the slope of activation", [(len(array),), (), (1,)])
        widens = arrays.widening_type(weight, array) is not None
        self.filters = Filters(array.shape, element_of(array.dtype), widens, kept)
        self._packed: dict[Hashable, Any] = {}

    def packed(self, key: Hashable, pack: Callable[["Weights"], T]) -> T:
        """What `pack` makes of these weights. `key` names the form, and holds no image size."""
        if key not in self._packed:
            self._packed[key] = pack(self)
        form: T = self._packed[key]
        return form

    def terms(self, element: Element) -> tuple[Array, Array]:
        """The bias and the slope of each output channel, with zeros for one that is not given."""

        def full(values: Array | None) -> Array:
            result = np.zeros(len(self.plain), dtype_of(element))
            if values is not None:
                result[:] = arrays.contiguous(values, element)
            return result

        return self.packed(element, lambda _: (full(self.bias), full(self.slope)))


# (x, weights, out, residual). The arrays have the problem's strides, and four axes.
Runner: TypeAlias = Callable[[Array, Weights, Array, Array | None], None]


def _per_channel(value: Any, name: str, shapes: list[tuple[int, ...]]) -> Array | None:
    if value is None:
        return None
    array = arrays.as_array(value, name)
    if array.shape not in shapes:
        raise ValueError(
            f"{name} must have one value per output channel, shape {shapes[0]}, not {array.shape}"
        )
    return array.copy()
