"""What a kernel's parameters are, from its PTX, its symbol and its source together."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import BFLOAT16_BITS
from halotile._cuda.source import Source
from halotile.emulator._names import bare_name, demangle
from halotile.emulator._syntax import Function, Variable

_ELEMENTS = {
    "?": "bool",
    "i1": "char|signed char|int8_t",
    "u1": "unsigned char|uchar|uint8_t",
    "i2": "short|short int|int16_t",
    "u2": "unsigned short|unsigned short int|ushort|uint16_t",
    "i4": "int|signed|signed int|int32_t",
    "u4": "unsigned|unsigned int|uint|uint32_t",
    "i8": "long long|longlong|long long int|int64_t|ptrdiff_t",
    "u8": "unsigned long long|unsigned long long int|ulonglong|uint64_t|size_t",
    "f2": "half|__half",
    "f4": "float",
    "f8": "double",
}
_DTYPES: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(code) for code, names in _ELEMENTS.items() for name in names.split("|")},
    **dict.fromkeys(("long", "long int"), np.dtype("l")),
    **dict.fromkeys(("unsigned long", "unsigned long int", "ulong"), np.dtype("L")),
    **dict.fromkeys(("__nv_bfloat16", "nv_bfloat16"), BFLOAT16_BITS),
}
_QUALIFIERS = re.compile(
    r"\b(const|volatile|static|extern|struct|__restrict|__(restrict|grid_constant|device|constant"
    r"|managed)__)\b|\bstd ?::|\[.*\]|[*&]"
)


class Parameter(NamedTuple):
    name: str
    type: str  # as C++ spells it, or "" if only the PTX is known
    variable: Variable

    @property
    def is_pointer(self) -> bool | None:
        """None where the PTX alone cannot tell a pointer from an integer."""
        if self.variable.is_array or self.variable.size != 8 or self.variable.type.kind == "f":
            return False
        return True if re.search(r"[*&\[]", self.type) else None if self.element is None else False

    @property
    def element(self) -> np.dtype[Any] | None:
        """The type of the number that it is or points to, if it is a number and that is known."""
        return None if self.type.count("*") > 1 else element_type(self.type)

    @property
    def vector(self) -> tuple[np.dtype[Any] | None, int]:
        """For a vector such as float4, the type and the number of its elements."""
        match = re.fullmatch(r"(\w+)([1-4])", _bare(self.type))
        return (element_type(match[1]), int(match[2])) if match else (None, 1)

    @property
    def accessor(self) -> tuple[np.dtype[Any] | None, int] | None:
        """For one of PyTorch's packed accessors, its element type and its number of axes."""
        match = re.search(r"PackedTensorAccessor\d*<([^,]+),\D*(\d+)", self.type)
        return (element_type(match[1]), int(match[2])) if match else None

    def __str__(self) -> str:
        return f"{self.type or f'.{self.variable.type.name}'} {self.name}"


class Signature(NamedTuple):
    name: str
    parameters: Sequence[Parameter]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"


def element_type(text: str) -> np.dtype[Any] | None:
    return _DTYPES.get(_bare(text))


def _bare(text: str) -> str:
    return " ".join(_QUALIFIERS.sub(" ", text).split())


def signature_of(kernel: Function, source: Source | None) -> Signature:
    name, types = demangle(kernel.name)
    count = len(kernel.parameters)
    plain = bare_name(name)
    declared = [each for each in (source.parameters(plain) if source else []) if len(each) == count]
    if types is None or len(types) != count:
        # Declarations may disagree, where an #if chooses between them.
        options = [{each[index][0] for each in declared} for index in range(count)]
        types = tuple(each.pop() if len(each) == 1 else "" for each in options)
    names = [word for _, word in declared[-1]] if declared else [""] * count
    names = [word or f"args[{index}]" for index, word in enumerate(names)]
    return Signature(name, [*map(Parameter, names, types, kernel.parameters)])
