"""Putting halotile's filters in the place of SciPy's, for every library in the process."""

import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from halotile._scipy import binary, derivatives, grey, kernels, lines, planes, ranks, signals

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
    ranks.maximum_filter,
    ranks.maximum_filter1d,
    ranks.median_filter,
    ranks.minimum_filter,
    ranks.minimum_filter1d,
    ranks.percentile_filter,
    ranks.rank_filter,
    grey.black_tophat,
    grey.grey_closing,
    grey.grey_dilation,
    grey.grey_erosion,
    grey.grey_opening,
    grey.morphological_gradient,
    grey.white_tophat,
    binary.binary_closing,
    binary.binary_dilation,
    binary.binary_erosion,
    binary.binary_opening,
)
SIGNAL = (
    planes.convolve2d,
    planes.correlate2d,
    signals.convolve,
    signals.correlate,
    signals.fftconvolve,
    signals.oaconvolve,
)

# SciPy's own functions stay whole, so that whoever kept one can still call and pickle it.
_LEFT_ALONE = ("halotile.", "scipy.ndimage._", "scipy.signal._")
# These hold no function. They fetch each on demand, from a module that is left alone.
_DEPRECATED = {
    "scipy.ndimage.filters": NDIMAGE,
    "scipy.ndimage.morphology": NDIMAGE,
    "scipy.signal.signaltools": SIGNAL,
}

_replaced: dict[Any, Any] = {}  # what each of ours last took the place of, for a patch on a patch


class _Holder(NamedTuple):
    """A name in a module, and the function that it is bound to."""

    module: str
    name: str
    function: Any
    namespace: dict[str, Any]


class _Patch:
    """In force from the moment that it is made, until a `with` block on it ends."""

    def __init__(self, pairs: list[tuple[Any, Any]], aliases: bool) -> None:
        self._aliases = aliases
        self._theirs = {ours: theirs for theirs, ours in pairs if theirs is not ours}
        self._names = {ours: ours.__name__ for ours in self._theirs}
        self._had_ours = {each[:2] for each in _holders(self._names, aliases)}
        ours_for = {theirs: ours for ours, theirs in self._theirs.items()}
        for each in _holders({theirs: ours.__name__ for theirs, ours in ours_for.items()}, aliases):
            each.namespace[each.name] = ours_for[each.function]
        self._added = list(_missing_names())
        for each in self._added:
            each.namespace[each.name] = each.function

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        for each in self._added:
            each.namespace.pop(each.name, None)
        for each in _holders(self._names, self._aliases):  # also in modules imported meanwhile
            if each[:2] not in self._had_ours:
                each.namespace[each.name] = self._theirs[each.function]
        self._names, self._added = {}, []


def patch_scipy(*, aliases: bool = False) -> _Patch:
    """Make `scipy.ndimage` and `scipy.signal` run on halotile, for other libraries' calls too.

    That includes modules that have already done `from scipy.ndimage import gaussian_filter`, and
    with `aliases=True` those that imported a function under another name.
    The patch stays, unless it is used as a context manager: `with halotile.patch_scipy(): ...`
    """
    if not isinstance(aliases, bool):
        raise TypeError(f"aliases must be True or False, not {aliases!r}")
    pairs = []
    for name, functions in (("ndimage", NDIMAGE), ("signal", SIGNAL)):
        importlib.import_module(f"halotile.{name}")
        try:
            module = importlib.import_module(f"scipy.{name}")
        except ImportError as error:
            raise ImportError("patch_scipy has nothing to patch: pip install scipy") from error
        for ours in functions:
            if (found := getattr(module, ours.__name__)) is not ours:
                _replaced[ours] = found
            pairs.append((_replaced.get(ours, found), ours))
    return _Patch(pairs, aliases)


def _holders(names: dict[Any, str], aliases: bool) -> Iterator[_Holder]:
    """Where modules hold these functions, under these names or any. No lazy module is woken."""
    known = {id(function): name for function, name in names.items()}
    own_names = set(known.values())
    for key, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and not key.startswith(_LEFT_ALONE):
            namespace = object.__getattribute__(module, "__dict__")
            for name in list(namespace) if aliases else own_names & namespace.keys():
                value = namespace.get(name)
                if id(value) in known and (aliases or known[id(value)] == name):
                    yield _Holder(key, name, value, namespace)


def _missing_names() -> Iterator[_Holder]:
    """Those that SciPy's deprecated modules offer and do not hold."""
    for key, functions in _DEPRECATED.items():
        namespace = vars(sys.modules[key]) if key in sys.modules else {}
        for ours in functions:
            if ours.__name__ in namespace.get("__all__", ()) and ours.__name__ not in namespace:
                yield _Holder(key, ours.__name__, ours, namespace)
