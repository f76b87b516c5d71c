"""The table of calls, by name."""

from collections.abc import Callable
from typing import TypeVar

Answer = TypeVar("Answer", bound=Callable[..., None])

CALLS: dict[str, Callable[..., None]] = {}


def call(function: Answer) -> Answer:
    """Let a function answer the call of its name. It gets the context, and the call's arguments."""
    CALLS[function.__name__] = function
    return function
