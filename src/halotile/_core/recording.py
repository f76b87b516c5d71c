"""Whether PyTorch is recording calls into a graph, in which a kernel's work would not show."""

import functools
import sys
from typing import Any


def may_be_watching() -> bool:
    """The quick test, which every call on a tensor makes. PyTorch is loaded."""
    is_jit_tracing, dispatch_modes, has_function_mode, forward_ad = _signs()
    is_differentiating = forward_ad._current_level >= 0
    return bool(dispatch_modes() or has_function_mode() or is_jit_tracing() or is_differentiating)


def is_recording() -> bool:
    """By `make_fx`, `torch.export` or `torch.jit.trace`, or on fake tensors."""
    if not may_be_watching():
        return False
    torch = sys.modules["torch"]
    keys = torch._C._TorchDispatchModeKey
    modes = [torch._C._get_dispatch_mode(key) for key in (keys.PROXY, keys.FAKE)]
    modes.append(torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY))
    return any(mode is not None for mode in modes) or bool(torch._C._is_tracing())


def has_tangent(tensor: Any) -> bool:
    """Whether it takes part in forward-mode differentiation."""
    forward_ad = sys.modules["torch"].autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def refuse_hidden_use(tensor: Any, name: str) -> None:
    """A tensor's memory is about to be read where PyTorch cannot see it."""
    if not may_be_watching():
        return
    if is_recording():
        raise TypeError(
            f"PyTorch is tracing, and would take the result of this call on {name} for a constant: "
            "call it outside the trace, or use one of the functions that have an operator"
        )
    if has_tangent(tensor):
        raise TypeError(
            f"{name} has a tangent, which halotile does not compute: pass {name}.detach()"
        )


@functools.cache
def _signs() -> tuple[Any, ...]:
    torch = sys.modules["torch"]
    modes = torch._C._len_torch_dispatch_stack, torch._C._is_torch_function_mode_enabled
    return torch._C._is_tracing, *modes, torch.autograd.forward_ad
