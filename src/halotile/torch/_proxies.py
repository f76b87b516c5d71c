"""The placeholders that a traced `forward` gets in place of tensors."""

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch.fx.proxy import Attribute
from torch.overrides import TorchFunctionMode

from halotile.torch._purity import Impure

_IN_PLACE = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor")
_ABOUT_MEMORY = ("stride", "as_strided", "as_strided_", "data_ptr", "numpy")


class Proxy(fx.Proxy):
    """It records `x += y` as that, and not as `x = x + y`."""

    def __getattr__(self, name: str) -> Any:
        if name in _ABOUT_MEMORY:
            raise Impure(f"uses {name}")
        return _Attribute(self, name)

    def __iter__(self) -> Iterator[Any]:
        """Only `a, b = x` tells how many items there are."""
        caller = sys._getframe(1)
        step = next(i for i in dis.get_instructions(caller.f_code) if i.offset >= caller.f_lasti)
        if step.opname != "UNPACK_SEQUENCE":
            raise fx.proxy.TraceError
        items: Any = self.tracer.create_proxy("call_function", _unpack, (self, step.argval), {})
        return iter([items[n] for n in range(step.argval)])


class _Attribute(Attribute, Proxy):
    pass


class SizedProxy(Proxy):
    """An input whose shape is known, for code that branches on it."""

    def __init__(self, proxy: fx.Proxy, shape: torch.Size) -> None:
        super().__init__(proxy.node, proxy.tracer)
        self.shape, self.ndim = shape, len(shape)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.endswith("__"):  # which may change that shape
            raise Impure(f"uses {name}")
        return super().__getattr__(name)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim


class OnlyProxies(TorchFunctionMode):
    """A tensor made without a placeholder would be made once, and shared by every later call."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if not any(issubclass(kind, fx.Proxy) for kind in types) and func is not torch.device:
            raise Impure(f"calls {name} on something that is neither an input nor a weight")
        return func(*args, **(kwargs or {}))


def _unpack(value: Any, count: int) -> tuple[Any, ...]:
    if len(items := tuple(value)) != count:
        raise ValueError(f"expected {count} values to unpack, but got {len(items)}")
    return items


def _recorder(operation: Any) -> Callable[[Proxy, Any], fx.Proxy]:
    return lambda x, y: x.tracer.create_proxy("call_function", operation, (x, y), {})


for _name in _IN_PLACE:
    setattr(Proxy, f"__{_name}__", _recorder(getattr(operator, _name)))
