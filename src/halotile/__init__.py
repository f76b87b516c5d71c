"""Tiled convolution, filter and matrix-vector kernels.

Every name is loaded on first use, so that importing the package costs next to nothing.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = [
    "Algorithm",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "box_blur",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolve",
    "correlate",
    "explain",
    "gaussian_blur",
    "get_num_threads",
    "matvec",
    "maximum_filter",
    "median_filter",
    "minimum_filter",
    "patch_scipy",
    "set_num_threads",
    "tune",
]

if TYPE_CHECKING:
    from halotile._core.plan import Algorithm
    from halotile._core.threads import get_num_threads, set_num_threads
    from halotile._ops.conv.functions import (
        conv1d,
        conv2d,
        conv3d,
        conv_transpose1d,
        conv_transpose2d,
        conv_transpose3d,
    )
    from halotile._ops.conv.layers import (
        Conv1d,
        Conv2d,
        Conv3d,
        ConvTranspose1d,
        ConvTranspose2d,
        ConvTranspose3d,
    )
    from halotile._ops.filters.api import box_blur, convolve, correlate, gaussian_blur
    from halotile._ops.matvec.api import matvec
    from halotile._ops.rank.api import maximum_filter, median_filter, minimum_filter
    from halotile._planning.explanation import explain
    from halotile._planning.tuner import tune
    from halotile._scipy.patch import patch_scipy
else:
    _HOMES = {
        "Algorithm": "_core.plan",
        "Conv1d": "_ops.conv.layers",
        "Conv2d": "_ops.conv.layers",
        "Conv3d": "_ops.conv.layers",
        "ConvTranspose1d": "_ops.conv.layers",
        "ConvTranspose2d": "_ops.conv.layers",
        "ConvTranspose3d": "_ops.conv.layers",
        "box_blur": "_ops.filters.api",
        "conv1d": "_ops.conv.functions",
        "conv2d": "_ops.conv.functions",
        "conv3d": "_ops.conv.functions",
        "conv_transpose1d": "_ops.conv.functions",
        "conv_transpose2d": "_ops.conv.functions",
        "conv_transpose3d": "_ops.conv.functions",
        "convolve": "_ops.filters.api",
        "correlate": "_ops.filters.api",
        "explain": "_planning.explanation",
        "gaussian_blur": "_ops.filters.api",
        "get_num_threads": "_core.threads",
        "matvec": "_ops.matvec.api",
        "maximum_filter": "_ops.rank.api",
        "median_filter": "_ops.rank.api",
        "minimum_filter": "_ops.rank.api",
        "patch_scipy": "_scipy.patch",
        "set_num_threads": "_core.threads",
        "tune": "_planning.tuner",
    }
    _SUBMODULES = ("dask", "emulator", "ndimage", "signal", "torch")

    def __getattr__(name):
        if name in _SUBMODULES:
            return _import_module(f"halotile.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'halotile' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"halotile.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return [*__all__, "__version__"]


del TYPE_CHECKING
