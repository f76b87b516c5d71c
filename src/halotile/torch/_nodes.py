"""What a graph's nodes do, and how one is run."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from torch import fx, nn

from halotile.torch import _tracing


def known(node: fx.Node) -> nn.Module | None:
    """The module that the node calls, if that is sure to do what its class does."""
    module = node.target
    if isinstance(module, nn.Module) and _tracing.is_leaf(module):
        return None if _tracing.has_hooks(module) or _tracing.has_own_forward(module) else module
    return None


def name_of(node: fx.Node) -> str:
    """Of the function or the method that it calls."""
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")


def may_write(node: fx.Node) -> bool:
    if isinstance(node.target, nn.Module):
        return known(node) is None or bool(getattr(node.target, "inplace", False))
    name = name_of(node)
    operator_in_place = name.startswith("i") and getattr(operator, name, None) is node.target
    flagged = node.kwargs.get("inplace") or "out" in node.kwargs
    return bool(name.endswith("_") or operator_in_place or flagged)


def between(first: fx.Node, last: fx.Node) -> Iterator[fx.Node]:
    while (first := first.next) is not last:
        yield first


def function_of(node: fx.Node) -> Callable[..., Any]:
    target: Any = node.target
    if node.op == "call_method":
        return lambda owner, *args, **kwargs: getattr(owner, target)(*args, **kwargs)
    return (lambda result: result) if node.op == "output" else target


def filled(argument: Any, values: dict[fx.Node, Any]) -> Any:
    """With values for nodes, and plain lists and dictionaries for the graph's frozen ones."""
    if isinstance(argument, fx.Node):
        return values[argument]
    if isinstance(argument, dict):
        return {key: filled(item, values) for key, item in argument.items()}
    if isinstance(argument, list):
        return [filled(item, values) for item in argument]
    if type(argument) is tuple:
        return tuple([filled(item, values) for item in argument])
    if isinstance(argument, tuple | slice):
        return fx.node.map_arg(argument, values.__getitem__)
    return argument
