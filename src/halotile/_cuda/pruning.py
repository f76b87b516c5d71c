"""Which of a program's declarations its device code needs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from halotile._cuda.declarations import Declaration, split

_HOST_NAMESPACES = {"chrono", "chrono_literals", "literals", "thrust", "cv", "torch", "at"}


class Needs(NamedTuple):
    declarations: set[Declaration]
    undeclared: set[str]  # words that they use, and that the program does not declare
    qualified: defaultdict[str, set[str]]  # for each namespace, the names that are used from it


def needed(
    everything: Sequence[Declaration],
    macros: Mapping[str, list[list[str]]],
    marks: Set[str],
    wanted: Set[str],
) -> Needs:
    """What carries one of the `marks` or is `wanted`, and the types and constants that it names."""
    declaring = defaultdict(list)
    for each in filter(_may_serve_kernels, everything):
        for name in each.names:
            declaring[name].append(each)
    needs = Needs(set(), set(), defaultdict(set))
    pending = [each for each in everything if _is_device_code(each, marks)]
    texts = [sorted(wanted)]
    while pending or texts:
        if texts:
            words = texts.pop()
            for scope, colons, name in zip(words, words[1:], words[2:], strict=False):
                if colons == "::":
                    needs.qualified[scope].add(name)
            for word in set(words) - needs.undeclared:
                needs.undeclared.add(word)
                pending += declaring[word]
                texts += macros.get(word, ())
        elif (each := pending.pop()) not in needs.declarations:
            needs.declarations.add(each)
            dropped = {token for part in host_members(each, marks) for token in part.tokens}
            texts.append([token.text for token in each.tokens if token not in dropped])
    for each in needs.declarations:
        if "enum" not in each.shape:  # its names include its base type
            needs.undeclared.difference_update(each.names & {*each.shape})
    return needs


def _is_device_code(declaration: Declaration, marks: Set[str]) -> bool:
    if declaration.shape[:2] == ["using", "namespace"]:
        return not declaration.words & _HOST_NAMESPACES
    is_definition = declaration.is_function and "{" in declaration.shape
    # A host function may hold a __device__ lambda.
    return not marks.isdisjoint(declaration.shape if is_definition else declaration.words)


def _may_serve_kernels(declaration: Declaration) -> bool:
    """Whether device code may use a declaration that has no mark: a type or a constant."""
    shape = set(declaration.shape)
    if declaration.is_function:
        is_constant = "const" in shape and "{" not in shape  # as in `const int n(32);`
        return is_constant or bool(shape & {"constexpr", "consteval"})
    kinds = {"const", "constexpr", "typedef", "using", "struct", "class", "union", "enum"}
    return bool(shape & (kinds | {"namespace", "concept"}))


def host_members(declaration: Declaration, marks: Set[str]) -> Iterator[Declaration]:
    """The methods of a class that only the host can call."""
    if not declaration.is_class or "enum" in declaration.shape:
        return
    for member in split(declaration.inside("{")):
        if not member.is_function:
            yield from host_members(member, marks)
        elif not (member.words & marks or "constexpr" in member.shape):
            is_pointer = [token.text for token in member.inside("(")[:1]] == ["*"]
            is_macro = member.shape[0].isupper() and member.shape[1:] in (["("], ["(", ";"])
            if not (is_pointer or is_macro or "=" in member.shape[-3:]):
                yield member
