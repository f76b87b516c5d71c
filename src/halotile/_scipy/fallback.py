"""The names of a SciPy module that halotile does not implement."""

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from halotile._scipy import dispatch


def stand_in_for(
    module: str, ours: Sequence[Callable[..., Any]], takes_cupy: bool = False
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module that holds `ours`, and fetches the rest."""
    theirs, names = module.replace("halotile", "scipy"), [function.__name__ for function in ours]
    for function in ours:
        function.__module__ = module  # pickles name the public path, which cannot move

    def public() -> list[str]:
        try:
            return sorted({*names, *importlib.import_module(theirs).__all__})
        except ImportError:
            return sorted(names)

    def fetch(name: str) -> Any:
        if name == "__all__":
            return public()
        if name.startswith("_"):  # tools ask every module for these, and should not load SciPy
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if takes_cupy and dispatch.has_cupy():
            return for_either_kind(name)
        return from_scipy(name)

    @functools.cache
    def for_either_kind(name: str) -> Any:
        """Which library a call goes to is known only from its arguments."""
        try:
            found = from_scipy(name)
        except AttributeError:
            if hasattr(dispatch.cupyx_ndimage(), name):
                return getattr(dispatch.cupyx_ndimage(), name)
            raise
        return dispatch.either_library(module, name, found) if inspect.isfunction(found) else found

    def from_scipy(name: str) -> Any:
        try:
            return getattr(importlib.import_module(theirs), name)
        except ImportError as error:
            raise AttributeError(
                f"{module} does not implement {name!r}, and cannot fetch it from {theirs}: "
                "pip install scipy"
            ) from error

    return fetch, public
