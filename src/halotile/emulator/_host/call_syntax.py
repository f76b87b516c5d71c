"""Calls in host code that are rewritten: launches with `<<< >>>`, and `cudaMemcpy`."""

from collections.abc import Iterator, Sequence

from halotile._cuda.declarations import Declaration, Token, closing
from halotile.emulator._host.preprocessed import Edit, Preprocessed

_STATEMENT_WORDS = frozenset({"if", "else", "for", "while", "do", "switch", "return", "constexpr"})
_OPENERS = {")": "(", "]": "[", ">": "<"}
_BEFORE_A_CALL = frozenset({"(", ")", "{", "}", ";", ":", "=", "else", "return"})


class BadSyntax(Exception):
    def __init__(self, token: Token, problem: str) -> None:
        self.token, self.problem = token, problem


def launch_edits(code: Preprocessed, tokens: Sequence[Token]) -> Iterator[Edit]:
    """`kernel<<<grid, block>>>(x)` becomes `(Launch(grid, block), kernel(x))`, on the same lines.

    The angle brackets may have spaces between them, as Visual Studio formats them.
    """
    texts = [token.text for token in tokens]
    for at in range(1, len(texts)):
        if texts[at : at + 3] != ["<"] * 3 or texts[at - 1] in ("operator", "<"):
            continue
        first, close = _callee_start(texts, at), _configuration_end(texts, at + 3)
        end = closing(texts, close + 3) if close else None
        if first == at or close is None or end is None:
            raise BadSyntax(tokens[at], "a launch has the form kernel<<<grid, block>>>(arguments)")
        callee = code.on_one_line(tokens[first], tokens[at - 1])
        yield tokens[first], "(::halotile::Launch("
        yield tokens[close], f"), {callee}"
        yield Token("", tokens[end].end), ")"
        yield from ((each, "") for each in tokens[first + 1 : at + 3])
        yield from ((each, "") for each in tokens[close + 1 : close + 3])


def copy_edits(code: Preprocessed, tokens: Sequence[Token]) -> Iterator[Edit]:
    """Tell `cudaMemcpy` the size of an array on the stack, which only the compiler knows."""
    texts = [token.text for token in tokens]
    for at in range(1, len(texts) - 1):
        if texts[at : at + 2] != ["cudaMemcpy", "("] or texts[at - 1] not in _BEFORE_A_CALL:
            continue
        end = closing(texts, at + 1) or at
        arguments = comma_separated(tokens[at + 2 : end])
        if len(arguments) == 4 and all(arguments) and "{" not in texts[at:end]:
            pointers = (code.on_one_line(each[0], each[-1]) for each in arguments[:2])
            yield tokens[at], "::halotile::sized_memcpy"
            yield tokens[end], "".join(f", __builtin_object_size({p}, 0)" for p in pointers) + ")"


def comma_separated(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    commas = [at for at in Declaration(tokens).outline if tokens[at].text == ","]
    bounds = zip([-1, *commas], [*commas, len(tokens)], strict=True)
    return [tokens[before + 1 : after] for before, after in bounds] if tokens else []


def _configuration_end(texts: Sequence[str], at: int) -> int | None:
    while at < len(texts) and texts[at] not in (";", ")", "}"):
        if texts[at : at + 4] == [">", ">", ">", "("]:
            return at
        at = (closing(texts, at) or at) + 1 if texts[at] in ("(", "[", "{") else at + 1
    return None


def _callee_start(texts: Sequence[str], at: int) -> int:
    """Where the expression starts that ends before `at`, such as `ns::tile<16>` or `table[i].f`."""
    while at:
        before = texts[at - 1]
        if before in _OPENERS:
            opened = _opening(texts, at - 1)
            if not opened or (
                before == ")" and texts[opened - 1] in ("if", "for", "while", "constexpr")
            ):
                break
            at = opened
            if before == ")" and not _is_name(texts[at - 1]) and texts[at - 1] not in ("]", ">"):
                break
        elif _is_name(before):
            at -= 1 + (texts[at - 2] == "template")
            if texts[at - 1] not in ("::", ".", "->"):
                break
            at -= 1
        else:
            break
    return at


def _opening(texts: Sequence[str], at: int) -> int | None:
    """Where the bracket opens that closes at `at`."""
    closer, depth, inner = texts[at], 0, 0
    for index in range(at, -1, -1):
        if closer == ">":  # within parentheses, angle brackets compare
            inner += (texts[index] == ")") - (texts[index] == "(")
        if not inner:
            depth += (texts[index] == closer) - (texts[index] == _OPENERS[closer])
        if depth == 0:
            return index
    return None


def _is_name(text: str) -> bool:
    return text.isidentifier() and text not in _STATEMENT_WORDS
