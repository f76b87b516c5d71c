"""What a PTX file says, once it is parsed."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from halotile.emulator._types import Type


class Position(NamedTuple):
    """A line of source, by the number of its file."""

    file: int
    line: int
    inlined_at: "Position | None"
    is_merged: bool = False  # the compiler made this code from several lines: `line` is a guess


@dataclass(eq=False)
class Register:
    name: str
    index: int  # within its function
    bits: int
    mentions: int = 0  # one that is mentioned once is written and never read


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: Type
    size: int  # bytes; 0 for dynamic shared memory
    align: int
    is_array: bool
    initial: "list[tuple[int, Operand]]" = field(default_factory=list)  # by byte offset


@dataclass(eq=False)
class Scope:
    """The names between a pair of braces. A label stands for the index of its instruction."""

    outer: "Scope | None" = None
    names: "dict[str, Register | Variable | Function | int | list[Name]]" = field(
        default_factory=dict
    )
    series: dict[str, tuple[int, int]] = field(default_factory=dict)  # %r<9>: count and bits

    def find(self, name: str) -> "Register | Variable | Function | int | list[Name] | None":
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.outer
        return scope.names[name] if scope else None


@dataclass(frozen=True)
class Name:
    """A variable, function, label or special register. Labels may be defined further on."""

    text: str
    scope: Scope
    offset: int = 0

    @property
    def meaning(self) -> "Register | Variable | Function | int | list[Name] | None":
        return self.scope.find(self.text)


@dataclass(frozen=True)
class Number:
    value: int | float
    float_bits: int = 0  # 32 or 64 if `value` is the bit pattern of a float of that width


@dataclass(frozen=True)
class Several:
    """`{a, b}`, `(a, b)` or `a|b`."""

    items: "tuple[Operand, ...]"
    bracket: str


@dataclass(frozen=True)
class Address:
    base: "Operand"
    offset: int


@dataclass(frozen=True)
class Negated:
    predicate: "Operand"


Operand: TypeAlias = Register | Name | Number | Several | Address | Negated


def registers_of(operand: Operand | None) -> list[Register]:
    match operand:
        case Register():
            return [operand]
        case Several(items):
            return [register for each in items for register in registers_of(each)]
        case Address(inner) | Negated(inner):
            return registers_of(inner)
    return []


@dataclass(eq=False)
class Instruction:
    opcode: str  # with its modifiers, as in "ld.global.f32"
    operands: list[Operand]
    guard: Operand | None
    position: Position | None
    line: int  # of the PTX
    is_kept_rolled: bool = False  # it follows `.pragma "nounroll"`


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, list[int]] = field(default_factory=dict)  # such as maxntid
    body: list[Instruction] | None = None
    variables: list[Variable] = field(default_factory=list)  # declared in the body
    registers: list[Register] = field(default_factory=list)
    names: list[Name] = field(default_factory=list)  # mentioned in the body


@dataclass(eq=False)
class Unit:
    """A whole file."""

    target: str = ""
    scope: Scope = field(default_factory=Scope)
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
