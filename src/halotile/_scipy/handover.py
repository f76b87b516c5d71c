"""Calls that halotile leaves to SciPy, or to cupyx for a CuPy array.

Bad arguments are among them, so the errors and the warnings are that library's own.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

from halotile._scipy import dispatch

F = TypeVar("F", bound=Callable[..., Any])


class Rare(Exception):
    """The message says what form of call this is."""


def scipys(home: str, name: str) -> Any:
    """A function from the module in which SciPy defines it, which `patch_scipy` leaves alone."""
    return getattr(importlib.import_module(home), name)


def or_else(home: str) -> Callable[[F], F]:
    """If the function raises `Rare`, its namesake in SciPy's module `home` gets the call."""

    def decorate(ours: F) -> F:
        name = ours.__name__

        def on_host(form: str) -> Any:
            try:
                return scipys(home, name)
            except ImportError as error:
                raise ImportError(f"{name} leaves {form} to SciPy: pip install scipy") from error

        @functools.wraps(ours)
        def either(*args: Any, **kwargs: Any) -> Any:
            try:
                return ours(*args, **kwargs)
            except Rare as rare:
                form = str(rare)
            if "ndimage" in home and dispatch.is_cupy(args[0] if args else kwargs["input"]):
                return dispatch.either_library(ours.__module__, name, ours)(*args, **kwargs)
            return on_host(form)(*args, **kwargs)

        return cast(F, either)

    return decorate
