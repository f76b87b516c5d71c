"""The filters as plain NumPy in float64: slow, and obviously right. It shares no code with them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from halotile._core.elements import Array, cast, float64

_PAD_MODES: dict[str, Any] = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
}


def correlate(
    x: Array,
    kernel: Array,
    *,
    mode: str = "same",
    boundary: str = "constant",
    cval: float = 0.0,
    axes: Sequence[int] | None = None,
    nan_policy: str = "propagate",
    flip: bool = False,
) -> Array:
    x, kernel = cast(np.asarray(x), float64), cast(np.asarray(kernel), float64)
    axes = range(x.ndim) if axes is None else axes
    kernel = np.flip(kernel) if flip else kernel
    widths = [(0, 0)] * x.ndim
    for axis, taps in zip(axes, kernel.shape, strict=True):
        centre = (taps - 1) // 2 if flip else taps // 2
        same = (centre, taps - 1 - centre)
        widths[axis] = {"same": same, "full": (taps - 1, taps - 1), "valid": (0, 0)}[mode]

    def filtered(cells: Array, fill: float) -> Array:
        if boundary in _PAD_MODES:
            padded = np.pad(cells, widths, _PAD_MODES[boundary])
        else:
            padded = np.pad(cells, widths, constant_values=fill if boundary == "constant" else 0)
        total: Any = 0.0
        for tap in np.ndindex(kernel.shape):
            window = [slice(None)] * x.ndim
            for axis, t, taps in zip(axes, tap, kernel.shape, strict=True):
                window[axis] = slice(t, padded.shape[axis] - (taps - 1 - t))
            total = total + kernel[tap] * padded[tuple(window)]
        return np.asarray(total)

    with np.errstate(all="ignore"):
        if nan_policy == "propagate" and boundary != "renormalize":
            return filtered(x, cval)
        present = ~np.isnan(x) if nan_policy == "omit" else np.ones(x.shape, bool)
        used = filtered(present.astype(np.float64), 1)
        return np.asarray(filtered(np.where(present, x, 0), cval) / used * kernel.sum())


def convolve(x: Array, kernel: Array, **options: Any) -> Array:
    return correlate(x, kernel, flip=True, **options)


def box_blur(x: Array, size: Any, *, boundary: str = "reflect", **options: Any) -> Array:
    kernel = np.ones(np.broadcast_to(size, len(options.get("axes") or np.shape(x))))
    return correlate(x, kernel, boundary=boundary, **options) / kernel.size


def gaussian_blur(
    x: Array, sigma: Any, *, truncate: float = 4.0, boundary: str = "reflect", **options: Any
) -> Array:
    factors = []
    for deviation in np.broadcast_to(sigma, len(options.get("axes") or np.shape(x))):
        radius = int(truncate * deviation + 0.5)
        distance = np.arange(-radius, radius + 1)
        factors.append(np.exp(-(distance**2) / (2 * deviation**2)) if radius else np.ones(1))
    kernel = functools.reduce(np.multiply.outer, factors)
    return correlate(x, kernel / kernel.sum(), boundary=boundary, **options)


def rounded(values: Array, dtype: Any) -> Array:
    """As an integer type: half to even, saturating, and 0 for NaN. bool holds 0 and 1."""
    kind = np.dtype(dtype)
    low, high = (0, 1) if kind == np.bool_ else (np.iinfo(kind).min, np.iinfo(kind).max)
    whole = np.rint(np.nan_to_num(values, nan=0.0)).ravel().tolist()
    return np.array([min(max(int(v), low), high) for v in whole], kind).reshape(values.shape)
