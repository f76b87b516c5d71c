"""A module's `__device__` and `__constant__` variables, which keep their values between launches.

A module compiles anew for each instance of a template. Those compilations share their variables,
and the addresses of their functions, by name.
"""

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._device_heap import DeviceHeap
from halotile.emulator._names import source_name
from halotile.emulator._regions import FIRST_VARIABLE, Extent, Region, base_of
from halotile.emulator._syntax import Function, Name, Number, Operand, Several, Variable
from halotile.emulator._types import Type


def literal(number: Number, kind: Type) -> Array:
    """A number as a register of a type."""
    if kind.kind == "pred":
        return np.array([[bool(number.value)]])
    value = number.value
    if number.float_bits not in (0, kind.bits):
        bits = np.array(value, f"u{number.float_bits // 8}")
        value = bits.view(f"f{bits.itemsize}").item()
    if isinstance(value, float) or (kind.dtype.kind == "f" and not number.float_bits):
        with np.errstate(over="ignore"):
            return np.array([[value]], f"f{max(kind.size, 2)}").view(kind.dtype)[:, :1]
    return np.array([[value % 2**kind.bits]], f"u{kind.size}").view(kind.dtype)


class Storage:
    def __init__(self, first: int = FIRST_VARIABLE, device_heap: DeviceHeap | None = None) -> None:
        self._first = first  # region
        self.device_heap = device_heap or DeviceHeap()
        self._numbers: dict[str, int] = {}
        self._owners: dict[int, Variable | Function] = {}
        self._bytes: dict[str, Array] = {}

    def address(self, owner: Variable | Function) -> int:
        number = self._numbers.setdefault(owner.name, self._first + len(self._numbers))
        self._owners.setdefault(number, owner)
        return base_of(number)

    def function_at(self, address: int) -> str | None:
        functions = (each for each in self._owners.values() if isinstance(each, Function))
        return next((each.name for each in functions if self.address(each) == address), None)

    def region(self, number: int) -> Region | None:
        variable = self._owners.get(number)
        if not isinstance(variable, Variable):
            return self.device_heap.region(number)
        extent = Extent(0, variable.size, source_name(variable.name))
        return Region(variable.space, self.bytes(variable), [extent], variable.space == "global")

    def bytes(self, variable: Variable) -> Array:
        if variable.name not in self._bytes:
            data, size = np.zeros(variable.size, np.uint8), variable.type.size
            for at, value in variable.initial:
                item = literal(self._evaluate(value, variable), variable.type)
                data[at : at + size] = item.reshape(1).view(np.uint8)
            self._bytes[variable.name] = data
        return self._bytes[variable.name]

    def _evaluate(self, value: Operand, variable: Variable) -> Number:
        match value:
            case Number() if variable.type.bits <= 64:
                return value
            case Name(meaning=Variable() | Function() as owner):
                return Number(self.address(owner) + value.offset)
            case Several((Number(int(mask)), inner), "mask") if mask > 0:
                whole = int(self._evaluate(inner, variable).value)
                return Number((whole & mask) // (mask & -mask))
        raise ValueError(f"invalid PTX: an initial value of {variable.name} is not a constant")
