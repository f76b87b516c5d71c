"""Noticing that weights have changed, by whatever route, without reading them.

A copy-on-write clone shares a tensor's memory until the tensor is written to, be it in place,
through `.data` or through NumPy. So while the two have one address, they are equal.
"""

import os
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_address = getattr(Tensor, "const_data_ptr", None) or getattr(torch._C, "_data_address", id)
_cloning = threading.Lock()  # a tensor's first such clone alters its storage, unguarded

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_cloning.acquire, after_in_parent=_cloning.release, after_in_child=_cloning.release
    )


class Watch:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._remember(tensors)

    def shares_memory(self, tensors: Sequence[Tensor]) -> bool:
        """The quick proof that they are unchanged. Without it they may be so all the same."""
        return list(map(_address, tensors)) == self._addresses and (
            [(tensors[n].shape, tensors[n].stride()) for n in self._filters] == self._forms
        )

    def unchanged(self, tensors: Sequence[Tensor]) -> bool:
        """Whether these hold the values that were first given."""
        if self.shares_memory(tensors):
            return True
        if len(tensors) != len(self._clones) or not all(map(_same, tensors, self._clones)):
            return False
        self._remember(tensors, self._clones)
        return True

    def _remember(self, tensors: Sequence[Tensor], equal: Sequence[Tensor] = ()) -> None:
        with _cloning:
            shared = [_shared_clone(tensor.detach()) for tensor in tensors]
        self._clones = [
            clone if clone is not None else equal[n] if equal else tensors[n].detach().clone()
            for n, clone in enumerate(shared)
        ]
        # A slice or a transpose of a filter has its address, too.
        self._filters = [n for n, tensor in enumerate(tensors) if tensor.dim() > 1]
        self._forms = [(tensors[n].shape, tensors[n].stride()) for n in self._filters]
        self._addresses = list(map(_address, self._clones))


def is_watchable(tensor: Tensor) -> bool:
    """False for memory that others can write unseen: such a tensor is compared on every call."""
    if tensor.layout is not torch.strided or type(tensor) not in (Tensor, torch.nn.Parameter):
        return False
    storage: Any = tensor.untyped_storage()
    # A NumPy view fixes the size. PyTorch calls all of a GPU's memory shared.
    return bool(storage.resizable() and (tensor.is_cuda or not storage.is_shared()))


def _shared_clone(tensor: Tensor) -> Tensor | None:
    try:
        return tensor._lazy_clone() if is_watchable(tensor) else None
    except (AttributeError, RuntimeError):
        return None


def _same(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
