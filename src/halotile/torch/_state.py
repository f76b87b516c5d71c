"""The Python state that a graph was traced in: attributes, children, hooks and settings."""

import copy
import operator
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from halotile.torch import _copies
from halotile.torch._modules import CONVOLUTIONS

_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"} | set(_copies.NAMES)


class State:
    """It is checked on every call, from cold caches, and so touches as few objects as it can."""

    def __init__(self, root: nn.Module, constants: list[tuple[Any, str]]) -> None:
        modules = [m for m in root.modules() if not isinstance(m, torch.jit.ScriptModule)]
        self._attributes = [vars(module) for module in modules]
        self._getters: list[Any] = [
            operator.itemgetter(*own.keys() - _BOOKKEEPING) for own in self._attributes
        ]
        self._getters += [operator.itemgetter(name) for _, name in constants]
        self._namespaces = self._attributes + [namespace for namespace, _ in constants]
        self._weighted = [m for m in modules if m._parameters]  # a parametrization swaps the class
        self._holders = [holder for module in modules for holder in _holders(module)]
        self._seen = (*self._glance(), [copy.copy(holder) for holder in self._holders])
        self._hooks = [h for m in modules for h in (m._forward_hooks, m._forward_pre_hooks)]
        self._hooked, self._hooks_made = list(map(bool, self._hooks)), RemovableHandle.next_id

    def holds(self) -> bool:
        if self._hooks_made != (made := RemovableHandle.next_id):
            if list(map(bool, self._hooks)) != self._hooked:
                return False
            self._hooks_made = made
        try:
            return (*self._glance(), self._holders) == self._seen  # the same objects are equal
        except (KeyError, RuntimeError, ValueError):  # an attribute went, or two tensors differ
            return False

    def _glance(self) -> tuple[list[Any], ...]:
        values = map(operator.call, self._getters, self._namespaces)
        return list(map(len, self._attributes)), list(values), list(map(type, self._weighted))


def _holders(module: nn.Module) -> Iterator[Any]:
    """What can change without an attribute being set."""
    if module._modules:
        yield module._modules
    if not isinstance(module, CONVOLUTIONS):  # whose layer looks at its weights anyway
        for held in (module._parameters, module._buffers):
            if any(tensor is None for tensor in held.values()):  # a graph knows which are missing
                yield held
    for name, value in vars(module).items():
        if name in _BOOKKEEPING or callable(value):
            continue
        if isinstance(value, dict | list | set):
            yield value
        elif hasattr(value, "__dict__") and not isinstance(value, Tensor | types.ModuleType):
            yield vars(value)  # a configuration object
