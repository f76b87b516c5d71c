"""The table of instructions, and the reader of operands that their functions are written with.

An instruction's function runs once, when its kernel is first launched. It takes the modifiers that
it understands, and returns what the scheduler is to do each time the instruction is reached. A
modifier that is left over makes the instruction unknown: none is ever ignored by accident.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._access import Site
from halotile.emulator._layout import Layout, Packed
from halotile.emulator._lexer import invalid
from halotile.emulator._regions import WINDOWS
from halotile.emulator._special import SPECIAL
from halotile.emulator._state import Control, Group, Reader, Step, Writer, uniform
from halotile.emulator._storage import literal
from halotile.emulator._syntax import (
    Address,
    Function,
    Instruction,
    Name,
    Negated,
    Number,
    Operand,
    Register,
    Several,
    Variable,
)
from halotile.emulator._types import B32, PRED, TYPES, U64, Type

Plain: TypeAlias = Callable[["Decoder"], Step | Control]
Typed: TypeAlias = Callable[["Decoder", Type], Step | Control]
P = TypeVar("P", bound=Plain)
T = TypeVar("T", bound=Typed)

CARRY = Register("the carry flag", 0, 1)
_SPACES: tuple[str, ...] = ("global", "const", "local", "shared", "shared::cta", "shared::cluster")
_SPACES += ("param", "param::entry", "param::func")
_PLAIN: dict[str, Plain] = {}
_TYPED: defaultdict[str, dict[str, Typed]] = defaultdict(dict)


def instruction(*names: str) -> Callable[[P], P]:
    def enter(function: P) -> P:
        _PLAIN.update(dict.fromkeys(names, function))
        return function

    return enter


def typed(names: str, types: Collection[str]) -> Callable[[T], T]:
    """Enter a function for the instructions whose last type is one of `types`."""

    def enter(function: T) -> T:
        for name in names.split():
            _TYPED[name].update(dict.fromkeys(types, function))
        return function

    return enter


class Location(NamedTuple):
    space: str
    base: Reader  # gives 32 or 64 bits, as any type
    offset: int


class Decoder:
    def __init__(self, source: Instruction, layout: Layout, frame: Packed, in_kernel: bool) -> None:
        self.instruction, self.layout, self.frame, self.in_kernel = source, layout, frame, in_kernel
        self.name, *self._modifiers = source.opcode.split(".")
        if self._modifiers and f"{self.name}.{self._modifiers[0]}" in _TYPED:
            self.name += f".{self._modifiers.pop(0)}"
        self.uses: list[int] = []
        self.defines: list[int] = []
        self.cost = 1  # the time that it takes to emulate, in that of an addition
        self.site: Site | None = None  # of a plain load or store
        self._taken = 0  # operands

    def decode(self) -> Step | Control:
        kind = next((each for each in reversed(self._modifiers) if each in TYPES), "")
        if kind in _TYPED.get(self.name, ()):
            del self._modifiers[-1 - self._modifiers[::-1].index(kind)]
            action = _TYPED[self.name][kind](self, TYPES[kind])
        elif self.name in _PLAIN:
            action = _PLAIN[self.name](self)
        else:
            self.unknown()
        if self._modifiers:
            self.unknown()
        if self.has_more:
            self.fail("has too many operands")
        return action

    def unknown(self, what: str = "") -> NoReturn:
        raise NotImplementedError(what or f"the instruction {self.instruction.opcode}")

    def fail(self, problem: str) -> NoReturn:
        raise invalid(self.instruction.line, f"{self.instruction.opcode} {problem}")

    def option(self, *choices: str) -> str:
        """Take the first modifier that is one of the choices, or return ""."""
        found = next((each for each in self._modifiers if each in choices), "")
        if found:
            self._modifiers.remove(found)
        return found

    def require(self, *choices: str) -> str:
        return self.option(*choices) or self.unknown()

    def type(self, choices: Collection[str]) -> Type:
        return TYPES[self.require(*choices)]

    def space(self) -> str:
        """Take the modifier that names an address space."""
        return (self.option(*_SPACES) or "generic").partition(":")[0]

    def ignore(self, *prefixes: str) -> bool:
        """Take every modifier that starts with one of the prefixes, and tell if there was one."""
        before = len(self._modifiers)
        self._modifiers = [each for each in self._modifiers if not each.startswith(prefixes)]
        return len(self._modifiers) < before

    @property
    def has_more(self) -> bool:
        return self._taken < len(self.instruction.operands)

    def peek(self) -> Operand:
        if not self.has_more:
            self.fail("has too few operands")
        return self.instruction.operands[self._taken]

    def operand(self) -> Operand:
        operand = self.peek()
        self._taken += 1
        return operand

    def items(self, count: int | None = None, bracket: str = "{") -> Sequence[Operand]:
        """The next operand's elements. One that has no brackets is its own only element."""
        operand = self.operand()
        is_list = isinstance(operand, Several) and operand.bracket == bracket
        items = operand.items if isinstance(operand, Several) and is_list else (operand,)
        if count is not None and len(items) != count:
            self.fail(f"needs {count} elements where it has {len(items)}")
        return items

    def constant(self, most: int = 2**32) -> int:
        match self.operand():
            case Number(int(value), 0) if 0 <= value <= most:
                return value
        self.fail(f"needs a constant between 0 and {most}")

    def source(self, kind: Type, wider: bool = False) -> Reader:
        return self.reader(self.operand(), kind, wider)

    def target(self, kind: Type, wider: bool = False) -> Writer:
        return self.writer(self.operand(), kind, wider)

    def reader(self, operand: Operand, kind: Type, wider: bool = False) -> Reader:
        """`wider` admits a register with more bits than the type, which are dropped."""
        dtype = kind.dtype
        match operand:
            case Register(index=index):
                self.uses.append(index)
                if self._is_wider(operand, kind, wider):
                    whole, part = f"u{operand.bits // 8}", f"u{kind.size}"
                    return lambda g: g.registers[index].view(whole).astype(part).view(dtype)

                def read(group: Group) -> Array:
                    value = group.registers[index]
                    return value if value.dtype is dtype else value.view(dtype)

                return read
            case Number() if kind.bits <= 64:
                value = literal(operand, kind)
                return lambda group: value
            case Negated(predicate) if kind is PRED:
                inner = self.reader(predicate, PRED)
                return lambda group: ~inner(group)
            case Negated(number) if kind.dtype.kind == "f":  # only `contractions` makes these
                positive = self.reader(number, kind)
                return lambda group: -positive(group)
            case Name() if kind.kind in ("b", "u", "s", "pred") and kind.bits <= 64:
                named = self._named(operand)
                return lambda group: named(group).astype(dtype, copy=False)
        self.fail(f"has an operand that is not a value of type .{kind.name}")

    def writer(self, operand: Operand, kind: Type, wider: bool = False) -> Writer:
        """`wider` admits a register with more bits than the type, to which the value extends."""
        if isinstance(operand, Name) and operand.text == "_":
            return lambda group, value: None
        if not isinstance(operand, Register):
            self.fail("needs a declared register to write to")
        index = operand.index
        self.defines.append(index)
        if self._is_wider(operand, kind, wider):
            sign = "i" if kind.kind == "s" else "u"
            part, whole = f"{sign}{kind.size}", f"{sign}{operand.bits // 8}"
            return lambda g, value: g.registers.__setitem__(index, value.view(part).astype(whole))

        def write(group: Group, value: Array) -> None:
            group.registers[index] = value

        return write

    def compute(self, function: Callable[..., Array], result: Type, *types: Type) -> Step:
        """The step `d = function(a, b, ...)`, for the operands `d, a, b, ...`."""
        return assignment(self.target(result), function, [self.source(each) for each in types])

    def location(self, space: str) -> Location:
        """The next operand, as an address in a space."""
        address = self.operand()
        if not isinstance(address, Address):
            self.fail("needs an address in square brackets")
        base, offset = address.base, address.offset
        if isinstance(base, Name) and isinstance(variable := base.meaning, Variable):
            if space not in ("generic", variable.space):
                self.fail(f"names {variable.name}, which is in .{variable.space} memory")
            own = "local" if variable in self.frame.offsets else variable.space
            return Location(own, self._named(Name(base.text, base.scope)), offset + base.offset)
        if space == "param" and not self.in_kernel:
            space = "local"
        is_short = isinstance(base, Register) and base.bits == 32 and space in WINDOWS
        read = self.reader(base, B32 if is_short else U64)
        if isinstance(base, Register):  # not a view, so that memory recognises the array next time
            return Location(space, lambda group: group.registers[base.index], offset)
        return Location(space, read, offset)

    def _named(self, name: Name) -> Reader:
        owner = name.meaning
        if isinstance(owner, Variable) and owner in self.frame.offsets:
            offset = self.frame.offsets[owner] + name.offset
            return lambda group: uniform(group.frame + offset, np.int64)
        if isinstance(owner, Variable | Function):
            if (address := self.layout.address(owner)) is not None:
                value = uniform(address + name.offset, np.int64)
                return lambda group: value
        elif name.text in SPECIAL:
            return SPECIAL[name.text]
        elif name.text.startswith(("%envreg", "%pm", "%total_", "%aggr_", "%current_")):
            self.unknown(f"the register {name.text}")
        self.fail(f"uses {name.text}, which is not a declared register or variable")

    def _is_wider(self, register: Register, kind: Type, allowed: bool) -> bool:
        is_wider = allowed and 8 <= kind.bits < register.bits <= 64
        if register.bits != kind.bits and not is_wider:
            self.fail(f"needs a {kind.bits}-bit register, and {register.name} has {register.bits}")
        return is_wider


def assignment(write: Writer, function: Callable[..., Array], sources: Sequence[Reader]) -> Step:
    match sources:
        case [a]:
            return lambda group: write(group, function(a(group)))
        case [a, b]:
            return lambda group: write(group, function(a(group), b(group)))
        case [a, b, c]:
            return lambda group: write(group, function(a(group), b(group), c(group)))
    return lambda group: write(group, function(*[read(group) for read in sources]))


def is_read(operand: Operand) -> bool:
    """Whether anything may use what an instruction writes to this operand."""
    return isinstance(operand, Register) and operand.mentions > 1
