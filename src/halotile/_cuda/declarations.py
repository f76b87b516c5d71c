"""Cutting C++ text into its declarations: enough to tell device code from host code.

Nothing is preprocessed here, so both sides of an `#if` are seen, and macros are not expanded.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from halotile._core.lazy import lazy

_TOKEN = re.compile(
    r"""
      (?P<comment> //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) )
    | (?P<directive> \#(?: \\[ \t]*\n | /\*.*?\*/ | //[^\n]* | "[^"\n]*" | [^\n] )* )
    | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])+'
    | \.?\d(?:[eEpP][+-]|'?[\w.])* | \w+ | :: | -> | [<>=!]= | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")
_CLASS_KEYS = frozenset({"struct", "class", "union", "enum"})
# Their parentheses hold no parameters.
_ATTRIBUTE = re.compile(r"__\w+__|__declspec|alignas|decltype|noexcept|sizeof|requires")


class Token(NamedTuple):
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True, eq=False)
class Declaration:
    tokens: Sequence[Token]
    scope: tuple[str, ...] = ()  # the namespaces around it

    @lazy
    def words(self) -> frozenset[str]:
        return frozenset(token.text for token in self.tokens)

    @lazy
    def outline(self) -> list[int]:
        """Which tokens lie outside all brackets. An opening bracket stands for its contents."""
        texts = [token.text for token in self.tokens]
        kept: list[int] = []
        at = 0
        while at < len(texts):
            previous = texts[kept[-1]] if kept else ""
            if texts[at] == "<" and previous.isidentifier() and previous != "operator":
                after = closing(texts, at) or at
            else:
                after = (closing(texts, at) or len(texts)) if texts[at] in _OPENERS else at
            if not (texts[at] == "(" and _ATTRIBUTE.fullmatch(texts[at - 1])):
                kept.append(at)
            at = after + 1
        return kept

    @lazy
    def shape(self) -> list[str]:
        """The texts of the outline."""
        return [self.tokens[at].text for at in self.outline]

    @lazy
    def is_function(self) -> bool:
        """Whether it has the form of one. So do `dim3 grid(4);` and the use of a macro."""
        if self.shape[0] in ("typedef", "using", "static_assert"):
            return False
        first = next((text for text in self.shape if text in ("(", "=", "{", "operator")), "")
        return first in ("(", "operator")

    @property
    def is_class(self) -> bool:
        return not self.is_function and "{" in self.shape and bool(_CLASS_KEYS & {*self.shape})

    @lazy
    def names(self) -> frozenset[str]:
        """The names that it may introduce."""
        shape = [*self.shape, ";"]
        if "enum" in shape or (shape[0] == "typedef" and "(" in shape):
            return frozenset(word for word in self.words if word.isidentifier())
        if shape[0] == "template" and "=" in shape and shape[shape.index("=") - 1] == "<":
            del shape[shape.index("=") - 1]  # a variable's specialisation: `bool same<A, A> = true`
        found, in_value = set(), False
        for before, word, after in zip(["", *shape], shape, shape[1:], strict=False):
            in_value = word == "=" or (in_value and word != ",")
            if not in_value and (after in ("(", "[", "{", "=", ",", ";") or before in _CLASS_KEYS):
                found.add(word)
            if after == "(" and self.is_function:
                break
        return frozenset(word for word in found if word.isidentifier())

    def inside(self, bracket: str, after: str = "") -> Sequence[Token]:
        """What the first outer `bracket` holds; or the first that follows the word `after`."""
        texts = [token.text for token in self.tokens]
        for at in self.outline:
            if texts[at] == bracket and after in ("", texts[at - 1]):
                return self.tokens[at + 1 : closing(texts, at)]
        return ()


def tokenize(text: str) -> tuple[list[Token], list[Token], list[Token]]:
    """The tokens of the code, the directives as one token each, and code that was passed over."""
    passed_over: list[Token] = []
    code: list[Token] = []
    directives: list[Token] = []
    depth = 0
    conditions: list[tuple[int, bool]] = []  # the depth at each open #if, and whether it is skipped
    for match in _TOKEN.finditer(text):
        token = Token(match[0], match.start())
        if match["directive"]:
            directives.append(token)
            word, *rest = re.findall(r"\w+", token.text) or [""]
            if word.startswith("if"):
                conditions.append((depth, word == "if" and rest == ["0"]))
            elif conditions and word.startswith("el"):
                # Where each branch opens the same bracket, only the first may count.
                conditions[-1] = (conditions[-1][0], depth != conditions[-1][0])
            elif conditions and word == "endif":
                conditions.pop()
        elif any(skipped for _, skipped in conditions):
            passed_over += [token] * (not match["comment"])
        elif not match["comment"]:
            depth += (token.text in _OPENERS) - (token.text in _CLOSERS)
            code.append(token)
    return code, directives, passed_over


def closing(texts: Sequence[str], at: int) -> int | None:
    """Where the bracket at `at` closes. A `<` that never does was a comparison."""
    angles = texts[at] == "<"
    depth = open_angles = 0
    for index in range(at, len(texts)):
        text = texts[index]
        depth += (text in _OPENERS) - (text in _CLOSERS)
        if angles and depth == 0:
            open_angles += (text == "<") - (text == ">")
        if angles and (depth < 0 or text == ";"):
            return None
        if depth == 0 and open_angles == 0:
            return index
    return None


def split(tokens: Sequence[Token]) -> Iterator[Declaration]:
    """The declarations of a file or of a class's body. Namespaces are entered."""
    texts = [token.text for token in tokens]
    scopes: list[list[str]] = []
    start = at = 0
    while at < len(texts):
        text, head, is_end = texts[at], texts[start : min(at, start + 12)], False
        is_linkage = len(head) == 2 and head[0] == "extern" and head[1].startswith('"')
        if text == "{" and (is_linkage or "namespace" in head[:2]):
            scopes.append([word for word in head if word not in _NOT_A_SCOPE and word[0] != '"'])
            start = at + 1
        elif text == "}":
            del scopes[-1:]
            start = at + 1
        elif text == ":" and head in (["public"], ["private"], ["protected"]):
            start = at + 1
        elif text in _OPENERS:
            opened, at = at, closing(texts, at) or len(texts) - 1
            following = texts[at + 1] if at + 1 < len(texts) else ""
            if text == "{" and following not in (",", "{", ";"):  # not a member's initialiser
                is_end = opened == start or Declaration(tokens[start:opened]).is_function
            elif text == "(" and len(head) == 1 and head[0].isupper():  # a macro with no semicolon
                is_end = following.isidentifier() and "__global__" not in texts[at + 1 : at + 2]
        if is_end or text == ";" or (at == len(texts) - 1 and start <= at):
            yield Declaration(tokens[start : at + 1], tuple(word for s in scopes for word in s))
            start = at + 1
        at += 1


def split_list(tokens: Sequence[Token]) -> list[list[str]]:
    """The items between the outer commas of a list of parameters or arguments."""
    whole = Declaration(tokens)
    commas = [at for at in whole.outline if tokens[at].text == ","]
    bounds = zip([-1, *commas], [*commas, len(tokens)], strict=True)
    return [[token.text for token in tokens[a + 1 : b]] for a, b in bounds if b > a + 1]


_NOT_A_SCOPE = frozenset({"namespace", "inline", "extern", "::"})
