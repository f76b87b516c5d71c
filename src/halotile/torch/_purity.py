"""Whether Python code does nothing but combine tensors, so that a graph can stand in for it.

Tracing runs a `forward` once, on placeholders. Whatever else that code does (storing, printing,
drawing random numbers, asking for types or settings) would happen then and never again. So each of
the user's functions is looked at as it is entered, before it has done anything.
"""

import dis
import functools
import sys
import types
from pathlib import Path
from typing import Any

import torch

_TRUSTED = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
_EFFECTS = {
    "STORE_ATTR": "sets an attribute",
    "STORE_GLOBAL": "sets a global",
    "STORE_SUBSCR": "assigns to an item",
    "DELETE_ATTR": "deletes an attribute",
    "DELETE_SUBSCR": "deletes an item",
    "PUSH_EXC_INFO": "has a `with` or `try` block",
}
# Their answers would be those for a placeholder, or depend on a tensor's layout, or on chance.
_QUESTIONS = ("type", "__class__", "stride", "as_strided", "as_strided_", "data_ptr", "numpy")
_PURE_BUILTINS = frozenset((len, min, max, sum, abs, round, divmod, sorted, any, all, iter, next))
_PURE_METHODS = ("get", "items", "keys", "values", "index", "count", "startswith", "endswith")
_CODE = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)


class Impure(Exception):
    """The message completes "its forward "."""


def watch() -> None:
    """From now on, or until it first raises Impure, check this thread's calls."""
    sys.setprofile(_check)


def _check(frame: types.FrameType, event: str, argument: Any) -> None:
    if event == "call" and _is_users(frame):
        _check_entry(frame)
    elif event == "c_call" and _is_users(frame) and not _is_pure(argument):
        raise Impure(f"calls {argument.__qualname__}")


def _is_users(frame: types.FrameType | None) -> bool:
    """The standard library counts as its caller's code."""
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    return frame is not None and not frame.f_code.co_filename.startswith(_TRUSTED)


def _is_pure(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, dict | tuple | list | str):
        return function.__name__ in _PURE_METHODS
    home = (getattr(function, "__module__", None) or "").split(".")[0]
    return function in _PURE_BUILTINS or home in ("math", "torch", "_operator")


def _check_entry(frame: types.FrameType) -> None:
    effect, names = _inspect(frame.f_code)
    if effect:
        raise Impure(effect)
    outer = {name: frame.f_globals[name] for name in names if name in frame.f_globals}
    if not frame.f_code.co_name.startswith(("<listcomp", "<genexpr", "<dictcomp")):
        outer |= {name: frame.f_locals.get(name) for name in frame.f_code.co_freevars}
    for name, value in outer.items():
        if not isinstance(value, _CODE):
            raise Impure(f"reads the variable {name}, which may change")


@functools.lru_cache(maxsize=1024)
def _inspect(code: types.CodeType) -> tuple[str | None, list[str]]:
    """What is wrong with the code, if anything, and the globals that it reads."""
    instructions = list(dis.get_instructions(code))
    effects = [_EFFECTS[i.opname] for i in instructions if i.opname in _EFFECTS]
    effects += [
        f"uses {name}"
        for name in code.co_names
        if name in _QUESTIONS or name.startswith(("is_", "get_num", "set_")) or "rand" in name
    ]
    return next(iter(effects), None), [i.argval for i in instructions if i.opname == "LOAD_GLOBAL"]
