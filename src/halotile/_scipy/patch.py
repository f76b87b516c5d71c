"""Putting halotile's filters in the place of SciPy's, for every library in the process."""

import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from halotile._scipy import derivatives, kernels, lines, planes

NDIMAGE = (
    kernels.convolve,
    kernels.correlate,
    lines.convolve1d,
    lines.correlate1d,
    lines.gaussian_filter,
    lines.gaussian_filter1d,
    lines.uniform_filter,
    lines.uniform_filter1d,
    derivatives.gaussian_gradient_magnitude,
    derivatives.gaussian_laplace,
    derivatives.laplace,
    derivatives.prewitt,
    derivatives.sobel,
)
SIGNAL = (planes.convolve2d, planes.correlate2d)

# SciPy's own functions stay whole, so that whoever kept one can still call and pickle it.
_LEFT_ALONE = ("halotile.", "scipy.ndimage._", "scipy.signal._")


class _Patch:
    """In force from the moment that it is made, until a `with` block on it ends."""

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        self._pairs = [(theirs, ours) for theirs, ours in pairs if theirs is not ours]
        self._had_ours = {
            (module, ours.__name__)
            for _, ours in self._pairs
            for module, _ in _holders(ours, ours.__name__)
        }
        for theirs, ours in self._pairs:
            for _, namespace in _holders(theirs, ours.__name__):
                namespace[ours.__name__] = ours

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        for theirs, ours in self._pairs:  # also in modules that were imported meanwhile
            for module, namespace in _holders(ours, ours.__name__):
                if (module, ours.__name__) not in self._had_ours:
                    namespace[ours.__name__] = theirs
        self._pairs = []


def patch_scipy() -> _Patch:
    """Make `scipy.ndimage` and `scipy.signal` run on halotile, for other libraries' calls too.

    That includes modules that have already done `from scipy.ndimage import gaussian_filter`.
    The patch stays, unless it is used as a context manager: `with halotile.patch_scipy(): ...`
    """
    pairs = []
    for name, functions in (("ndimage", NDIMAGE), ("signal", SIGNAL)):
        importlib.import_module(f"halotile.{name}")
        try:
            module = importlib.import_module(f"scipy.{name}")
        except ImportError as error:
            raise ImportError("patch_scipy has nothing to patch: pip install scipy") from error
        pairs += [(getattr(module, ours.__name__), ours) for ours in functions]
    return _Patch(pairs)


def _holders(function: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The modules that hold `function` under that name. A lazy module is not woken."""
    for key, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and not key.startswith(_LEFT_ALONE):
            namespace = object.__getattribute__(module, "__dict__")
            if namespace.get(name) is function:
                yield key, namespace
