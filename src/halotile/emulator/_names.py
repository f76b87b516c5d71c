"""From a C++ symbol back to the name and the parameter types in the source.

This reads the part of the Itanium ABI that kernels and their variables use. A type is returned as
text, such as "const float*". Whatever it cannot read, it gives up on without an error.
"""

import functools
import re
from typing import NamedTuple

_BUILT_IN = {
    "v": "void",
    "b": "bool",
    "c": "char",
    "a": "signed char",
    "h": "unsigned char",
    "s": "short",
    "t": "unsigned short",
    "i": "int",
    "j": "unsigned int",
    "l": "long",
    "m": "unsigned long",
    "x": "long long",
    "y": "unsigned long long",
    "f": "float",
    "d": "double",
    "e": "long double",
    "w": "wchar_t",
    "n": "__int128",
    "o": "__uint128_t",
}
_DECORATIONS = {"P": "{}*", "R": "{}&", "O": "{}&&", "K": "const {}", "V": "{}", "r": "{}"}
_LONGEST = 4096


class Demangled(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None


class _Unreadable(Exception):
    pass


class _Reader:
    def __init__(self, text: str) -> None:
        self.rest = text
        self.seen: list[str] = []  # what "S_", "S0_" and so on stand for
        self.arguments: list[str] = []  # what "T_", "T0_" and so on stand for

    def accept(self, pattern: str) -> str:
        match = re.match(pattern, self.rest)
        self.rest = self.rest[match.end() if match else 0 :]
        return match[0] if match else ""

    def noted(self, text: str) -> str:
        if len(text) > _LONGEST:
            raise _Unreadable
        self.seen.append(text)
        return text

    def word(self) -> str:
        length = int(self.accept(r"L?\d{1,4}").lstrip("L") or 0)
        word, self.rest = self.rest[:length], self.rest[length:]
        if not word:
            raise _Unreadable
        return word

    def reference(self, letter: str, table: list[str]) -> str:
        code = self.accept(f"{letter}[0-9A-Z]{{0,3}}_")
        index = int(code[1:-1], 36) + 1 if len(code) > 2 else 0
        if code and index >= len(table):
            raise _Unreadable
        return table[index] if code else ""

    def template_arguments(self) -> list[str]:
        found = []
        while not self.accept("E"):
            if self.accept("J"):
                found += self.template_arguments()
            elif self.accept("L"):
                kind, value = self.type(), self.accept(r"n?\d+E").replace("n", "-")[:-1]
                found.append(("false", "true")[value == "1"] if kind == "bool" else value)
            else:
                found.append(self.type())
        return found

    def name(self, is_outermost: bool = False) -> str:
        if self.accept("Z"):  # a variable inside a function: the function's name is of no use
            self.rest = re.sub(r"_\d$|__\d+_$", "", self.rest)
            ends = (m for m in re.finditer(r"E(\d+)", self.rest))
            own = (self.rest[m.end() :] for m in ends if int(m[1]) == len(self.rest) - m.end())
            word, self.rest = next(own, ""), ""
            return word or self.word()
        is_nested = self.accept("N[KVr]*")
        name = self.accept("St") and "std"
        name, is_new = name or self.reference("S", self.seen), False
        while not (is_nested and self.accept("E")):
            if is_new:
                self.noted(name)
            if name and self.accept("I"):
                arguments = self.template_arguments()
                self.arguments = arguments if is_outermost else self.arguments
                name += f"<{', '.join(arguments)}>"
            else:
                word = self.word()
                is_hidden = word.startswith(("_GLOBAL__N", "_INTERNAL_"))
                name = name if is_hidden else f"{name}::{word}" if name else word
            is_new = True
            if not is_nested and (name.endswith(">") or not self.rest.startswith("I")):
                break
        return name

    def type(self) -> str:
        if code := self.accept("[vbcahstijlmxyfdewno]"):
            return _BUILT_IN[code]
        if code := self.accept("[PRO]|[rVK]+"):
            return self.noted(_DECORATIONS[code[-1]].format(self.type()))
        if size := self.accept(r"A\d+_"):
            return self.noted(f"{self.type()}[{size[1:-1]}]")
        if argument := self.reference("T", self.arguments):
            return self.noted(argument)
        if not re.match(r"S[0-9A-Z]*_I", self.rest) and (known := self.reference("S", self.seen)):
            return known
        return self.noted(self.name())


@functools.lru_cache(maxsize=4096)
def demangle(symbol: str) -> Demangled:
    name = symbol
    if symbol.startswith("_Z") and len(symbol) < _LONGEST:
        reader = _Reader(symbol[2:])
        try:
            name = reader.name(is_outermost=True)
            types = []
            while reader.rest:
                types.append(reader.type())
            del types[: name.endswith(">")]  # a template's symbol spells its result too
            return Demangled(name, tuple(each for each in types if each != "void"))
        except (_Unreadable, RecursionError):
            if name == symbol and (match := re.match(r"_ZL?(\d{1,4})", symbol)):
                name = symbol[match.end() :][: int(match[1])]
    return Demangled(name, None)


def source_name(symbol: str) -> str:
    whole, _, part = symbol.partition("_$_")  # the compiler may split a small array
    return f"part {part} of " * bool(part) + demangle(whole).name


def bare_name(name: str) -> str:
    """Without its namespaces and template arguments."""
    return name.partition("<")[0].rpartition("::")[2]


def answers_to(symbol: str, wanted: str) -> bool:
    """Whether `wanted` names a symbol. It may leave out namespaces and template arguments."""
    name, wanted = source_name(symbol).replace(" ", ""), wanted.replace(" ", "").removeprefix("::")
    spellings = (name, name.partition("<")[0])
    return symbol == wanted or any(f"::{each}".endswith(f"::{wanted}") for each in spellings)
