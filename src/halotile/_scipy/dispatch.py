"""Calls on CuPy arrays, which follow `cupyx.scipy.ndimage` and not SciPy."""

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import numpy as np

from halotile._core.libraries import is_instance

F = TypeVar("F", bound=Callable[..., Any])


def is_cupy(value: Any) -> bool:
    return is_instance(value, "cupy", "ndarray")


def has_cupy() -> bool:
    """Whether it is installed, without the second that importing it takes."""
    return sys.modules["cupy"] is not None if "cupy" in sys.modules else bool(find_spec("cupy"))


def cupyx_ndimage() -> Any:
    return importlib.import_module("cupyx.scipy.ndimage")


def also_on_gpu(on_host: F) -> F:
    """Sends a CuPy `input` to the function of the same name in `gpu.filters`."""

    @functools.cache
    def on_gpu() -> Any:
        return getattr(importlib.import_module("halotile._scipy.gpu.filters"), on_host.__name__)

    @functools.wraps(on_host)
    def either(input: Any, *args: Any, **kwargs: Any) -> Any:
        if type(input) is not np.ndarray and is_cupy(input):
            return on_gpu()(input, *args, **kwargs)
        return on_host(input, *args, **kwargs)

    return cast(F, either)


def either_library(module: str, name: str, on_host: Callable[..., Any]) -> Callable[..., Any]:
    """One that halotile lacks: cupyx's if an argument is a CuPy array, and else `on_host`."""

    @functools.wraps(on_host)
    def either(*args: Any, **kwargs: Any) -> Any:
        if not any(map(is_cupy, (*args, *kwargs.values()))):
            return on_host(*args, **kwargs)
        on_gpu = getattr(cupyx_ndimage(), name)
        return on_gpu(*map(_uploaded, args), **{k: _uploaded(v) for k, v in kwargs.items()})

    either.__module__, either.__qualname__ = module, name  # pickles find it there
    return either


def _uploaded(value: Any) -> Any:
    """`generate_binary_structure` takes no array, and so its result is SciPy's."""
    is_structure = isinstance(value, np.ndarray) and value.dtype == bool
    return sys.modules["cupy"].asarray(value) if is_structure else value
