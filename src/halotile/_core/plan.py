"""From a problem to a plan: the algorithms of an operation, and the choice among them."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol

from halotile._core import tuning
from halotile._core.lazy import lazy
from halotile._core.machine import Cpu

_PLANS = 512  # that each operation keeps


class Algorithm:
    """An algorithm by name, with values for its knobs: `Algorithm("shared", block=128)`."""

    __module__ = "halotile"  # pickles name the public path, which cannot move
    __slots__ = ("_knobs", "_name")

    def __init__(self, name: str, **knobs: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"an algorithm's name must be a string, not {name!r}")
        self._name = name
        self._knobs = {k: tuple(v) if isinstance(v, list) else v for k, v in sorted(knobs.items())}
        for knob, value in self._knobs.items():
            if not isinstance(value, Hashable):
                raise TypeError(f"the knob {knob} must be a number or a tuple, not {value!r}")

    @property
    def name(self) -> str:
        return self._name

    @property
    def knobs(self) -> Mapping[str, Any]:
        return MappingProxyType(self._knobs)

    def __repr__(self) -> str:
        knobs = "".join(f", {knob}={value!r}" for knob, value in self._knobs.items())
        return f"Algorithm({self._name!r}{knobs})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Algorithm) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash((self._name, *self._knobs.items()))

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 1, "name": self._name, "knobs": self._knobs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._name, self._knobs = state["name"], state["knobs"]


def as_algorithm(value: Any) -> Algorithm:
    """The argument `algorithm`."""
    if isinstance(value, str):
        return _named(value)
    if not isinstance(value, Algorithm):
        raise TypeError(f"algorithm must be a name or a halotile.Algorithm, not {value!r}")
    return value


_named = functools.lru_cache(maxsize=64)(Algorithm)


class Unsuitable(ValueError):
    """An algorithm cannot take a problem. The message completes "cannot run this problem: "."""


class Machine(Hashable, Protocol):
    @property
    def kind(self) -> str:
        """Which algorithms run here: "cpu" or "cuda"."""

    @property
    def device(self) -> str:
        """As the argument `device` spells it."""


class Problem(Hashable, Protocol):
    """Shapes, types and options, checked once and frozen. It holds no array."""

    @property
    def flops(self) -> int:
        """Twice the multiply-adds of the direct sum."""

    @property
    def bytes(self) -> int:
        """The size of the operands and the result."""


@dataclass(frozen=True)
class Schedule:
    """How one algorithm would run one problem."""

    knobs: Mapping[str, Any]  # each one resolved, above all any that affects the order of a sum
    seconds: float  # an estimate, for one thread
    scratch_bytes: int  # per thread on a CPU, in all on a GPU
    tiling: Any = None  # the algorithm's own record of its tiles
    launches: tuple[Any, ...] = ()
    narrows: bool = False  # it rounds an operand to a narrower type, so "auto" passes it over


@dataclass(frozen=True)
class Method:
    """One entry in an operation's list of algorithms."""

    name: str
    kind: str  # "cpu" or "cuda"
    # (problem, machine, **knobs). It is pure, and raises Unsuitable with the reason.
    schedule: Callable[..., Schedule]
    # Gives the function that runs a plan on a CPU, or records it for a GPU. The operation defines
    # its arguments.
    build: Callable[["Plan"], Any]
    # (problem, machine) -> the settings of the knobs that are worth timing.
    variants: Callable[[Any, Any], Iterable[Mapping[str, Any]]] = lambda problem, machine: ({},)
    automatic: bool = True  # False for a baseline, which "auto" never picks
    # The lines that `explain` shows for this algorithm alone, by their labels.
    facts: Callable[["Plan"], Mapping[str, str]] = lambda plan: {}
    volumes: bool = False  # of a layer's algorithm for a GPU: whether it takes three spatial axes


@dataclass(frozen=True, eq=False)
class Plan:
    """The algorithm and tiling for one problem on one machine."""

    problem: Any
    machine: Any
    method: Method
    schedule: Schedule
    reason: str

    @property
    def algorithm(self) -> Algorithm:
        return Algorithm(self.method.name, **self.schedule.knobs)

    @lazy
    def runner(self) -> Any:
        """The compiled plan, built when it first runs."""
        return self.method.build(self)


