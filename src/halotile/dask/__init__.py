"""Lazy forms of the filters, `conv2d` and `matvec`, for Dask arrays.

Each takes the arguments of its namesake in `halotile`, except `out`, checks them at once, and
returns a Dask array. A task runs on one thread: the scheduler decides how many run at a time.
"""

try:
    import dask.array as _  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"halotile.dask needs {error.name}: pip install 'halotile[dask]'", name=error.name
    ) from error

from halotile.dask._conv import conv2d, conv3d
from halotile.dask._filters import box_blur, convolve, correlate, gaussian_blur
from halotile.dask._matvec import matvec
from halotile.dask._rank import maximum_filter, median_filter, minimum_filter

__all__ = [
    "box_blur",
    "conv2d",
    "conv3d",
    "convolve",
    "correlate",
    "gaussian_blur",
    "matvec",
    "maximum_filter",
    "median_filter",
    "minimum_filter",
]
