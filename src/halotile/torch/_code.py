"""What a `forward` may call, as far as the names in its code and in its helpers' tell."""

import dis
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import nn


class Mentions(NamedTuple):
    names: frozenset[str]
    outer_names: frozenset[str]  # those that are not attributes of `self`
    keeps_a_value: bool  # whether a `forward` sets an attribute


def of_module(module: nn.Module) -> list[Mentions]:
    """For its `forward`, and for each function that it holds. PyTorch's own code is left out."""
    own = [value for value in vars(module).values() if isinstance(value, types.FunctionType)]
    owner: Any = type(module)
    return [_mentions(function, owner) for function in (owner.forward, *own)]


@functools.lru_cache(maxsize=4096)
def _mentions(function: Callable[..., Any], owner: Any) -> Mentions:
    """It follows what it can name."""
    waiting, seen = [function], set()
    every: set[str] = set()
    outer: set[str] = set()
    keeps = False
    while waiting:
        if (current := waiting.pop()) in seen or not _is_users(current):
            continue
        seen.add(current)
        codes = list(_codes(current.__code__))
        every |= (names := {name for code in codes for name in code.co_names})
        steps = [step for code in codes for step in dis.get_instructions(code)]
        outer |= {
            step.argval
            for before, step in itertools.pairwise(steps)
            if step.opcode in dis.hasname and not _leaves_self(before)
        }
        keeps |= current.__name__ == "forward" and any(s.opname == "STORE_ATTR" for s in steps)
        found = [current.__globals__.get(name) for name in names]
        found += [cell.cell_contents for cell in current.__closure__ or () if _is_filled(cell)]
        homes = [*owner.__mro__, *(x for x in found if isinstance(x, types.ModuleType | type))]
        found += [vars(home).get(name) for home in homes for name in (*names, "forward")]
        unwrapped = (x.__func__ if isinstance(x, staticmethod | classmethod) else x for x in found)
        waiting += [x for x in unwrapped if isinstance(x, types.FunctionType)]
    return Mentions(frozenset(every), frozenset(outer), keeps)


def _leaves_self(step: dis.Instruction) -> bool:
    """From Python 3.13 on, one instruction may load two variables."""
    return (step.argval[-1:] if type(step.argval) is tuple else (step.argval,)) == ("self",)


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _is_users(function: Any) -> bool:
    if not isinstance(function, types.FunctionType):
        return False
    package = function.__globals__.get("__name__", "").split(".")[0]
    # A decorator of PyTorch's, such as `no_grad`, is followed to what it wraps.
    theirs = package == "torch" or package in sys.stdlib_module_names
    return not theirs or hasattr(function, "__wrapped__")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