class Operation:
    """A list of algorithms, and the plans that have been made from it."""

    def __init__(self, name: str, methods: Sequence[Method]) -> None:
        self.name = name
        self.methods = tuple(methods)
        self.plan = functools.lru_cache(maxsize=_PLANS)(self._plan)
        self.generation = 0  # a call that was bound in an earlier one is not replayed

    def forget(self) -> None:
        """Plan and bind every later call afresh."""
        self.plan.cache_clear()
        self.generation += 1

    def methods_on(self, machine: Machine) -> dict[str, Method]:
        return {method.name: method for method in self.methods if method.kind == machine.kind}

    def _plan(self, problem: Problem, machine: Machine, algorithm: Algorithm) -> Plan:
        # Choices are made for one thread, so that the thread count cannot change a result's bits.
        alone = machine._replace(threads=1) if isinstance(machine, Cpu) else machine
        if algorithm.name == "auto":
            if algorithm.knobs:
                raise ValueError(f"algorithm 'auto' has no knobs, but was given {algorithm}")
            method, schedule, reason = self._tuned_or_cheapest(problem, alone)
        else:
            method, schedule = self._as_asked(problem, alone, algorithm)
            reason = "it was asked for by name"
        if machine != alone:
            schedule = method.schedule(problem, machine, **schedule.knobs)
        return Plan(problem, machine, method, schedule, reason)

    def _tuned_or_cheapest(
        self, problem: Problem, machine: Machine
    ) -> tuple[Method, Schedule, str]:
        if (stored := tuning.lookup(self.name, problem, machine)) is None:
            return self._cheapest(problem, machine)
        with contextlib.suppress(ValueError, TypeError):  # another release may have stored it
            algorithm = Algorithm(stored.algorithm, **stored.knobs)
            method, schedule = self._as_asked(problem, machine, algorithm)
            if method.automatic and not schedule.narrows:
                return method, schedule, "it was tuned on this machine"
        method, schedule, reason = self._cheapest(problem, machine)
        return method, schedule, f"{reason}; the stored {stored.algorithm!r} no longer applies"

    def _cheapest(self, problem: Problem, machine: Machine) -> tuple[Method, Schedule, str]:
        offers, refusals = [], []
        for method in self.methods_on(machine).values():
            try:
                if method.automatic and not (offer := method.schedule(problem, machine)).narrows:
                    offers.append((method, offer))
            except Unsuitable as refusal:
                refusals.append(f"{method.name}: {refusal}")
        if not offers:
            raise ValueError(f"no algorithm can run this {self.name} ({'; '.join(refusals)})")
        (method, best), *others = sorted(offers, key=lambda offer: offer[1].seconds)
        if not others:
            return method, best, "no other algorithm suits this problem"
        ratios = (f"{m.name} {s.seconds / max(best.seconds, 1e-12):.2f}×" for m, s in others)
        return method, best, f"it has the lowest estimated time ({', '.join(ratios)})"

    def _as_asked(
        self, problem: Problem, machine: Machine, algorithm: Algorithm
    ) -> tuple[Method, Schedule]:
        method = self.method_for(algorithm, machine)
        try:
            return method, method.schedule(problem, machine, **algorithm.knobs)
        except Unsuitable as refusal:
            raise ValueError(
                f"algorithm {method.name!r} cannot run this problem: {refusal}"
            ) from None

    def method_for(self, algorithm: Algorithm, machine: Machine) -> Method:
        """The method that `algorithm` names, once its name and its knobs' names are checked."""
        methods = self.methods_on(machine)
        if algorithm.name not in methods:
            raise ValueError(
                f"algorithm for {self.name} on device {machine.device!r} must be one of "
                f"{', '.join(map(repr, ['auto', *methods]))}, not {algorithm.name!r}"
            )
        method = methods[algorithm.name]
        known = list(inspect.signature(method.schedule).parameters)[2:]
        for knob in algorithm.knobs:
            if knob not in known:
                raise ValueError(
                    f"algorithm {method.name!r} has no knob {knob!r}; "
                    f"it has {', '.join(map(repr, known)) or 'none'}"
                )
        return method
