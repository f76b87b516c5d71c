"""Rewriting a graph: each convolution takes in what surrounds it, and layouts are settled.

A node joins a convolution only if nothing else reads the value between them.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from halotile.torch import _activations, _layouts, _modules, _norms, _tracing
from halotile.torch._group_norms import GroupNorm
from halotile.torch._layers import Layer, Zeros
from halotile.torch._lone import lone_of
from halotile.torch._nodes import between, known, may_write, name_of
from halotile.torch._tracing import Fetch, Untraceable

_ADDITIONS: dict[Any, Callable[[Any, Any], Any]] = {
    **dict.fromkeys([operator.add, torch.add, "add"], operator.add),
    **dict.fromkeys([operator.iadd, "add_"], operator.iadd),
}
_FRESH = ("add", "sub", "mul", "truediv", "matmul", "bmm", "cat", "softmax", "mean", "size")
_IDLE = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)  # when evaluating
_PADDINGS = (nn.ConstantPad1d, nn.ConstantPad2d, nn.ConstantPad3d)


def rewrite(graph: fx.Graph) -> None:
    """In place. The graph gains a first placeholder: the layout that its `Caller` expects.

    A convolution's node gets a `Layer` as its target, and the arguments that `Chain` describes.
    """
    with graph.inserting_before(next(iter(graph.nodes))):
        layout = graph.placeholder("layout")
    for node in list(graph.nodes):
        if _tells_layout(node):
            raise Untraceable(f"calls {name_of(node)}, which depends on the layout")
        if type(known(node)) in _IDLE and len(node.args) == 1 and not node.target.training:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    for node in list(graph.nodes):
        if _is_convolution(node):
            _fuse(graph, node)
        elif type(known(node)) is nn.GroupNorm and len(node.users) == 1:
            _activate_in_place(next(iter(node.users)), node)
    for node in list(graph.nodes):
        if isinstance(node.target, Fetch) and not node.users:
            graph.erase_node(node)
    permuted: set[fx.Node] = set()  # values whose layout may not be the one that PyTorch gives
    for node in list(graph.nodes):
        follows = permuted.intersection(node.all_input_nodes) and not _resets_layout(node)
        if follows or isinstance(node.target, Layer):
            permuted.add(node)
        if node.op == "call_method" and node.target in ("view", "view_as"):
            _view_by_reshaping(node)
        elif node.op == "output" or _minds_layout(node):
            _restore_layout(graph, node, layout, permuted)
    for node in list(graph.nodes):
        if type(known(node)) is nn.GroupNorm and _feeds_convolutions(node):
            node.target = GroupNorm(node.target, _take_activation(graph, node))


def _take_activation(graph: fx.Graph, norm: fx.Node) -> _activations.Activation | None:
    """Remove the one that alone reads `norm`, unless it has a slope."""
    found = _activations.found_in(next(iter(norm.users)), norm) if len(norm.users) == 1 else None
    if found is None or found.slope is not None:
        return None
    (reader,) = norm.users
    reader.replace_all_uses_with(norm)
    graph.erase_node(reader)
    return found


def _feeds_convolutions(node: fx.Node) -> bool:
    """As their input alone, with at most activations between."""
    return not node.kwargs.keys() - {"inplace"} and all(
        node not in user.args[1:]
        if isinstance(user.target, Layer)
        else _activations.found_in(user, node) and _feeds_convolutions(user)
        for user in node.users
    )


def _tells_layout(node: fx.Node) -> bool:
    if name_of(node) in _layouts.TELLING_IN_TRAINING:
        return node.kwargs.get("training", True) is not False
    return name_of(node) in _layouts.TELLING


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
    later = between(view, next(iter(reversed(view.graph.nodes))))
    if any(may_write(node) and sharing.intersection(node.all_input_nodes) for node in later):
        raise Untraceable("writes through a view")
    view.target = str(view.target).replace("view", "reshape")


def _aliased(node: fx.Node) -> list[fx.Node]:
    """The value, if any, whose memory its result may share."""
    return [] if _is_fresh(node) else node.all_input_nodes[:1]


def _is_fresh(node: fx.Node) -> bool:
    """Whether its result surely shares no memory with its inputs."""
    if isinstance(node.target, nn.Module):
        return not (may_write(node) or isinstance(node.target, nn.Flatten | nn.Unflatten))
    asks_shape = node.target is getattr and node.args[1] == "shape"
    return isinstance(node.target, Layer) or asks_shape or name_of(node) in _FRESH


def _resets_layout(node: fx.Node) -> bool:
    """Whether its result is contiguous, whatever the layout of its input."""
    plain_copy = node.target == "contiguous" and not node.kwargs
    return plain_copy or type(known(node)) in (nn.Linear, nn.LayerNorm)


def _minds_layout(node: fx.Node) -> bool:
    """Whether it runs code that the graph does not show, and that may mind the layout."""
    if not isinstance(node.target, nn.Module):
        return False
    module = node.target
    return _tracing.has_hooks(module) or not _layouts.Indifference(module).holds()


def _is_convolution(node: fx.Node) -> bool:
    conv = known(node)
    if conv is None or len(node.args) != 1 or node.kwargs:
        return False
    return _modules.has_standard_forward(conv) and lone_of(conv) is not None


def _fuse(graph: fx.Graph, conv: fx.Node) -> None:
    lone: Any = lone_of(conv.target)
    zeros = _take_padding(graph, conv, lone.layer.rank)
    norm, normalising = _norms.after(conv, lone.layer.rank)
    chain = [conv, *normalising]

    def take(parse: Callable[[fx.Node, fx.Node], Any]) -> Any:
        users = list(chain[-1].users)
        found = parse(users[0], chain[-1]) if len(users) == 1 else None
        if found is not None:
            chain.append(users[0])
        return found

    add, residual, place = take(functools.partial(_as_addition, chain=chain)) or (None, None, conv)
    activation = take(_activations.found_in)
    fused = lone.fused(zeros, norm, add, activation)
    with graph.inserting_before(place):
        args = (conv.args[0], False, *([residual] if add else []))
        chain[-1].replace_all_uses_with(
            graph.create_node("call_function", fused, args, name="conv")
        )
    waiting = chain
    while waiting:  # the norm's constants go with it
        node = waiting.pop()
        if not (node.users or node._erased or isinstance(node.target, Fetch)):
            sources = node.all_input_nodes
            graph.erase_node(node)
            waiting += sources


def _take_padding(graph: fx.Graph, conv: fx.Node, rank: int) -> Zeros | None:
    """Remove a padding with zeros that comes just before, which would copy the whole image."""
    pad: Any = conv.prev
    if conv.args != (pad,) or len(pad.users) != 1 or len(pad.all_input_nodes) != 1:
        return None
    if isinstance(module := known(pad), _PADDINGS):
        cells, mode, value = module.padding, "constant", module.value
    elif pad.target is functional.pad and len(pad.args) == 2:
        cells, mode, value = pad.args[1], pad.kwargs.get("mode"), pad.kwargs.get("value")
    else:
        return None
    zeros_only = mode == "constant" and not value and vars(conv.target)["padding_mode"] == "zeros"
    if vars(conv.target)["transposed"] or not (zeros_only and isinstance(cells, tuple | list)):
        return None
    if len(cells) not in range(2, 2 * rank + 1, 2):
        return None
    if not all(type(n) is int and n >= 0 for n in cells):
        return None
    conv.args = (pad.all_input_nodes[0],)
    graph.erase_node(pad)
    return (*cells, *[0] * (2 * rank - len(cells)))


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
    if any(may_write(other) for other in between(chain[0], node) if other not in chain):
        return None
    return add, second if first is x else first, node


def _activate_in_place(node: fx.Node, x: fx.Node) -> None:
    """`x` is fresh and has no other reader, and a second large tensor costs more than the sums."""
    if (found := _activations.found_in(node, x)) and found.slope is None and not found.is_gelu:
        node.op, node.target = "call_function", getattr(functional, found.name)
        node.kwargs = {"inplace": True}


def _restore_layout(graph: fx.Graph, node: fx.Node, layout: fx.Node, permuted: set[Any]) -> None:
    """Code that the graph does not show may call `.view`, so it gets PyTorch's own layout."""
    for source in node.all_input_nodes:
        if isinstance(source.target, Layer):
            source.update_arg(1, True)  # it writes that layout, unless a residual has another
        if source in permuted:
            with graph.inserting_before(node):
                graph.call_function(_layouts.restore, (source, layout))
