"""The types of array elements, and the rules that give the type of a result and of its sums."""

import functools
import sys
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


class Element(NamedTuple):
    """The type of one element, in arrays and in generated code alike."""

    name: str
    kind: Literal["bool", "int", "uint", "float"]
    size: int  # bytes
    swapped: bool = False  # stored in the byte order that is not this machine's

    def __repr__(self) -> str:
        return f"swapped {self.name}" if self.swapped else self.name

    @property
    def native(self) -> "Element":
        return self._replace(swapped=False) if self.swapped else self


bool_ = Element("bool", "bool", 1)
int8, int16, int32, int64 = (Element(f"int{8 * n}", "int", n) for n in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (Element(f"uint{8 * n}", "uint", n) for n in (1, 2, 4, 8))
float16, float32, float64 = (Element(f"float{8 * n}", "float", n) for n in (2, 4, 8))
bfloat16 = Element("bfloat16", "float", 2)

FLOATS = (float64, float32, float16, bfloat16)
INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
BY_NAME = {element.name: element for element in (bool_, *INTEGERS, *FLOATS)}

# NumPy has no bfloat16, and importing ml_dtypes takes a second. This carries a tensor's bits.
BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])


@functools.lru_cache(maxsize=256)
def element_of(dtype: np.dtype[Any]) -> Element:
    """Raises KeyError for a type that kernels cannot read."""
    if dtype == BFLOAT16_BITS:
        return bfloat16
    return BY_NAME[dtype.name]._replace(swapped=not dtype.isnative)


def dtype_of(element: Element) -> np.dtype[Any]:
    """The NumPy type in native byte order. bfloat16 is ml_dtypes', if that has been imported."""
    if element.name != "bfloat16":
        return np.dtype(element.name)
    module = sys.modules.get("ml_dtypes")
    return np.dtype(module.bfloat16) if module else BFLOAT16_BITS


def result_type(x: Element, weight: Element | None = None) -> Element:
    """That of `x` as a float, widened by a float `weight`. Pass None for one that cannot widen."""
    result = x.native if x.kind == "float" else float32 if x.size <= 2 else float64
    if weight is None or weight.kind != "float" or weight.name == result.name:
        return result
    if weight.size == result.size:
        return float32  # float16 with bfloat16: neither holds the other
    return weight.native if weight.size > result.size else result


def sum_type(x: Element, result: Element) -> Element:
    """The type in which products are added."""
    return float64 if float64 in (result_type(x), result_type(result)) else float32


def cast(array: Array, element: Element) -> Array:
    """`array` as the float type `element`, rounded once. It is not copied if it has that type."""
    source = element_of(array.dtype)
    if source == element:
        return array
    if source.name == "bfloat16":
        bits = array.view(np.dtype(np.uint16).newbyteorder("S" if source.swapped else "="))
        array = np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
    with np.errstate(all="ignore"):
        if element == bfloat16:
            return _round_to_bfloat16(array).view(dtype_of(bfloat16))
        return array.astype(element.name, copy=False)


def _round_to_bfloat16(array: Array) -> Array:
    narrow = array.astype(np.float32)
    # Rounding to odd on the way through float32 keeps a second rounding from doing harm.
    bits = (narrow.view(np.uint32) - (np.abs(narrow) > np.abs(array))) | (narrow != array)
    rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return np.where(np.isnan(narrow), 0x7FC0, rounded).astype(np.uint16)
