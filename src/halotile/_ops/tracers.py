"""The way from a public function to PyTorch's operators, for a call that a tracer must see."""

import sys
from typing import Any

import numpy as np

from halotile._core import arrays, recording
from halotile._core.elements import Array


def watch(x: Any) -> bool:
    """Whether PyTorch is tracing or differentiating this call on `x`.

    `torch.compile` reads this code and all that follows from it, which must therefore stay plain.
    """
    if type(x) is np.ndarray and "torch._dynamo" not in sys.modules:
        return False
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "compiler"):
        return False
    if torch.compiler.is_dynamo_compiling():
        return True
    return recording.may_be_watching() and _is_watched(x)


def _is_watched(x: Any) -> bool:
    return arrays.is_tensor(x) and (recording.is_recording() or recording.has_tangent(x))


def tensors_of(numbers: tuple[Array | None, ...]) -> tuple[Any, ...] | None:
    """A layer's arrays as a graph holds them, made beforehand. None if they cannot be yet."""
    if not hasattr(sys.modules.get("torch"), "from_numpy"):
        return None
    try:
        return tuple([None if each is None else arrays.as_tensor(each) for each in numbers])
    except (TypeError, ValueError):  # PyTorch lacks that type, or that byte order
        return None


def calls() -> Any:
    """`halotile.torch._direct`, which imports PyTorch."""
    from halotile.torch import _direct

    return _direct
