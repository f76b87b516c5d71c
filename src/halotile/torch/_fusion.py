"""Rewriting a graph: each convolution takes in what surrounds it, and layouts are settled.

A node joins a convolution only if nothing else reads the value between them.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from halotile.torch import _layouts, _tracing
from halotile.torch._layers import Activation, Layer, Zeros
from halotile.torch._lone import lone_of
from halotile.torch._tracing import Fetch, Untraceable

_ACTIVATIONS: dict[Any, str] = {
    **dict.fromkeys([nn.ReLU, functional.relu, torch.relu, torch.relu_, "relu", "relu_"], "relu"),
    **dict.fromkeys([nn.ReLU6, functional.relu6], "relu6"),
    **dict.fromkeys([nn.SiLU, functional.silu], "silu"),
    **dict.fromkeys([nn.LeakyReLU, nn.PReLU, functional.leaky_relu], "leaky_relu"),
}
_ADDITIONS: dict[Any, Callable[[Any, Any], Any]] = {
    **dict.fromkeys([operator.add, torch.add, "add"], operator.add),
    **dict.fromkeys([operator.iadd, "add_"], operator.iadd),
}
_FRESH = ("add", "sub", "mul", "truediv", "matmul", "bmm", "cat", "softmax", "mean", "size")
_IDLE = (nn.Identity, nn.Dropout, nn.Dropout2d)  # in evaluation mode


def rewrite(graph: fx.Graph) -> None:
    """In place. The graph gains a first placeholder: whether the caller has channels last.

    A convolution's node gets a `Layer` as its target, and (x, channels_last[, residual]).
    """
    with graph.inserting_before(next(iter(graph.nodes))):
        layout = graph.placeholder("layout")
    for node in list(graph.nodes):
        if isinstance(node.target, Fetch) and not node.users:
            graph.erase_node(node)
        elif type(_known(node)) in _IDLE and len(node.args) == 1 and not node.target.training:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    for node in list(graph.nodes):
        if _is_convolution(node):
            _fuse(graph, node)
        elif type(_known(node)) is nn.GroupNorm and len(node.users) == 1:
            _activate_in_place(next(iter(node.users)), node)
    permuted: set[fx.Node] = set()  # values whose layout may not be the one that PyTorch gives
    for node in list(graph.nodes):
        follows = permuted.intersection(node.all_input_nodes) and not _resets_layout(node)
        if follows or isinstance(node.target, Layer):
            permuted.add(node)
        if node.op == "call_method" and node.target in ("view", "view_as"):
            _view_by_reshaping(node)
        elif node.op == "output" or _minds_layout(node):
            _restore_layout(graph, node, layout, permuted)


def _view_by_reshaping(view: fx.Node) -> None:
    """`reshape` takes any layout but may copy, which shows if either side is written to later."""
    if view.kwargs or any(isinstance(size, torch.dtype) for size in view.args):
        raise Untraceable("views a tensor as another type, or by keyword")
    sharing, waiting = {view}, [view]
    while waiting:
        node = waiting.pop()
        near = {*(user for user in node.users if not _is_fresh(user)), *_aliased(node)}
        waiting += near - sharing
        sharing |= near
    later = _between(view, next(reversed(view.graph.nodes)))
    if any(_may_write(node) and sharing.intersection(node.all_input_nodes) for node in later):
        raise Untraceable("writes through a view")
    view.target = str(view.target).replace("view", "reshape")


def _aliased(node: fx.Node) -> list[fx.Node]:
    """The value, if any, whose memory its result may share."""
    return [] if _is_fresh(node) else node.all_input_nodes[:1]


def _is_fresh(node: fx.Node) -> bool:
    """Whether its result surely shares no memory with its inputs."""
    if isinstance(node.target, nn.Module):
        return not (_may_write(node) or isinstance(node.target, nn.Flatten | nn.Unflatten))
    name = getattr(node.target, "__name__", node.target)
    asks_shape = node.target is getattr and node.args[1] == "shape"
    return isinstance(node.target, Layer) or asks_shape or name in _FRESH


def _known(node: fx.Node) -> nn.Module | None:
    """The module that the node calls, if that is sure to do what its class does."""
    module = node.target
    if isinstance(module, nn.Module) and _tracing.is_leaf(module):
        return None if _tracing.has_hooks(module) or "forward" in vars(module) else module
    return None


def _resets_layout(node: fx.Node) -> bool:
    """Whether its result is contiguous, whatever the layout of its input."""
    plain_copy = node.target == "contiguous" and not node.kwargs
    return plain_copy or type(_known(node)) in (nn.Linear, nn.LayerNorm)


def _minds_layout(node: fx.Node) -> bool:
    """Whether it runs code that the graph does not show, and that may mind the layout."""
    if not isinstance(node.target, nn.Module):
        return False
    module = node.target
    return _tracing.has_hooks(module) or not _layouts.Indifference(module).holds()


def _is_convolution(node: fx.Node) -> bool:
    conv = _known(node)
    plain = isinstance(conv, nn.Conv2d) and type(conv).forward is nn.Conv2d.forward
    return plain and lone_of(conv) is not None and len(node.args) == 1


def _fuse(graph: fx.Graph, conv: fx.Node) -> None:
    chain, zeros = [conv], _take_padding(graph, conv)

    def take(parse: Callable[[fx.Node, fx.Node], Any]) -> Any:
        users = list(chain[-1].users)
        found = parse(users[0], chain[-1]) if len(users) == 1 else None
        if found is not None:
            chain.append(users[0])
        return found

    norm = take(_as_norm)
    add, residual, place = take(functools.partial(_as_addition, chain=chain)) or (None, None, conv)
    activation = take(_as_activation)
    fused = vars(conv.target)["_conv_forward"].fused(zeros, norm, add, activation)
    with graph.inserting_before(place):
        args = (conv.args[0], True, *([residual] if add else []))
        chain[-1].replace_all_uses_with(
            graph.create_node("call_function", fused, args, name="conv")
        )
    for node in reversed(chain):
        graph.erase_node(node)


def _take_padding(graph: fx.Graph, conv: fx.Node) -> Zeros | None:
    """Remove a padding with zeros that comes just before, which would copy the whole image."""
    pad: Any = conv.prev
    if conv.args != (pad,) or len(pad.users) != 1 or len(pad.all_input_nodes) != 1:
        return None
    if isinstance(module := _known(pad), nn.ConstantPad2d):
        cells, mode, value = module.padding, "constant", module.value
    elif pad.target is functional.pad and len(pad.args) == 2:
        cells, mode, value = pad.args[1], pad.kwargs.get("mode"), pad.kwargs.get("value")
    else:
        return None
    zeros_only = mode == "constant" and not value and vars(conv.target)["padding_mode"] == "zeros"
    if not (zeros_only and isinstance(cells, tuple | list) and len(cells) in (2, 4)):
        return None
    if not all(type(n) is int and n >= 0 for n in cells):
        return None
    conv.args = (pad.all_input_nodes[0],)
    graph.erase_node(pad)
    return (*cells, 0, 0)[:4]


def _as_norm(node: fx.Node, x: fx.Node) -> nn.BatchNorm2d | None:
    norm = _known(node)
    if type(norm) is nn.BatchNorm2d and not norm.training and norm.running_mean is not None:
        return norm if norm.num_features == len(x.target.weight) else None  # type: ignore[union-attr]
    return None


def _as_addition(
    node: fx.Node, x: fx.Node, chain: list[fx.Node]
) -> tuple[Any, Any, fx.Node] | None:
    add = None if isinstance(node.target, nn.Module | Layer) else _ADDITIONS.get(node.target)
    if add is None or node.kwargs or len(node.args) != 2 or len(node.all_input_nodes) != 2:
        return None
    first, second = node.args
    if add is operator.iadd and first is not x:  # that changes a tensor which others may hold
        return None
    # The convolution moves down to the addition, so its input must not change on the way.
    if any(_may_write(between) for between in _between(chain[0], node) if between not in chain):
        return None
    return add, second if first is x else first, node


def _between(first: fx.Node, last: fx.Node) -> Iterator[fx.Node]:
    while (first := first.next) is not last:
        yield first


def _may_write(node: fx.Node) -> bool:
    if isinstance(node.target, nn.Module):
        return _known(node) is None or bool(getattr(node.target, "inplace", False))
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    operator_in_place = name.startswith("i") and getattr(operator, name, None) is node.target
    flagged = node.kwargs.get("inplace") or "out" in node.kwargs
    return bool(name.endswith("_") or operator_in_place or flagged)


def _as_activation(node: fx.Node, x: fx.Node) -> Activation | None:
    module = _known(node)
    if isinstance(node.target, Layer) or node.args != (x,) or len(node.all_input_nodes) != 1:
        return None
    name = _ACTIVATIONS.get(node.target if module is None else type(module))
    if name is None:
        return None
    slope: Any = node.kwargs.get("negative_slope", 0.01) if name == "leaky_relu" else None
    if module is not None:
        if isinstance(module, nn.ReLU6) and (module.min_val, module.max_val) != (0, 6):
            return None
        slope = module if isinstance(module, nn.PReLU) else getattr(module, "negative_slope", None)
    return Activation(name, slope)


def _activate_in_place(node: fx.Node, x: fx.Node) -> None:
    """`x` is fresh and has no other reader, and a second large tensor costs more than the sums."""
    if (found := _as_activation(node, x)) and found.slope is None:
        node.op, node.target = "call_function", getattr(functional, found.name)
        node.kwargs = {"inplace": True}


def _restore_layout(graph: fx.Graph, node: fx.Node, layout: fx.Node, permuted: set[Any]) -> None:
    """Code that the graph does not show may call `.view`, so it gets PyTorch's own layout."""
    for source in node.all_input_nodes:
        if isinstance(source.target, Layer):
            source.update_arg(1, layout)  # it writes that layout, unless a residual has another
        if source in permuted:
            with graph.inserting_before(node):
                graph.call_function(_layouts.restore, (source, layout))
