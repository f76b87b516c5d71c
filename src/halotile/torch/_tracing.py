"""From a module's `forward` to a graph.

`torch.fx.symbolic_trace` patches every module in the process while it runs, and gives up on a whole
model for one line. Here a shadow of the model is traced, and a module that cannot be traced becomes
one call in its parent's graph.
"""

import contextlib
import copy
import functools
import gc
import operator
import types
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.fx.proxy import GraphAppendingTracer

from halotile.torch._modules import CONVOLUTIONS
from halotile.torch._proxies import OnlyProxies, Proxy, SizedProxy
from halotile.torch._purity import Impure, Inspector

# These change with no sign that Python shows, so a twin gets a useless object in their place.
_UNWATCHABLE = (np.ndarray, np.random.Generator, np.random.RandomState, deque, Iterator)
_FROZEN = "torch.fx.immutable_collections"  # a graph keeps plain lists and dictionaries as these


class Arguments(NamedTuple):
    """The arguments that a graph is for."""

    kinds: tuple[type, ...]
    values: tuple[Any, ...]  # None for each tensor
    names: tuple[str, ...]  # of the last ones
    shapes: tuple[torch.Size, ...] | None = None  # of the tensors, if the code asks for them


class Trace(NamedTuple):
    """The node that calls a module has the module itself as its target."""

    graph: fx.Graph
    inlined: list[nn.Module]  # whose forward the graph replaces
    constants: list[tuple[Any, str]]  # the globals that it read: a namespace and a name


class Untraceable(Exception):
    """The message completes "its forward "."""


class NeedsShapes(Untraceable):
    """It may yet be traced for one size of input."""


