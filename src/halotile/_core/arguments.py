"""Checks of scalar arguments. Each error names the argument, its value and what would be right."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def integer(value: Any, name: str, least: int, most: int | None = None) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}")
    return number


def real(value: Any, name: str) -> float:
    scalar = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(scalar, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return float(scalar)


def one_of(value: Any, name: str, choices: Sequence[T]) -> T:
    for choice in choices:
        if isinstance(value, type(choice)) and value == choice:
            return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
