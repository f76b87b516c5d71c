"""A benchmark as data: its cases, who runs them, and which ratios it reports."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from halotile._core.elements import Array

NAMES = (
    "conv",
    "ranks",
    "matvec",
    "filters",
    "rank_filters",
    "medians",
    "pipelines",
    "models",
    "dask",
)  # modules in `suites`, each with a SUITE


@dataclass(frozen=True)
class Case:
    name: str
    spec: Any  # all that entrants need to make the same operands, each in its own process
    flops: int
    bytes: int  # of the operands and the result
    tags: tuple[str, ...] = ()
    tolerance: float = 1e-5  # for halotile, relative to the largest output
    peer_tolerance: float = 1e-3  # loose, so that a peer is dropped only for a wrong answer


@dataclass(frozen=True)
class Form:
    """One prepared way in which an entrant can run a case."""

    name: str
    run: Callable[[], Any]  # this alone is timed
    result: Callable[[Any], Array] = np.asarray  # from what `run` gives, in the suite's layout


@dataclass(frozen=True)
class Entrant:
    name: str
    # (spec, threads) -> forms, of which the fastest counts. With none, it sits the case out.
    prepare: Callable[[Any, int], Iterable[Form]]
    needs: tuple[str, ...] = ()  # top-level modules
    ours: bool = False
    library: str = ""  # entrants that name the same library share a process
    shown: bool = True  # whether the table has a column for it; comparisons and JSON always do


@dataclass(frozen=True)
class Comparison:
    """On each case with all the `tags`: the time of the fastest of `against`, over `entrant`'s."""

    title: str
    entrant: str
    against: Sequence[str]
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Suite:
    """The first entrant is halotile as users call it, and the first comparison the headline."""

    name: str
    cases: Sequence[Case]
    entrants: Sequence[Entrant]
    expected: Callable[[Any], Array]  # spec -> the right result
    comparisons: Sequence[Comparison]
    bound: Literal["flops", "bytes"]  # the machine limit that the table gives a share of
    random_cases: Callable[[int, int], Sequence[Case]] | None = None  # (count, seed)


def load(name: str) -> Suite:
    suite: Suite = importlib.import_module(f"halotile._bench.suites.{name}").SUITE
    return suite
