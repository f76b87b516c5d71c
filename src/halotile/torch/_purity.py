"""Whether Python code does nothing but combine tensors, so that a graph can stand in for it.

Tracing runs a `forward` once, on placeholders. Whatever else that code does (storing, printing,
drawing random numbers, asking for types or settings) would happen then and never again. So each of
the user's functions is looked at as it is entered, before it has done anything.
"""

import dis
import functools
import itertools
import logging
import os
import sys
import types
from pathlib import Path
from typing import Any, NamedTuple

import torch

_TRUSTED = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, __file__))
_EFFECTS = {
    "STORE_ATTR": "sets an attribute",
    "STORE_GLOBAL": "sets a global",
    "STORE_SUBSCR": "assigns to an item",
    "STORE_SLICE": "assigns to an item",
    "DELETE_ATTR": "deletes an attribute",
    "DELETE_SUBSCR": "deletes an item",
    "PUSH_EXC_INFO": "has a `with` or `try` block",
}
# Functions of PyTorch's whose work a graph would leave out.
_UNRECORDED = {
    "_call_impl": "calls a module that is not its child",
    "decorate_context": "is decorated with a gradient mode",
    "decorate_autocast": "is decorated with autocast",
}
_PURE_BUILTINS = {len, min, max, sum, abs, pow, round, divmod, sorted, any, all, iter, next}
_PURE_METHODS = ("get", "items", "keys", "values", "index", "count", "startswith", "endswith")
_CODE = (types.FunctionType, types.BuiltinFunctionType, logging.Logger)  # checked when called
_CONSTANTS = (bool, int, float, str, types.NoneType, torch.dtype)


class Impure(Exception):
    """The message completes "its forward "."""


class Inspector:
    """It checks the calls of one trace, and notes what the graph takes for granted."""

    def __init__(self) -> None:
        self.constants: dict[tuple[int, str], Any] = {}  # (its id, a name in it) → a namespace
        self.tests_for_none = 0  # functions entered that ask whether a value is None
        self._raised: Impure | None = None

    def start(self) -> None:
        """From now on, or until it first raises Impure, check this thread's calls."""
        self._raised = None
        sys.setprofile(self._profile)

    def confirm(self) -> None:
        """Raise again what a finaliser or C code swallowed, since nothing was checked after it."""
        if self._raised:
            raise self._raised

    def _profile(self, frame: types.FrameType, event: str, argument: Any) -> None:
        try:
            self._check(frame, event, argument)
        except Impure as reason:
            self._raised = reason
            raise

    def _check(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call" and _is_users(frame):
            self._check_entry(frame)
        elif event == "call" and frame.f_code.co_name in _UNRECORDED:
            raise Impure(_UNRECORDED[frame.f_code.co_name])
        elif event == "c_call" and _is_users(frame) and not _is_pure(argument):
            raise Impure(f"calls {argument.__qualname__}")

    def _check_entry(self, frame: types.FrameType) -> None:
        code, reading = frame.f_code, _read(frame.f_code)
        if reading.fault:
            raise Impure(reading.fault)
        self.tests_for_none += reading.tests_for_none
        for name in reading.globals:
            if name in frame.f_globals:
                self._check_variable(frame.f_globals, name, code)
        if not code.co_name.startswith(("<listcomp", "<genexpr", "<dictcomp")):
            for name in code.co_freevars:
                if not isinstance(frame.f_locals.get(name), (*_CODE, types.ModuleType, type)):
                    raise Impure(f"reads the variable {name}, which may change")

    def _check_variable(self, namespace: Any, name: str, code: types.CodeType) -> None:
        value = namespace[name]
        if _is_constant(value):
            self.constants[id(namespace), name] = namespace
        elif isinstance(value, types.ModuleType | type):
            home = value.__module__ if isinstance(value, type) else value.__name__
            if not (_is_standard(home) or home.split(".")[0] in ("torch", "numpy")):
                for inner in vars(value).keys() & code.co_names:  # as in `settings.SCALE`
                    if not isinstance(vars(value)[inner], types.ModuleType | type | staticmethod):
                        self._check_variable(vars(value), inner, code)
        elif not isinstance(value, _CODE):
            raise Impure(f"reads the variable {name}, which may change")


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in _CONSTANTS


def _is_standard(module: str) -> bool:
    return module.split(".")[0] in sys.stdlib_module_names or module.startswith("namedtuple_")


def _is_users(frame: types.FrameType | None) -> bool:
    """The standard library counts as its caller's code."""
    while frame and _is_standard(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    if frame is None or frame.f_code.co_name == "__getattribute__":  # a configuration's look-up
        return False
    return not frame.f_code.co_filename.startswith(_TRUSTED)


def _is_pure(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, dict | tuple | list | str):
        return function.__name__ in _PURE_METHODS
    home = (getattr(function, "__module__", None) or "").split(".")[0]
    return function in _PURE_BUILTINS or home in ("math", "torch", "_operator")


class _Reading(NamedTuple):
    fault: str | None
    globals: list[str]
    tests_for_none: bool


@functools.lru_cache(maxsize=1024)
def _read(code: types.CodeType) -> _Reading:
    instructions = list(dis.get_instructions(code))
    faults = [_EFFECTS[i.opname] for i in instructions if i.opname in _EFFECTS]
    tests_for_none = False
    for before, this in itertools.pairwise(instructions):
        if this.opcode in dis.hasname and _is_question(this.argval, before.argval == "self"):
            faults.append(f"uses {this.argval}")
        elif this.opname.endswith("_NONE") or this.opname == "IS_OP":
            tests_for_none |= before.opname != "LOAD_ATTR"  # which is nearly always `self.layer`
    names = [i.argval for i in instructions if i.opname == "LOAD_GLOBAL"]
    return _Reading(next(iter(faults), None), names, tests_for_none)


def _is_question(name: str, of_self: bool) -> bool:
    """Whether its answer would be that for a placeholder, or depend on a setting or on chance."""
    asks = name in ("type", "__class__") or name.startswith(("is_", "get_num", "set_"))
    return (asks and not of_self) or "rand" in name
