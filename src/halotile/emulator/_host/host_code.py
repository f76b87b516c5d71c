"""From preprocessed CUDA to plain C++.

A kernel keeps its declaration, so that the compiler picks overloads and instances as nvcc would.
Its body only passes its parameters on. Other device code goes, unless host code names it.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from halotile._cuda.declarations import Declaration, Token, closing, split
from halotile.emulator._host.call_syntax import BadSyntax, comma_separated, copy_edits, launch_edits
from halotile.emulator._host.preprocessed import MARKS, Edit, Preprocessed

_QUALIFIERS = frozenset(
    {"const", "volatile", "register", "__restrict", "__restrict__", "__attribute__"}
    | {"struct", "class", "union", "enum", "typename"}
)
_TYPE_WORDS = frozenset(
    {"bool", "char", "short", "int", "long", "float", "double", "unsigned", "signed"}
)


class HostCode(NamedTuple):
    text: str
    tokens: list[Token]  # of the program's own files, that are left
    managed: frozenset[str]  # the names of its __managed__ variables


def host_code(code: Preprocessed) -> HostCode:
    gone: set[Token] = set()
    edits: dict[Declaration, Edit] = {}
    optional, managed = [], set[str]()
    for each in _declarations(code.tokens):
        is_device_function = _is_device_function(each)
        if is_device_function or _is_alias(each):
            optional.append(each)
        if "__managed__" in each.shape:
            managed |= each.names
        body = _body(each)
        if body and "__global__" in each.shape:
            names = ", ".join(map(_argument, _parameters(each)))
            edits[each] = body[0], f"{{ ::halotile::kernel_body({names});"
            gone.update(body[:-1])
        elif not body or not is_device_function or "constexpr" in each.shape:
            continue
        elif initializers := _from_initializers(each):  # it is left as a declaration
            is_outside_class = each.shape[each.shape.index("(") - 2] == "::"
            gone.update(each.tokens if is_outside_class else initializers)
            edits[each] = initializers[0], ";"
        elif len(body) > 2:  # a device variable may have an empty constructor, which the host runs
            edits[each] = body[0], "{ ::halotile::device_function_body();"
            gone.update(body[:-1])
    for each in _unmentioned(optional, [t for t in code.tokens if t not in gone]):
        gone.update(each.tokens)
        edits.pop(each, None)

    left = [token for token in code.tokens if token not in gone]
    for before, token in itertools.pairwise(left):
        if token.text == "__device__" and before.text == "]":
            raise BadSyntax(
                token,
                "__device__ lambdas in host code are not supported: use a struct with operator()",
            )
    gone.update(token for token in left if token.text in MARKS)
    changes = dict.fromkeys(gone, "") | dict(edits.values())
    changes |= {**dict(copy_edits(code, left)), **dict(launch_edits(code, left))}
    return HostCode(code.edited(changes.items()), left, frozenset(managed))


def _declarations(tokens: Sequence[Token]) -> Iterator[Declaration]:
    """Those of the file, with the members of each class in place of the class."""
    for each in split(tokens):
        if each.is_class and "enum" not in each.shape:
            yield from _declarations(each.inside("{"))
        else:
            yield each


def _is_device_function(declaration: Declaration) -> bool:
    shape = declaration.shape
    if not declaration.is_function or "__device__" not in shape or "__host__" in shape:
        return False
    return [token.text for token in declaration.inside("(")[:1]] != ["*"]  # that is a pointer


def _is_alias(declaration: Declaration) -> bool:
    """Whether it gives another name to a type that only device code has."""
    is_alias = "typedef" in declaration.shape or "using" in declaration.shape[:3]
    is_namespace = "namespace" in declaration.shape
    device_only = {"wmma", "cub", "cooperative_groups", "cg", "cuda"}
    return is_alias and not is_namespace and bool(declaration.words & device_only)


def _unmentioned(optional: Sequence[Declaration], tokens: Sequence[Token]) -> list[Declaration]:
    """Those that the other tokens do not need. Virtual functions shape their class, and stay."""
    left, theirs = list(optional), {token for each in optional for token in each.tokens}
    words, present = {token.text for token in tokens if token not in theirs}, set(tokens)

    def is_needed(each: Declaration) -> bool:
        names = each.names or {each.shape[-2]}  # as in `using cooperative_groups::this_grid;`
        return bool(names & words or {"virtual", "override", "operator"} & {*each.shape})

    while needed := {each for each in left if is_needed(each)}:
        left = [each for each in left if each not in needed]
        words |= {token.text for each in needed for token in each.tokens if token in present}
    return left


def _body(declaration: Declaration) -> Sequence[Token]:
    """A function's body, with its braces. A member's initialiser may have braces before it."""
    braces = [at for at in declaration.outline if declaration.tokens[at].text == "{"]
    if not braces or not declaration.is_function:
        return ()
    end = closing([token.text for token in declaration.tokens], braces[-1])
    if end is None:
        raise BadSyntax(declaration.tokens[braces[-1]], "this brace is never closed")
    return declaration.tokens[braces[-1] : end + 1]


def _from_initializers(function: Declaration) -> Sequence[Token]:
    """A constructor's tokens from its colon on, if it has one."""
    shape = function.shape
    return function.tokens[function.outline[shape.index(":")] :] if ":" in shape else ()


def _parameters(kernel: Declaration) -> list[Sequence[Token]]:
    found = comma_separated(kernel.inside("("))
    return [each for each in found if [token.text for token in each] not in (["void"], [])]


def _argument(parameter: Sequence[Token]) -> str:
    """How a kernel's body passes one of its parameters on."""
    whole = Declaration(parameter)
    shape = [*itertools.takewhile(lambda text: text != "=", whole.shape)]
    if "(" in shape:  # as in `float (*rows)[8]`: the name is within
        return _argument([Token("int", 0), *whole.inside("(")])
    shape = [*itertools.takewhile(lambda text: text != "[", shape)]
    *before, name = [text for text in shape if text not in _QUALIFIERS] or [""]
    if not (before and name.isidentifier()) or name in _TYPE_WORDS or before[-1] == "::":
        return "::halotile::Unnamed()"
    return (f"__builtin_addressof({name})" if "&" in before else name) + "..." * ("." in before)
