"""A module's `forward`, replaced by its rewritten graph for as long as that graph is true."""

import copy
import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from halotile._core import recycling
from halotile.torch import _layers, _layouts, _tracing
from halotile.torch._lone import calls_pytorch_itself
from halotile.torch._program import Program
from halotile.torch._state import State
from halotile.torch._tracing import Call, NeedsShapes, Untraceable

_MOST_GRAPHS = 16  # per module; past that, tracing new kinds of call would cost more than it gains
_SIMPLE = frozenset((Tensor, types.NoneType, bool, int, float, str))  # arguments that a graph takes


class Part(_tracing.Replacement):
    """The `forward` of a module that holds convolutions."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._graphs: dict[Call, tuple[State | None, Program | Untraceable]] = {}
        self._latest: Call | Untraceable | None = None  # for `summary`
        self._indifference: _layouts.Indifference | None = None
        self._memory = recycling.Store()

    @staticmethod
    def suits(module: nn.Module) -> bool:
        if _tracing.is_leaf(module) or _tracing.has_own_forward(module):
            return False
        convolutions = (inner for inner in module.modules() if isinstance(inner, nn.Conv2d))
        return not all(map(calls_pytorch_itself, convolutions))

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The class's own method, whose signature `inspect` then finds."""
        return types.MethodType(type(self.module).forward, self.module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _layers.is_intercepted():
            return self.__wrapped__(*args, **kwargs)
        return self._memory.run(self._run, args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        _layers.refuse_training(self.module)
        values = [*args, *kwargs.values()]
        kinds, tensors = tuple(map(type, values)), [v for v in values if type(v) is Tensor]
        last = _layouts.scope.free or any(map(_layouts.is_channels_last, tensors))
        if any(_layouts.GLOBAL_HOOKS):
            self._latest = Untraceable("is watched by a global hook")
        elif not (tensors and _SIMPLE.issuperset(kinds)):
            self._latest = Untraceable("is given something other than tensors, numbers and flags")
        else:
            simple = tuple([None if type(value) is Tensor else value for value in values])
            program = self._program(call := Call(kinds, simple, tuple(kwargs)))
            if type(program) is NeedsShapes:
                program = self._program(call := call._replace(shapes=_shapes(tensors)))
            self._latest = call
            if isinstance(program, Program):
                return program(last, tensors)
        if last or not (tensors and self._is_indifferent()):
            return self.__wrapped__(*args, **kwargs)
        try:
            _layouts.scope.free = True
            result = self.__wrapped__(*args, **kwargs)
        finally:
            _layouts.scope.free = False
        _layouts.restore(result)
        return result

    def latest_program(self) -> Program | Untraceable:
        """For its latest call or, before any, for one with a tensor for each required argument."""
        if isinstance(self._latest, Untraceable):
            return self._latest
        parameters = inspect.signature(self.__wrapped__).parameters.values()
        positional = (p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
        count = max(1, sum(p.default is p.empty for p in positional))
        return self._program(self._latest or Call((Tensor,) * count, (None,) * count, ()))

    def _program(self, call: Call) -> Program | Untraceable:
        if known := self._graphs.get(call):
            state, program = known
            if state is None or state.holds():
                return program
        elif len(self._graphs) >= _MOST_GRAPHS:
            return Untraceable(f"is called with more than {_MOST_GRAPHS} sizes or settings")
        try:
            trace = _tracing.trace(self.module, call)
            state, program = State(self.module, trace.constants), Program(trace)
        except Untraceable as reason:
            state, program = None, type(reason)(str(reason))  # no traceback, which holds tensors
        self._graphs[call] = state, program
        return program

    def _is_indifferent(self) -> bool:
        if self._indifference is None or self._indifference.is_stale():
            self._indifference = _layouts.Indifference(self.module)
        return self._indifference.holds()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Part":
        return Part(copy.deepcopy(self.module, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the plain model, and so needs nothing of halotile's to open."""
        return functools.partial, (operator.call, type(self.module).forward, self.module)


def _shapes(tensors: list[Tensor]) -> tuple[Any, ...]:
    return tuple([tensor.shape for tensor in tensors])
