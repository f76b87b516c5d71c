"""A GPU benchmark as data: its cases, who runs them, and which ratios it reports."""

import contextlib
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from halotile._bench.cuda import suites
from halotile._bench.suite import Comparison

if TYPE_CHECKING:
    from halotile._bench.cuda.data import Data


@dataclass(frozen=True)
class Entrant:
    """One library's way to run a case."""

    name: str
    # They are timed in rotation, and the first is checked. Given a `functools.partial` of an
    # operation or a layer, the report also names halotile's algorithm.
    calls: Sequence[Callable[[], Any]]
    ours: bool = False  # a failure fails the run
    result: Callable[[Any], Any] | None = lambda value: value  # None for a yardstick, like a copy
    # Entered around all its calls. The first waits until the GPU is quiet, since it may autotune.
    settings: Callable[[], contextlib.AbstractContextManager[Any]] | None = None
    form: str = ""  # of several entrants with one name, the fastest counts


@dataclass(frozen=True)
class Race:
    """A case's entrants, on operands that are on the GPU."""

    entrants: Sequence[Entrant]
    expected: Any  # a tensor or a CuPy array


@dataclass(frozen=True)
class Case:
    name: str
    setup: Callable[["Data"], Race]  # it may run in any thread, and more than once
    flops: int
    bytes: int  # of the operands and the result
    tags: tuple[str, ...] = ()
    tolerance: float = 1e-5  # for halotile, relative to the largest output
    peer_tolerance: float = 2e-2  # loose, so that a peer is dropped only for a wrong answer
    waited: bool = False  # time it as the caller waits, with the host's cost


@dataclass(frozen=True)
class Suite:
    """Its first comparison is the headline. It takes its name from its module."""

    cases: Sequence[Case]
    comparisons: Sequence[Comparison]
    random_cases: Callable[[int, int], Sequence[Case]] | None = None  # (count, seed)
    needs: tuple[str, ...] = ()  # top-level modules, beside torch


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(suites.__path__))


def load(name: str) -> Suite:
    suite: Suite = importlib.import_module(f"{suites.__name__}.{name}").SUITE
    return suite
