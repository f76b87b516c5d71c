"""Norms that are a constant scale and shift for each channel, and so fold into a convolution."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from halotile._core.elements import Array
from halotile.torch import _nodes
from halotile.torch._backend import as_float64
from halotile.torch._tracing import Fetch

Place: TypeAlias = tuple[dict[str, Any], str]  # where a parameter or a buffer is kept

_BATCH_NORMS = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
_LINEAR = ("add", "sub", "mul", "truediv", "div", "iadd", "isub", "imul", "itruediv")
_PURE = (*_LINEAR[:5], "neg", "pow", "sqrt", "rsqrt", "reciprocal")
_RESHAPING = ("reshape", "view", "unsqueeze", "getitem")


class Norm(Protocol):
    def places(self) -> list[Place]: ...

    def settings(self) -> Any:
        """What else its scale and shift depend on."""

    def scale_and_shift(self, like: Tensor) -> tuple[Array, Array] | None:
        """None if it is not just that. `like` is one pixel of zeros, as the convolution's are."""

    def __call__(self, x: Tensor) -> Tensor: ...


def places_of(module: nn.Module) -> list[Place]:
    return [(held, name) for held in (module._parameters, module._buffers) for name in held]


class BatchNorm(NamedTuple):
    module: Any

    def places(self) -> list[Place]:
        return [place for place in places_of(self.module) if place[1] != "num_batches_tracked"]

    def settings(self) -> Any:
        return self.module.eps

    def scale_and_shift(self, like: Tensor) -> tuple[Array, Array] | None:
        norm = self.module
        if norm.running_var is None or norm.running_var.shape != like.shape[1:2]:
            return None
        scale = 1 / np.sqrt(as_float64(norm.running_var) + norm.eps)
        scale *= 1 if norm.weight is None else as_float64(norm.weight)
        shift = 0 if norm.bias is None else as_float64(norm.bias)
        return scale, shift - as_float64(norm.running_mean) * scale

    def __call__(self, x: Tensor) -> Tensor:
        result: Tensor = self.module(x)
        return result


class FrozenNorm:
    """One that is written out, such as `x * scale + shift`, where those come of buffers alone."""

    def __init__(self, x: fx.Node, steps: list[fx.Node]) -> None:
        graph = fx.Graph()
        copies = {x: graph.placeholder("x")}

        def copied(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copied)
            return copies[node]

        copied(steps[-1])
        self._x, *self._nodes = graph.nodes
        self._fetches = [node.target for node in self._nodes if isinstance(node.target, Fetch)]
        numbers = {node: index for index, node in enumerate(graph.nodes)}
        arguments = fx.node.map_arg([(n.args, n.kwargs) for n in self._nodes], numbers.__getitem__)
        self._identity = tuple(node.target for node in self._nodes), repr(arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenNorm) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def places(self) -> list[Place]:
        return [(held, n) for m, name in self._fetches for held, n in places_of(m) if n == name]

    def settings(self) -> Any:
        """Its numbers are constants of the graph."""

    def scale_and_shift(self, like: Tensor) -> tuple[Array, Array] | None:
        try:
            own = self(like.clone())
        except (RuntimeError, ValueError):  # one pixel will not do, so it varies along the image
            return None
        if (own.shape, own.dtype) != (like.shape, like.dtype):
            return None

        def widened(tensor: Tensor) -> Tensor:
            return torch.from_numpy(as_float64(tensor))

        shift, sum_ = (self(widened(like) + x, widened).flatten().numpy() for x in (0, 1))
        return sum_ - shift, shift

    def __call__(self, x: Tensor, read: Callable[[Tensor], Tensor] = lambda each: each) -> Tensor:
        values = {self._x: x}
        for node in self._nodes:
            args, kwargs = _nodes.filled((node.args, node.kwargs), values)
            x = _nodes.function_of(node)(*args, **kwargs)
            values[node] = read(x) if isinstance(node.target, Fetch) else x
        return x


def after(conv: fx.Node, rank: int) -> tuple[Norm | None, list[fx.Node]]:
    """The norm that alone reads the convolution's result, and the nodes that it stands for."""
    user = _only_user(conv)
    module: Any = user and _nodes.known(user)
    if user and type(module) in (_BATCH_NORMS[rank], nn.SyncBatchNorm):
        is_frozen = not module.training and module.running_mean is not None
        return (BatchNorm(module), [user]) if is_frozen else (None, [])
    steps = [conv]
    while (user := _only_user(steps[-1])) and _is_linear(user, steps[-1]):
        steps.append(user)
    is_norm = len(steps) > 2 or steps[-1].target is functional.batch_norm
    return (FrozenNorm(conv, steps), steps[1:]) if is_norm else (None, [])


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _is_linear(node: fx.Node, x: fx.Node) -> bool:
    """Whether it scales or shifts `x`, by constant tensors."""
    others = [each for each in node.all_input_nodes if each is not x]
    if not (others and all(map(_is_constant, others))):
        return False
    if node.target is functional.batch_norm:
        return node.args[0] is x and node.kwargs.get("training") is False
    name = _standard_name(node)
    commutes = name in ("add", "mul") and node.args[-1] is x
    return name in _LINEAR and not node.kwargs and (node.args[0] is x or commutes)


def _is_constant(node: fx.Node) -> bool:
    """Whether it comes of weights and buffers alone, and nothing in the graph changes those."""
    if any(_nodes.may_write(user) and user.all_input_nodes[0] is node for user in node.users):
        return False
    if isinstance(node.target, Fetch):
        return True
    is_pure = _standard_name(node) in (*_PURE, *_RESHAPING) and not node.kwargs
    return is_pure and all(map(_is_constant, node.all_input_nodes))


def _standard_name(node: fx.Node) -> str:
    """If it calls a method, an operator or a function of PyTorch's."""
    name = _nodes.name_of(node)
    homes = getattr(operator, name, None), getattr(torch, name, None)
    return name if node.op == "call_method" or any(node.target is each for each in homes) else ""
