"""Running a rewritten graph. It is walked, since generated source would hold users' names."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, fx

from halotile.torch import _fusion, _tracing
from halotile.torch._layers import Layer, Prepared, as_tensor, places_of, refuse_training
from halotile.torch._team import on_team
from halotile.torch._watch import Watch, is_watchable


class _Step(NamedTuple):
    node: fx.Node
    function: Any
    finished: list[fx.Node]  # values that nothing reads afterwards
    leaves: bool  # whether anything but a convolution reads its value


class Program:
    def __init__(self, trace: _tracing.Trace) -> None:
        _fusion.rewrite(trace.graph)
        nodes: list[fx.Node] = list(trace.graph.nodes)
        self.inlined = trace.inlined
        self.layers = [node.target for node in nodes if isinstance(node.target, Layer)]
        self._inputs, self._output = [n for n in nodes if n.op == "placeholder"], nodes[-1]
        last_use = {source: node for node in nodes for source in node.all_input_nodes}
        steps = [
            _Step(
                node,
                _function_of(node),
                [source for source in node.all_input_nodes if last_use[source] is node],
                any(not isinstance(user.target, Layer) for user in node.users),
            )
            for node in nodes
            if node.op != "placeholder"
        ]
        self._actions: list[Callable[[dict[Any, Any]], None]] = []
        for ours, group in itertools.groupby(steps, lambda step: isinstance(step.function, Layer)):
            if ours:
                self._actions.append(_Convolutions(list(group)))
            else:
                self._actions += (functools.partial(_run, step) for step in group)

    def __call__(self, channels_last: bool, tensors: list[Tensor]) -> Any:
        values = dict(zip(self._inputs, [channels_last, *tensors], strict=True))
        for action in self._actions:
            action(values)
        return values[self._output]


class _Convolutions:
    """Layers that follow one another.

    Each pushes Python out of the caches, so their weights are checked together beforehand and as
    little as can be is done between them.
    """

    def __init__(self, steps: list[_Step]) -> None:
        self._steps = [(*step, step.node.args) for step in steps]
        self._layers: list[Layer] = [step.function for step in steps]
        places = [
            place for layer in self._layers for m in layer.modules() for place in places_of(m)
        ]
        self._holders, self._names = [held for held, _ in places], [name for _, name in places]
        # Weights that are computed on each call can be checked only by their layer.
        self._stored = all({"weight", "bias"} <= x.conv._parameters.keys() for x in self._layers)
        self._ready: tuple[Watch, list[Prepared]] | None = None

    def __call__(self, values: dict[Any, Any]) -> None:
        on_team(self._run, self._prepared(), values)

    def _prepared(self) -> list[Prepared]:
        found: Any = map(operator.getitem, self._holders, self._names)
        tensors, ready = [tensor for tensor in found if tensor is not None], self._ready
        refuse_training(self._layers[0].conv, *tensors)
        if ready and ready[0].shares_memory(tensors):
            return ready[1]
        prepared = [layer.prepared(*layer.weights()) for layer in self._layers]
        if self._stored and all(each.variants for each in prepared):
            self._ready = (Watch(tensors), prepared) if all(map(is_watchable, tensors)) else None
        return prepared

    def _run(self, ready: list[Prepared], values: dict[Any, Any]) -> None:
        for (node, layer, finished, leaves, args), prepared in zip(self._steps, ready, strict=True):
            result = layer.run(prepared, *map(values.get, args, args))
            values[node] = as_tensor(result) if leaves else result
            for source in finished:
                del values[source]


def _run(step: _Step, values: dict[Any, Any]) -> None:
    node = step.node
    values[node] = step.function(*_filled(node.args, values), **_filled(node.kwargs, values))
    for source in step.finished:
        del values[source]


def _function_of(node: fx.Node) -> Callable[..., Any]:
    target: Any = node.target
    if node.op == "call_method":
        return lambda owner, *args, **kwargs: getattr(owner, target)(*args, **kwargs)
    return (lambda result: result) if node.op == "output" else target


def _filled(argument: Any, values: dict[fx.Node, Any]) -> Any:
    """With values for nodes, and plain lists and dictionaries for the graph's frozen ones."""
    if isinstance(argument, fx.Node):
        return values[argument]
    if isinstance(argument, dict):
        return {key: _filled(item, values) for key, item in argument.items()}
    if isinstance(argument, list):
        return [_filled(item, values) for item in argument]
    if type(argument) is tuple:
        return tuple([_filled(item, values) for item in argument])
    if isinstance(argument, tuple | slice):
        return fx.node.map_arg(argument, values.__getitem__)
    return argument
