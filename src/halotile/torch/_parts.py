"""A module's `forward`, replaced by its rewritten graph for as long as that graph is true."""

import copy
import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor, nn

from halotile._core.lazy import lazy
from halotile.torch import _layers, _layouts, _tracing
from halotile.torch._program import Program
from halotile.torch._state import State
from halotile.torch._tracing import TENSOR, Untraceable

_MOST_GRAPHS = 16  # per module: one for each way in which it is called


class Part(_tracing.Replacement):
    """The `forward` of a module that holds convolutions."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._graphs: dict[Hashable, tuple[State, Program | str]] = {}

    @staticmethod
    def suits(module: nn.Module) -> bool:
        if _tracing.is_leaf(module) or _tracing.has_own_forward(module):
            return False
        return any(isinstance(inner, nn.Conv2d) for inner in module.modules())

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The class's own method, whose signature `inspect` then finds."""
        return types.MethodType(type(self.module).forward, self.module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = [*args, *kwargs.values()]
        tensors = [value for value in values if isinstance(value, Tensor)]
        if not (tensors and all(map(_layers.is_plain, tensors))):
            return self.__wrapped__(*args, **kwargs)
        _layers.refuse_training(self.module)
        last = _layouts.scope.free or any(map(_layouts.is_channels_last, tensors))
        marked = tuple(TENSOR if isinstance(value, Tensor) else value for value in values)
        if all(v is TENSOR or v is None or type(v) in (bool, str) for v in marked):
            program = self.program(marked, tuple(kwargs))
            if isinstance(program, Program) and not any(_layouts.GLOBAL_HOOKS):
                return program(last, tensors)
        if last or not self._indifference.holds():
            return self.__wrapped__(*args, **kwargs)
        try:
            _layouts.scope.free = True
            result = self.__wrapped__(*args, **kwargs)
        finally:
            _layouts.scope.free = False
        _layouts.restore(result)
        return result

    @lazy
    def _indifference(self) -> _layouts.Indifference:
        return _layouts.Indifference(self.module)

    def usual_program(self) -> Program | str:
        """For a call with a tensor for each argument that has no default."""
        parameters = inspect.signature(self.__wrapped__).parameters.values()
        positional = (p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
        return self.program((TENSOR,) * max(1, sum(p.default is p.empty for p in positional)), ())

    def program(self, values: tuple[Any, ...], names: tuple[str, ...]) -> Program | str:
        """The graph for these arguments, of which the last have names, or why there is none."""
        state, program = self._graphs.get((values, names), (None, ""))
        if state is None or not state.holds():
            split = len(values) - len(names)
            kwargs = dict(zip(names, values[split:], strict=True))
            try:
                program = Program(_tracing.trace(self.module, values[:split], kwargs))
                state = State(list(self.module.modules()))
            except Untraceable as reason:
                state, program = State([]), str(reason)
            if len(self._graphs) >= _MOST_GRAPHS:
                self._graphs.clear()
            self._graphs[values, names] = state, program
        return program

    def __deepcopy__(self, memo: dict[int, Any]) -> "Part":
        return Part(copy.deepcopy(self.module, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the plain model, and so needs nothing of halotile's to open."""
        return functools.partial, (operator.call, type(self.module).forward, self.module)
