"""A module's `forward`, replaced by its rewritten graph for as long as that graph is true."""

import inspect
import types
from typing import Any

from torch import Tensor, nn

from halotile._core import recycling
from halotile.torch import _code, _functional, _layouts, _modes, _modules, _tracing
from halotile.torch._layouts import Caller
from halotile.torch._lone import reaches_conv_forward
from halotile.torch._program import Program
from halotile.torch._state import State
from halotile.torch._tracing import Arguments, NeedsShapes, Untraceable

_MOST_GRAPHS = 16  # per module; past that, tracing new kinds of call would cost more than it gains
_SIMPLE = frozenset((Tensor, types.NoneType, bool, int, float, str))  # arguments that a graph takes
SEEN = Untraceable("was traced or transformed by PyTorch, which sees each layer by itself")
_CONVOLUTION = Untraceable("is a convolution's own")


class Part(_tracing.Replacement):
    """The `forward` of a module that holds convolutions, or calls the functional ones."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.is_called = module, False
        self.calls = _functional.Calls() if _calls_functions(module) else None
        self._graphs: dict[Arguments, tuple[State | None, Program | Untraceable]] = {}
        self._latest: Arguments | Untraceable | None = None  # for `summary`
        self._indifference: _layouts.Indifference | None = None
        self._memory = recycling.Store()

    @staticmethod
    def suits(module: nn.Module) -> bool:
        if _tracing.has_own_forward(module):
            return False
        if _calls_functions(module):
            return True
        return not _tracing.is_leaf(module) and any(map(_is_taken, module.modules()))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.is_called = True
        if _modes.is_traced() or _modes.transform():
            self._latest = SEEN
            if self.calls:
                self.calls.latest = ["its functional calls were traced or transformed"]
            return type(self.module).forward(self.module, *args, **kwargs)
        if self.calls:
            self.calls.latest = []
        return self._memory.run(self._run, args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        _modes.refuse_training(self.module)
        values = [*args, *kwargs.values()]
        kinds, tensors = tuple(map(type, values)), [v for v in values if type(v) is Tensor]
        caller = _layouts.caller_of(tensors)
        if any(_layouts.GLOBAL_HOOKS):
            self._latest = Untraceable("is watched by a global hook")
        elif not (tensors and _SIMPLE.issuperset(kinds)):
            self._latest = Untraceable("is given something other than tensors, numbers and flags")
        else:
            simple = tuple([None if type(value) is Tensor else value for value in values])
            program = self._program(call := Arguments(kinds, simple, tuple(kwargs)))
            if type(program) is NeedsShapes:
                program = self._program(call := call._replace(shapes=_shapes(tensors)))
            self._latest = call
            if isinstance(program, Program):
                return program(caller, tensors)
        if caller is not Caller.FIRST or not (tensors and self._is_indifferent()):
            return self._as_written(args, kwargs)
        try:
            _layouts.scope.free = True
            result = self._as_written(args, kwargs)
        finally:
            _layouts.scope.free = False
        _layouts.restore(result)
        return result

    def _as_written(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.calls:
            return self.calls.during(self.__wrapped__, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def latest_program(self) -> Program | Untraceable:
        """For its latest call or, before any, for one with a tensor for each required argument."""
        if isinstance(self._latest, Untraceable):
            return self._latest
        parameters = inspect.signature(self.__wrapped__).parameters.values()
        positional = (p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
        count = max(1, sum(p.default is p.empty for p in positional))
        return self._program(self._latest or Arguments((Tensor,) * count, (None,) * count, ()))

    def _program(self, call: Arguments) -> Program | Untraceable:
        if _tracing.is_leaf(self.module):
            return _CONVOLUTION
        if known := self._graphs.get(call):
            state, program = known
            if state is None or state.holds():
                return program
        elif len(self._graphs) >= _MOST_GRAPHS:
            return Untraceable(f"is called with more than {_MOST_GRAPHS} sizes or settings")
        try:
            trace = _tracing.trace(self.module, call)
            state, program = State(self.module, trace.constants), Program(trace, self.calls)
        except Untraceable as reason:
            state, program = None, type(reason)(str(reason))  # no traceback, which holds tensors
        self._graphs[call] = state, program
        return program

    def _is_indifferent(self) -> bool:
        if self._indifference is None or self._indifference.is_stale():
            self._indifference = _layouts.Indifference(self.module)
        return self._indifference.holds()


def _calls_functions(module: nn.Module) -> bool:
    if isinstance(module, _modules.CONVOLUTIONS) and module.transposed:
        return not _modules.has_standard_forward(module)
    return any(found.outer_names & _functional.NAMES for found in _code.of_module(module))


def _is_taken(module: nn.Module) -> bool:
    """Whether it is a convolution whose calls reach a `Lone`."""
    if not isinstance(module, _modules.CONVOLUTIONS):
        return False
    return _modules.has_standard_forward(module) or reaches_conv_forward(module)


def _shapes(tensors: list[Tensor]) -> tuple[Any, ...]:
    return tuple([tensor.shape for tensor in tensors])
