"""From a module's `forward` to a graph.

`torch.fx.symbolic_trace` patches every module in the process while it runs, and gives up on a whole
model for one line. Here a shadow of the model is traced, and a module that cannot be traced becomes
one call in its parent's graph.
"""

import functools
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.fx.proxy import Attribute, GraphAppendingTracer

from halotile.torch import _purity

TENSOR = object()  # stands for a tensor among the arguments
_IN_PLACE = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor")


class Trace(NamedTuple):
    """The node that calls a module has the module itself as its target."""

    graph: fx.Graph
    inlined: list[nn.Module]  # whose forward the graph replaces


class Untraceable(Exception):
    """The message completes "its forward "."""


class _Proxy(fx.Proxy):
    """It records `x += y` as that, and not as `x = x + y`."""

    def __getattr__(self, name: str) -> Attribute:
        return _Attribute(self, name)


class _Attribute(Attribute, _Proxy):
    pass


def _recorder(operation: Any) -> Callable[[_Proxy, Any], fx.Proxy]:
    return lambda x, y: x.tracer.create_proxy("call_function", operation, (x, y), {})


for _name in _IN_PLACE:
    setattr(_Proxy, f"__{_name}__", _recorder(getattr(operator, _name)))


class _Tracer(GraphAppendingTracer):
    def __init__(self) -> None:
        super().__init__(fx.Graph())
        self._shadows: dict[nn.Module, nn.Module] = {}
        self.inlined: list[nn.Module] = []

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def shadow(self, module: nn.Module) -> nn.Module:
        """Its twin, whose weights are placeholders and whose calls are recorded."""
        if module not in self._shadows:
            twin = self._shadows[module] = object.__new__(type(module))
            call = functools.partial(self._call, module)
            vars(twin).update(vars(module), forward=call, _compiled_call_impl=call)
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
        return type(module).forward(self.shadow(module), *args, **kwargs)

    def _fetch(self, module: nn.Module, name: str) -> fx.Proxy:
        return self._node(Fetch(module, name), (), {})

    def _node(self, target: Any, args: Any, kwargs: Any) -> fx.Proxy:
        return self.create_proxy("call_function", target, args, kwargs, name="call")

    def _call(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not (is_leaf(module) or has_hooks(module) or has_own_forward(module)):
            last, inlined = next(iter(reversed(self.graph.nodes))), len(self.inlined)
            try:
                return self.inline(module, args, kwargs)
            except Exception:
                _purity.watch()
                while (node := next(iter(reversed(self.graph.nodes)))) is not last:
                    self.graph.erase_node(node)
                del self.inlined[inlined:]
        return self._node(module, args, kwargs)


class Fetch(NamedTuple):
    """The target of a node that reads a parameter or a buffer."""

    module: nn.Module
    name: str

    def __call__(self) -> Any:
        return getattr(self.module, self.name)


def is_leaf(module: nn.Module) -> bool:
    """PyTorch's own layers are called as they are, and so is any kind of convolution."""
    own = type(module).forward.__module__.startswith(("torch.nn.", "torch.ao."))
    return isinstance(module, nn.Conv2d) or (own and not isinstance(module, nn.Sequential))


class Replacement:
    """The base of a `forward` that does just what the one of its module's class does."""


def has_own_forward(module: nn.Module) -> bool:
    """Whether the user has put another in place of its class's."""
    forward = vars(module).get("forward")
    unpickled = getattr(forward, "args", None) == (type(module).forward, module)
    return not (forward is None or isinstance(forward, Replacement) or unpickled)


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def trace(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    """Each `TENSOR` becomes a placeholder."""
    tracer = _Tracer()

    def given(value: Any) -> Any:
        return tracer.create_proxy("placeholder", "x", (), {}) if value is TENSOR else value

    def run() -> None:
        arguments = tuple(map(given, args)), {name: given(v) for name, v in kwargs.items()}
        tracer.shadow(module)
        _purity.watch()
        with torch.no_grad():
            result = tracer.inline(module, *arguments)
        tracer.create_proxy("output", "output", (result,), {})

    with ThreadPoolExecutor(1) as thread:  # whose profiler is nobody else's
        try:
            thread.submit(run).result()
        except _purity.Impure as reason:
            raise Untraceable(str(reason)) from None
        except fx.proxy.TraceError:
            raise Untraceable("branches or loops on a tensor's shape or values") from None
        except Exception as error:
            raise Untraceable(f"cannot run on placeholders ({type(error).__name__})") from None
    return Trace(tracer.graph, tracer.inlined)
