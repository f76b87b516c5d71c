"""Running a rewritten graph. It is walked, since generated source would hold users' names."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from torch import Tensor, fx

from halotile.torch import _functional, _fusion, _nodes, _tracing
from halotile.torch._chains import Chain, Values
from halotile.torch._layers import Layer
from halotile.torch._layouts import Caller


class Program:
    def __init__(self, trace: _tracing.Trace, calls: _functional.Calls | None) -> None:
        """`calls` takes the graph's functional convolutions."""
        _fusion.rewrite(trace.graph)
        nodes: list[fx.Node] = list(trace.graph.nodes)
        self.inlined = trace.inlined
        self.layers = [node.target for node in nodes if isinstance(node.target, Layer)]
        self._inputs, self._output = [n for n in nodes if n.op == "placeholder"], nodes[-1]
        last_use = {source: node for node in nodes for source in node.all_input_nodes}
        last_use.pop(self._inputs[0], None)  # chains read the caller's layout too
        # Each action, and the values that nothing reads after it.
        self._actions: list[tuple[Callable[[Values], None], list[fx.Node]]] = []
        steps = (node for node in nodes if node.op != "placeholder")
        for ours, found in itertools.groupby(steps, lambda node: isinstance(node.target, Layer)):
            for group in [list(found)] if ours else [[node] for node in found]:
                action = Chain(group, self._inputs[0]) if ours else _action(group[0], calls)
                finished = [x for x, node in last_use.items() if node in group and x not in group]
                self._actions.append((action, finished))

    def __call__(self, caller: Caller, tensors: list[Tensor]) -> Any:
        values = dict(zip(self._inputs, [caller, *tensors], strict=True))
        for action, finished in self._actions:
            action(values)
            for node in finished:
                del values[node]
        return values[self._output]


def _action(node: fx.Node, calls: _functional.Calls | None) -> Callable[[Values], None]:
    function = _nodes.function_of(node)
    if calls and function in _functional.KINDS:
        function = calls.in_place_of(function)
    return functools.partial(_run, node, function)


def _run(node: fx.Node, function: Callable[..., Any], values: Values) -> None:
    args, kwargs = _nodes.filled(node.args, values), _nodes.filled(node.kwargs, values)
    values[node] = function(*args, **kwargs)
