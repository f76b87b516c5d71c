"""PTX text as a stream of tokens."""

import operator
import re
from typing import NoReturn

from halotile.emulator._syntax import Number

_TOKEN = re.compile(
    r"""
      [A-Za-z_$%][\w$]*(?:(?:\.|::)[\w$]+)* | \n | [,;]
    | \d+\.\d*(?:[eE][+-]?\d+)? | \d+[eE][+-]\d+ | \d\w* | \.[\w$]+(?:::\w+)*
    | //[^\n]* | /\*.*?(?:\*/|\Z) | "[^"\n]*" | << | >> | \S
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_INTEGER = re.compile(r"(0x[0-9a-f]{1,16}|0b[01]{1,64}|0[0-7]{0,22}|[1-9]\d{0,19})u?")
_FLOAT_BITS = re.compile(r"0f[0-9a-f]{8}|0d[0-9a-f]{16}")
_DECIMAL = re.compile(r"\d+(\.\d*)?(e[+-]?\d+)?")
# The operators of constant expressions, each with its precedence.
_OPERATORS = {
    "*": (5, operator.mul),
    "+": (4, operator.add),
    "-": (4, operator.sub),
    "<<": (3, lambda a, b: a << (b & 63)),
    ">>": (3, lambda a, b: a >> (b & 63)),
    "&": (2, operator.and_),
    "^": (1, operator.xor),
    "|": (0, operator.or_),
}
END = "the end of the text"


class Tokens:
    def __init__(self, text: str) -> None:
        self._texts: list[str] = []
        self._lines: list[int] = []
        line = 1
        for token in _TOKEN.findall(text):
            if token == "\n":
                line += 1
            elif token[0] == "/" and len(token) > 1:
                line += token.count("\n")
            else:
                self._texts.append(token)
                self._lines.append(line)
        self._texts += [END, END]
        self._lines += [line, line]
        self._at = 0
        self.next = self._texts[0]

    @property
    def line(self) -> int:
        return self._lines[self._at]

    @property
    def after_next(self) -> str:
        return self._texts[self._at + 1]

    def take(self) -> str:
        token = self.next
        if token is END:
            self.fail("the text ends too soon")
        self._at += 1
        self.next = self._texts[self._at]
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(repr(token))

    def name(self) -> str:
        if not self.at_name():
            self.expected("a name")
        return self.take()

    def at_name(self) -> bool:
        first = self.next[0]
        return self.next is not END and (first in "%_$" or (first.isascii() and first.isalpha()))

    def number(self, least_precedence: int = 0) -> Number:
        """A literal, or an expression of integers."""
        left = self._literal()
        while self.next in _OPERATORS and _OPERATORS[self.next][0] >= least_precedence:
            precedence, apply = _OPERATORS[self.take()]
            right = self.number(precedence + 1)
            if any(each.float_bits or isinstance(each.value, float) for each in (left, right)):
                self.fail("only integers can be combined in a constant")
            left = Number((apply(left.value, right.value) + 2**63) % 2**64 - 2**63)
        return left

    def _literal(self) -> Number:
        sign = -1 if self.accept("-") else 1
        text = self.next.lower()
        if match := _INTEGER.fullmatch(text):
            digits = match[1]
            number = Number(sign * int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0))
        elif _FLOAT_BITS.fullmatch(text):
            bits = 4 * len(text[2:])
            number = Number(int(text[2:], 16) ^ ((sign < 0) << (bits - 1)), bits)
        elif _DECIMAL.fullmatch(text) and not text.isdigit():
            number = Number(sign * float(text))
        else:
            self.expected("a number")
        self.take()
        return number

    def integer(self, least: int = 0, most: int = 2**64 - 1) -> int:
        number = self.number()
        if number.float_bits or not isinstance(number.value, int):
            self.fail("expected an integer, but found a float")
        if not least <= number.value <= most:
            self.fail(f"{number.value:,} is not between {least:,} and {most:,}")
        return number.value

    def skip_past(self, token: str) -> None:
        while self.take() != token:
            pass

    def expected(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, but found {END if self.next is END else repr(self.next[:40])}")

    def fail(self, problem: str) -> NoReturn:
        raise invalid(self.line, problem)


def invalid(line: int, problem: str) -> ValueError:
    return ValueError(f"invalid PTX at line {line}: {problem}")
