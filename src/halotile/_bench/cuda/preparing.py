"""All that can be done before the timing, in threads: operands, references and compilation."""

import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from halotile._bench.cuda.card import Card
from halotile._bench.cuda.suite import Case, Entrant, Race
from halotile._core.plan import Plan
from halotile._cuda import launch
from halotile._planning.explanation import explain

_THREADS = 12
_KEPT_SHARE = 1 / 16  # of the GPU's memory. Later cases make their operands again.


@dataclass
class Prepared:
    case: Case
    race: Race | None = None


def prepare(card: Card, cases: Sequence[Case]) -> list[Prepared]:
    """It times nothing, so the GPU may be busy. A failure shows when its case is run."""
    _load_libraries(card)
    preparer = _Preparer(card)
    with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(preparer.prepare, cases))


def plan_of(entrant: Entrant) -> Plan | None:
    """The plan behind one of halotile's entrants, if its call is one that `explain` takes."""
    call = entrant.calls[0]
    if entrant.ours and isinstance(call, functools.partial):
        with contextlib.suppress(TypeError, ValueError):
            return explain(call.func, *call.args, **call.keywords)._plan
    return None


class _Preparer:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._room = card.memory_bytes * _KEPT_SHARE
        self._compiling: dict[launch.Kernel, threading.Lock] = {}

    def prepare(self, case: Case) -> Prepared:
        data = self._card.data()
        try:
            race = case.setup(data)
        except Exception:
            return Prepared(case)
        for entrant in race.entrants:
            if not entrant.settings:
                with contextlib.suppress(Exception):
                    if plan := plan_of(entrant):
                        self._compile(plan)
                    entrant.calls[0]()
        self._room -= data.bytes + 2 * case.bytes  # the second term is for the reference
        return Prepared(case, race if self._room > 0 else None)

    def _compile(self, plan: Plan) -> None:
        """Each kernel once, however many threads want it."""
        for each in plan.schedule.launches:
            with self._compiling.setdefault(each.kernel, threading.Lock()):
                launch.compiled(each.kernel, plan.machine.arch)


def _load_libraries(card: Card) -> None:
    """cuDNN and cuBLAS take seconds to load. No case has these sizes, so none inherits a choice."""
    x = card.data().normal((1, 24, 5, 24), "float16")
    weight = x.reshape(-1)[: 24 * 24].reshape(24, 24)
    torch.nn.functional.linear(x, weight)
    x = x.contiguous(memory_format=torch.channels_last)
    torch.nn.functional.conv2d(x, weight[:, :, None, None])