class _Tracer(GraphAppendingTracer):
    def __init__(self) -> None:
        super().__init__(fx.Graph())
        self._shadows: dict[nn.Module, nn.Module] = {}
        self._unknown_results = 0  # calls of code that the graph does not show
        self.inlined: list[nn.Module] = []
        self.inspector = Inspector()

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return Proxy(node, self)

    def create_arg(self, a: Any) -> Any:
        if type(a) is nn.Parameter:
            raise Impure("reads a weight that is not its own")
        if isinstance(a, dict | list) and type(a).__module__ not in ("builtins", _FROZEN):
            raise Impure(f"builds a container of type {type(a).__name__}")
        return super().create_arg(a)

    def shadow(self, module: nn.Module) -> nn.Module:
        """Its twin, whose weights are placeholders and whose calls are recorded."""
        if isinstance(module, torch.jit.ScriptModule):
            return _Scripted(functools.partial(self._call, module))
        if module not in self._shadows:
            twin = self._shadows[module] = object.__new__(type(module))
            call = functools.partial(self._call, module)
            for name, value in vars(module).items():
                vars(twin)[name] = object() if isinstance(value, _UNWATCHABLE) else value
            vars(twin).update(forward=call, _compiled_call_impl=call)
            vars(twin)["_modules"] = {
                name: None if child is None else self.shadow(child)
                for name, child in module._modules.items()
            }
            for kind in ("_parameters", "_buffers"):
                vars(twin)[kind] = {
                    name: None if tensor is None else self._fetch(module, name)
                    for name, tensor in vars(module)[kind].items()
                }
        return self._shadows[module]

    def inline(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        self.inlined.append(module)
        unknown, tests = self._unknown_results, self.inspector.tests_for_none
        result = type(module).forward(self.shadow(module), *args, **kwargs)
        self.inspector.confirm()
        # A placeholder is never None, though the result that it stands for may be.
        if self._unknown_results > unknown and self.inspector.tests_for_none > tests:
            raise Impure("tests for None beside a part that cannot be traced")
        return result

    def _fetch(self, module: nn.Module, name: str) -> fx.Proxy:
        return self._node(Fetch(module, name), (), {})

    def _node(self, target: Any, args: Any, kwargs: Any) -> fx.Proxy:
        return self.create_proxy("call_function", target, args, kwargs, name="call")

    def _call(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not (is_leaf(module) or has_hooks(module) or _must_be_called(module)):
            tests = self.inspector.tests_for_none
            last, inlined = next(iter(reversed(self.graph.nodes))), len(self.inlined)
            try:
                return self.inline(module, args, kwargs)
            except Exception:
                self.inspector.start()
                self.inspector.tests_for_none = tests
                while (node := next(iter(reversed(self.graph.nodes)))) is not last:
                    self.graph.erase_node(node)
                del self.inlined[inlined:]
        self._unknown_results += not is_leaf(module) or isinstance(module, nn.MultiheadAttention)
        return self._node(module, args, kwargs)


class _Scripted(nn.Module):
    """The twin of a TorchScript module, which can only be called."""

    def __init__(self, call: Callable[..., Any]) -> None:
        vars(self).update(forward=call, _compiled_call_impl=call)


class Fetch(NamedTuple):
    """The target of a node that reads a parameter or a buffer."""

    module: nn.Module
    name: str

    def __call__(self) -> Any:
        return getattr(self.module, self.name)


def is_leaf(module: nn.Module) -> bool:
    """PyTorch's own layers are called as they are, and so is any kind of convolution."""
    if isinstance(module, torch.jit.ScriptModule):
        return False
    home = type(module).forward.__module__ or ""  # generated code has none
    own = home.startswith(("torch.nn.", "torch.ao."))
    return isinstance(module, CONVOLUTIONS) or (own and not isinstance(module, nn.Sequential))


class Replacement:
    """The base of a `forward` that does just what the one of its module's class does."""

    module: nn.Module
    calls: Any = None  # what takes its functional convolutions, if it makes any

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The class's own method, whose signature `inspect` then finds."""
        return types.MethodType(type(self.module).forward, self.module)

    @property
    def __code__(self) -> types.CodeType:
        """`torch.export` notes where a model's `forward` was written."""
        return type(self.module).forward.__code__

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return type(self)(copy.deepcopy(self.module, memo))  # type: ignore[call-arg]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the plain model, and so needs nothing of halotile's to open."""
        return functools.partial, (operator.call, type(self.module).forward, self.module)


def _must_be_called(module: nn.Module) -> bool:
    """Rather than become a part of its parent's graph."""
    return has_own_forward(module) or bool(getattr(vars(module).get("forward"), "calls", None))


def has_own_forward(module: nn.Module) -> bool:
    """Whether the user has put another in place of its class's."""
    if isinstance(module, torch.jit.ScriptModule):
        return True
    forward = vars(module).get("forward")
    unpickled = getattr(forward, "args", None) == (type(module).forward, module)
    return not (forward is None or isinstance(forward, Replacement) or unpickled)


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """The collector runs anyone's finalisers, which would count as the model's own code."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def trace(module: nn.Module, call: Arguments) -> Trace:
    """Each tensor among the arguments becomes a placeholder."""
    tracer, shapes = _Tracer(), iter(call.shapes or ())

    def given(kind: type, value: Any) -> Any:
        if kind is not Tensor:
            return value
        proxy = tracer.create_proxy("placeholder", "x", (), {})
        return SizedProxy(proxy, next(shapes)) if call.shapes else proxy

    def run() -> None:
        values, split = list(map(given, call.kinds, call.values)), len(call.kinds) - len(call.names)
        kwargs = dict(zip(call.names, values[split:], strict=True))
        tracer.shadow(module)
        with OnlyProxies():
            tracer.inspector.start()
            result = tracer.inline(module, values[:split], kwargs)
        tracer.create_proxy("output", "output", (result,), {})

    failure = Untraceable if call.shapes else NeedsShapes
    with _no_collection(), ThreadPoolExecutor(1) as thread:  # whose profiler is nobody else's
        try:
            thread.submit(run).result()
        except Impure as reason:
            raise Untraceable(str(reason)) from None
        except fx.proxy.TraceError:
            raise failure("branches or loops on a tensor's shape or values") from None
        except Exception as error:
            raise failure(f"cannot run on placeholders ({type(error).__name__})") from None
    constants = [(space, name) for (_, name), space in tracer.inspector.constants.items()]
    return Trace(tracer.graph, tracer.inlined, constants)
