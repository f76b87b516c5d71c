"""Where channels-last tensors may go.

`Tensor.view` fails on a layout that it did not expect. So channels last stays inside graphs, where
`view` is rewritten, and inside modules in which no code calls it and no hook looks on. A tensor
that leaves those gets the layout that PyTorch would have given it.
"""

import dis
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from halotile.torch._tracing import has_own_forward

_TELLING = frozenset(("view", "view_as", "as_strided", "as_strided_", "data_ptr", "is_contiguous"))
_DEEPEST = 4  # containers inside a result
GLOBAL_HOOKS = (
    torch.nn.modules.module._global_forward_hooks,
    torch.nn.modules.module._global_forward_pre_hooks,
)


class _Scope(threading.local):
    free = False  # whether an enclosing module has found that no code below it minds the layout


scope = _Scope()


def is_channels_last(x: Tensor) -> bool:
    return x.dim() == 4 and x.stride(1) == 1 and not x.is_contiguous()


def restore(value: Any, channels_last: bool = False, depth: int = _DEEPEST) -> None:
    """Make each permuted tensor in `value` contiguous, in place, unless the caller permutes too."""
    if channels_last or isinstance(value, nn.Parameter | nn.Module | type):
        return
    if type(value) is Tensor and value.layout is torch.strided and not value.is_contiguous():
        strides = [s for n, s in zip(value.shape, value.stride(), strict=True) if n > 1]
        if all(strides) and strides != sorted(strides, reverse=True):
            value.data = value.contiguous()
    elif depth and not isinstance(value, Tensor):
        inner = value.values() if isinstance(value, Mapping) else value
        for item in inner if isinstance(value, Mapping | list | tuple) else _fields(value):
            restore(item, depth=depth - 1)


def _fields(value: Any) -> list[Any]:
    return list(getattr(value, "__dict__", {}).values())


class Indifference:
    """Whether nothing inside a module can tell channels last from PyTorch's usual layout."""

    def __init__(self, module: nn.Module) -> None:
        root, *inner = module.modules()
        self._by_code = not any(map(_minds, (root, *inner)))
        self._hooks = [h for m in inner for h in (m._forward_hooks, m._forward_pre_hooks)]
        self._children = [m._modules for m in (root, *inner) if m._modules]
        self._seen = [children.copy() for children in self._children]
        self._hooked, self._hooks_made = any(self._hooks), RemovableHandle.next_id

    def is_stale(self) -> bool:
        return self._children != self._seen

    def holds(self) -> bool:
        if self._hooked or self._hooks_made != RemovableHandle.next_id:
            self._hooks_made, self._hooked = RemovableHandle.next_id, any(self._hooks)
        return self._by_code and not (self._hooked or any(GLOBAL_HOOKS))


def _minds(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule) or has_own_forward(module):
        return True
    own = [value for value in vars(module).values() if isinstance(value, types.FunctionType)]
    owner: Any = type(module)
    return any(_tells(function, owner) for function in (owner.forward, *own))


@functools.lru_cache(maxsize=4096)
def _tells(function: Callable[..., Any], owner: Any) -> bool:
    """Whether it names a call that minds layout, or keeps a value. It follows what it can name."""
    waiting, seen = [function], set()
    while waiting:
        if (current := waiting.pop()) in seen or not _is_users(current):
            continue
        seen.add(current)
        codes = list(_codes(current.__code__))
        names = {name for code in codes for name in code.co_names}
        stores = (i.opname == "STORE_ATTR" for code in codes for i in dis.get_instructions(code))
        if names & _TELLING or (current.__name__ == "forward" and any(stores)):
            return True
        found = [current.__globals__.get(name) for name in names]
        found += [cell.cell_contents for cell in current.__closure__ or () if _is_filled(cell)]
        homes = [*owner.__mro__, *(x for x in found if isinstance(x, types.ModuleType | type))]
        found += [vars(home).get(name) for home in homes for name in (*names, "forward")]
        unwrapped = (x.__func__ if isinstance(x, staticmethod | classmethod) else x for x in found)
        waiting += [x for x in unwrapped if isinstance(x, types.FunctionType)]
    return False


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _is_users(function: Any) -> bool:
    if not isinstance(function, types.FunctionType):
        return False
    package = function.__globals__.get("__name__", "").split(".")[0]
    # A decorator of PyTorch's, such as `no_grad`, is followed to what it wraps.
    theirs = package == "torch" or package in sys.stdlib_module_names
    return not theirs or hasattr(function, "__wrapped__")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
