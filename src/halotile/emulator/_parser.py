"""From PTX text to its functions and variables. What an instruction means is decided later."""

import functools
import math
import re

from halotile.emulator._lexer import END, Tokens
from halotile.emulator._limits import MAX_NESTING, MAX_VARIABLE
from halotile.emulator._syntax import (
    Address,
    Function,
    Instruction,
    Name,
    Negated,
    Number,
    Operand,
    Position,
    Register,
    Scope,
    Several,
    Unit,
    Variable,
)
from halotile.emulator._types import TYPES

_SPACES = (".global", ".const", ".shared", ".local", ".param")
_LINKAGE = (".visible", ".extern", ".weak", ".common")
_OPAQUE = (".texref", ".samplerref", ".surfref")
_VECTORS = {".v2": 2, ".v4": 4, ".v8": 8}
_CLOSERS = {"{": "}", "(": ")"}


@functools.lru_cache(maxsize=16)
def parse(text: str) -> Unit:
    return _Parser(text).unit()


def _unescaped(text: str) -> str:
    """Compilers write the bytes of a path that are not ASCII in octal."""
    data = text.encode(errors="replace")
    data = re.sub(rb"\\([23][0-7]{2})", lambda m: bytes([int(m[1], 8)]), data)
    return data.decode(errors="replace")


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self.result = Unit()
        self.scope = self.result.scope
        self.function = Function("", False, [], [])
        self.position: Position | None = None
        self.positions: dict[tuple[int, ...], Position] = {}
        self.depth = 0
        self.follows_nounroll = False

    def unit(self) -> Unit:
        tokens, unit = self.tokens, self.result
        tokens.expect(".version")
        tokens.number()
        while tokens.next is not END:
            if tokens.next in _LINKAGE or tokens.next == ";":
                tokens.take()
            elif tokens.next in (".entry", ".func"):
                self.define_function()
            elif tokens.next in _SPACES[:3]:
                unit.variables |= {each.name: each for each in self.declare_variables()}
            elif tokens.accept(".target"):
                unit.target = tokens.name()
                while tokens.accept(","):
                    tokens.name()
            elif tokens.accept(".address_size"):
                if tokens.integer() != 64:
                    raise NotImplementedError("the emulator runs only PTX with 64-bit addresses")
            elif not self.annotation():
                tokens.expected("a function, a variable or a directive")
        if not unit.target:
            tokens.fail("there is no .target directive")
        return unit

    def annotation(self) -> bool:
        """Read one directive that has no effect on what the code does, if one is next."""
        tokens = self.tokens
        if tokens.accept(".loc"):
            self.locate()
        elif tokens.accept(".file"):
            number, name = tokens.integer(), tokens.take()
            self.result.files[number] = _unescaped(name.strip('"'))
            while tokens.accept(","):
                tokens.integer()
        elif tokens.accept(".section"):
            tokens.skip_past("}")
        elif tokens.accept(".pragma"):
            self.follows_nounroll |= tokens.next == '"nounroll"'
            tokens.skip_past(";")
        elif tokens.next in (".callprototype", ".calltargets"):
            tokens.skip_past(";")
        else:
            return False
        return True

    def locate(self) -> None:
        tokens = self.tokens
        place, caller = (tokens.integer(), tokens.integer(), tokens.integer()), None
        while tokens.accept(","):
            if tokens.name() == "inlined_at":
                outer = tokens.integer(), tokens.integer(), tokens.integer()
                caller = self.positions.get(outer) or Position(outer[0], outer[1], None)
            else:
                tokens.name()
                self.offset()
        if place[1]:
            self.position = self.positions[place] = Position(place[0], place[1], caller)
        elif self.position:
            self.position = self.position._replace(is_merged=True)

    def define_function(self) -> None:
        tokens, outer = self.tokens, self.scope
        is_kernel = tokens.take() == ".entry"
        self.scope = Scope(outer)
        results = self.parameters()
        name = tokens.name()
        function = self.function = Function(name, is_kernel, self.parameters(), results)
        while tokens.next.startswith("."):
            if not self.annotation():
                values = function.directives[tokens.take()[1:]] = []
                while tokens.next[0].isdigit():
                    values.append(tokens.integer())
                    tokens.accept(",")
        known = self.result.functions.get(name)
        if known is None or known.body is None:
            outer.names[name] = self.result.functions[name] = function
        elif tokens.next != ";":
            tokens.fail(f"{name} is defined twice")
        if not tokens.accept(";"):
            self.position, function.body = None, []
            self.block(function.body)
        self.scope = outer

    def parameters(self) -> list[Variable]:
        tokens = self.tokens
        found: list[Variable] = []
        if tokens.accept("("):
            while not tokens.accept(")"):
                if found:
                    tokens.expect(",")
                if tokens.next == ".reg":
                    raise NotImplementedError("the emulator does not know .reg parameters")
                tokens.expect(".param")
                found.append(self.variable("param", *self.qualifiers()))
        return found

    def block(self, body: list[Instruction]) -> None:
        tokens, outer = self.tokens, self.scope
        tokens.expect("{")
        self.descend()
        self.scope = Scope(outer)
        while not tokens.accept("}"):
            token = tokens.next
            if token == "{":
                self.block(body)
            elif token == ";":
                tokens.take()
            elif tokens.after_next == ":":
                self.label(len(body))
            elif token[0] != ".":
                body.append(self.instruction())
            elif tokens.accept(".reg"):
                self.declare_registers()
            elif token in _SPACES:
                self.function.variables += self.declare_variables()
            elif not self.annotation():
                tokens.expected("an instruction or a declaration")
        self.scope = outer
        self.depth -= 1

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.tokens.fail(f"brackets are nested more than {MAX_NESTING} deep")

    def label(self, index: int) -> None:
        tokens = self.tokens
        name = tokens.name()
        if name in self.scope.names:
            tokens.fail(f"{name} is defined twice")
        tokens.take()
        self.scope.names[name] = index
        if tokens.accept(".branchtargets"):
            targets = self.scope.names[name] = [Name(tokens.name(), self.scope)]
            while tokens.accept(","):
                targets.append(Name(tokens.name(), self.scope))

    def declare_registers(self) -> None:
        tokens = self.tokens
        kind, count, _ = self.qualifiers()
        if count > 1:
            raise NotImplementedError("the emulator does not know vector registers")
        while True:
            name = tokens.name()
            if tokens.accept("<"):
                self.scope.series[name] = tokens.integer(), TYPES[kind].bits
                tokens.expect(">")
            else:
                self.new_register(self.scope, name, TYPES[kind].bits)
            if not tokens.accept(","):
                return tokens.expect(";")

    def new_register(self, scope: Scope, name: str, bits: int) -> Register:
        index = len(self.function.registers) + 1  # 0 is the carry flag's
        register = scope.names[name] = Register(name, index, bits)
        self.function.registers.append(register)
        return register

    def declare_variables(self) -> list[Variable]:
        space = self.tokens.take()[1:]
        qualifiers = self.qualifiers()
        found = [self.variable(space, *qualifiers)]
        while self.tokens.accept(","):
            found.append(self.variable(space, *qualifiers))
        self.tokens.expect(";")
        return found

    def qualifiers(self) -> tuple[str, int, int]:
        """A declaration's type, vector length and alignment."""
        tokens = self.tokens
        kind, count, align, is_pointer = "", 1, 1, False
        while tokens.next.startswith("."):
            word = tokens.take()
            if word == ".align":
                value = tokens.integer(1, 1 << 16)
                align = align if is_pointer else value  # after .ptr it describes the target
            elif word == ".attribute":
                tokens.skip_past(")")
            elif word in _OPAQUE:
                kind = "b64"
            elif word[1:] in TYPES and not kind:
                kind = word[1:]
            elif word in _VECTORS:
                count = _VECTORS[word]
            elif word == ".ptr" or (is_pointer and word in _SPACES):
                is_pointer = True
            else:
                tokens.fail(f"{word} has no place in a declaration")
        if not kind:
            tokens.expected("a type")
        return kind, count, align

    def variable(self, space: str, kind: str, count: int, align: int) -> Variable:
        tokens, element = self.tokens, TYPES[kind]
        name, shape = tokens.name(), []
        while tokens.accept("["):
            shape.append(0 if tokens.next == "]" else tokens.integer())
            tokens.expect("]")
        size = math.prod(shape) * count * element.size
        if size > MAX_VARIABLE or not element.size:
            tokens.fail(f"{name} must have between 1 and {MAX_VARIABLE:,} bytes")
        align = max(align, count * element.size)
        variable = self.scope.names[name] = Variable(name, space, element, size, align, bool(shape))
        if tokens.accept("="):
            end = self.initialiser(variable, 0, shape + [count] * (count > 1))
            variable.size = size or end
            if any(at + element.size > variable.size for at, _ in variable.initial):
                tokens.fail(f"{name} has more initial values than elements")
        return variable

    def initialiser(self, variable: Variable, at: int, shape: list[int]) -> int:
        """Read the values that start at byte `at`, and return where they end."""
        tokens, size = self.tokens, variable.type.size
        if not shape:
            value = self.operand()
            if isinstance(value, Name) and value.text == "generic" and tokens.accept("("):
                name = tokens.name()
                tokens.expect(")")
                value = Name(name, self.scope, self.offset())
            elif isinstance(value, Number) and tokens.accept("("):
                # A packed struct spells an address byte by byte, as 0xFF(x), 0xFF00(x) and so on.
                self.descend()
                self.initialiser(variable, at, [])
                self.depth -= 1
                tokens.expect(")")
                value = Several((value, variable.initial.pop()[1]), "mask")
            variable.initial.append((at, value))
            return at + size
        tokens.expect("{")
        self.descend()
        while not tokens.accept("}"):
            self.initialiser(variable, at, shape[1:])
            at += math.prod(shape[1:]) * size
            if tokens.next != "}":
                tokens.expect(",")
        self.depth -= 1
        return at

    def instruction(self) -> Instruction:
        tokens = self.tokens
        line = tokens.line
        guard = self.operand() if tokens.accept("@") else None
        opcode = tokens.name()
        while tokens.next.startswith("."):
            opcode += tokens.take()
        is_kept_rolled, self.follows_nounroll = self.follows_nounroll, False
        return Instruction(opcode, self.operands(";"), guard, self.position, line, is_kept_rolled)

    def operands(self, closer: str) -> list[Operand]:
        tokens = self.tokens
        found: list[Operand] = []
        self.descend()
        while not tokens.accept(closer):
            if found and not tokens.accept(","):
                tokens.expected(f"',' or {closer!r}")
            operand = self.operand()
            found.append(Several((operand, self.operand()), "|") if tokens.accept("|") else operand)
        self.depth -= 1
        return found

    def operand(self) -> Operand:
        tokens = self.tokens
        if tokens.at_name():
            return self.named(tokens.take())
        if tokens.next in _CLOSERS:
            bracket = tokens.take()
            return Several(tuple(self.operands(_CLOSERS[bracket])), bracket)
        if tokens.accept("!"):
            return Negated(self.named(tokens.name()))
        if tokens.accept("["):
            base = self.named(tokens.take()) if tokens.at_name() else tokens.number()
            address = Address(base, self.offset())
            if tokens.accept(","):  # a texture or tensor, with its coordinates
                return Several((address, *self.operands("]")), "[")
            tokens.expect("]")
            return address
        return tokens.number()

    def offset(self) -> int:
        tokens = self.tokens
        return tokens.integer(-(2**62), 2**62) if tokens.accept("+") or tokens.next == "-" else 0

    def named(self, text: str) -> Register | Name:
        scope: Scope | None = self.scope
        found: object = None
        while scope and (found := scope.names.get(text)) is None:
            for prefix, (count, bits) in scope.series.items():
                number = text.removeprefix(prefix)
                if number != text and number.isdigit() and len(number) < 20 and int(number) < count:
                    found = self.new_register(scope, text, bits)
            scope = None if found else scope.outer
        if isinstance(found, Register):
            found.mentions += 1
            return found
        name = Name(text, self.scope, self.offset())
        self.function.names.append(name)
        return name
