"""Copies of a module whose methods are replaced.

A replacement is bound to its module, so a shallow copy that kept it would run the first module.
Such a copy, and a pickle, is therefore plain. A deep copy gets replacements of its own.
"""

import copy
import functools
import operator
from typing import Any

from torch import nn

from halotile.torch._lone import Lone
from halotile.torch._tracing import Replacement

NAMES = ("__reduce_ex__", "_replicate_for_data_parallel")  # the ways to a shallow copy


def guard(module: nn.Module) -> None:
    vars(module).update({name: _Copier(module, name) for name in NAMES})


class _Copier:
    """One of those methods, whose result is rid of the replacements."""

    def __init__(self, module: nn.Module, name: str) -> None:
        self._module, self._name = module, name

    def __call__(self, *arguments: Any) -> Any:
        result = getattr(type(self._module), self._name)(self._module, *arguments)
        if isinstance(result, nn.Module):
            result.__dict__ = _plain(vars(result))
        elif len(result) > 2 and type(result[2]) is dict:
            return *result[:2], _State(result[2]), *result[3:]
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Copier":
        return _Copier(copy.deepcopy(self._module, memo), self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a class that pickles its attributes in a way of its own."""
        method = getattr(type(self._module), self._name)
        return functools.partial, (operator.call, method, self._module)


class _State(dict[str, Any]):
    def __init__(self, whole: dict[str, Any]) -> None:
        super().__init__(_plain(whole))
        self._whole = whole

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return copy.deepcopy(self._whole, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    ours = Lone | Replacement | _Copier
    return {name: value for name, value in attributes.items() if not isinstance(value, ours)}
