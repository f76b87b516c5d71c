"""The operators in the namespace `halotile`, which graphs hold.

Users save exported programs, so the schemas are a stored format, and this is version 1. An
argument may be added at the end, with a default. Nothing else about them may change.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halotile._core.elements import BY_NAME, result_type
from halotile._ops.conv import options as conv_options
from halotile._ops.conv.options import LAYOUTS, Kind, Options
from halotile._ops.filters import api as filters
from halotile._ops.matvec import api as products
from halotile._ops.rank import api as ranks
from halotile.torch import _backend
from halotile.torch._team import on_team

SCHEMAS = {
    # `padding` is (before, after) for each axis in turn, or empty for "same". Only a transposed
    # layer has an `output_padding`. A `prepared` layer's weights may be kept packed, and its
    # algorithm may also be "as_pytorch", which follows `torch.backends.cudnn.allow_tf32`.
    "conv": "(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, Tensor? slope, "
    "int[] stride, int[] padding, int[] dilation, int[]? output_padding, int groups, "
    "bool channels_last, str? activation, str algorithm, bool prepared) -> Tensor",
    "matvec": "(Tensor matrix, Tensor x, str algorithm) -> Tensor",
    # `name` is that of the public function. `sizes` are its sizes or sigmas.
    "filter": "(Tensor x, str name, Tensor? kernel, float[] sizes, float truncate, str mode, "
    "str boundary, float cval, int[]? axes, str nan_policy, ScalarType dtype, str algorithm) "
    "-> Tensor",
}
_RANK_FILTERS = ("median_filter", "minimum_filter", "maximum_filter")


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    slope: Tensor | None,
    *settings: Any,
) -> Tensor:
    """The result has the type of `x`, and is contiguous."""
    *geometry, algorithm, prepared = settings
    parameters = _backend.Parameters(weight, bias, slope)
    options = _options(weight, slope, *geometry)
    return on_team(_backend.convolve, x, parameters, options, algorithm, prepared, residual)


def _fake_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    slope: Tensor | None,
    *settings: Any,
) -> Tensor:
    options = _options(weight, slope, *settings[:-2])
    rank, (first, second, *taps) = options.kind.rank, weight.shape
    if x.dim() - rank not in (1, 2):
        raise ValueError(f"x must have the axes {options.layout}, but has shape {tuple(x.shape)}")
    batch, inner = x.shape[: -rank - 1], x.shape[-rank - 1 :]
    given = inner[:-1] if options.channels_last else inner[1:]
    sizes = [
        _length(n, k, axis, options) for axis, (n, k) in enumerate(zip(given, taps, strict=True))
    ]
    channels = second * options.groups if options.kind.transposed else first
    return x.new_empty(
        *batch, *((*sizes, channels) if options.channels_last else (channels, *sizes))
    )


def _length(size: Any, taps: Any, axis: int, options: Options) -> Any:
    """Of the result. The sizes may be symbols, so nothing here compares them."""
    stride, reach = options.stride[axis], options.dilation[axis] * (taps - 1) + 1
    if options.padding is None:
        return (size + stride - 1) // stride
    padding = sum(options.padding[axis])
    if options.output_padding is None:
        return (size + padding - reach) // stride + 1
    return (size - 1) * stride + reach - padding + options.output_padding[axis]


def _options(
    weight: Tensor,
    slope: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int] | None,
    groups: int,
    channels_last: bool,
    activation: str | None,
) -> Options:
    kind = Kind(len(stride), output_padding is not None)
    if weight.dim() != kind.rank + 2:
        raise ValueError(f"weight must have {kind.rank + 2} axes, not {weight.dim()}")
    pairs = list(zip(padding[::2], padding[1::2], strict=True)) or "same"
    epilogue = activation if slope is None else (activation, slope)
    layout = LAYOUTS[kind.rank][channels_last]
    given = stride, pairs, dilation, groups, layout, epilogue, output_padding
    return conv_options.parse(kind, *given)[0]


def _matvec(matrix: Tensor, x: Tensor, algorithm: str) -> Tensor:
    result: Tensor = on_team(lambda: products.matvec(matrix, x, algorithm=algorithm))
    return result


def _fake_matvec(matrix: Tensor, x: Tensor, algorithm: str) -> Tensor:
    if matrix.dim() != 2 or not x.dim():
        raise ValueError("matrix must have shape (rows, cols), and x shape (..., cols)")
    return x.new_empty(*x.shape[:-1], len(matrix), dtype=result_dtype(x.dtype, matrix.dtype))


def _filter(
    x: Tensor,
    name: str,
    kernel: Tensor | None,
    sizes: Sequence[float],
    truncate: float,
    mode: str,
    boundary: str,
    cval: float,
    axes: Sequence[int] | None,
    nan_policy: str,
    dtype: torch.dtype,
    algorithm: str,
) -> Tensor:
    named = {"boundary": boundary, "cval": cval, "axes": axes, "nan_policy": nan_policy}
    options: dict[str, Any] = {**named, "algorithm": algorithm}
    parameters = [n if name == "gaussian_blur" or n % 1 else int(n) for n in sizes]
    window: Any = parameters[0] if len(parameters) == 1 else parameters or None
    if name in _RANK_FILTERS:
        function, options["footprint"] = getattr(ranks, name), kernel
    elif name in ("correlate", "convolve"):
        function, window = getattr(filters, name), kernel
        options |= {"mode": mode, "dtype": dtype}
    elif name == "gaussian_blur":
        function = filters.gaussian_blur
        options |= {"truncate": truncate, "dtype": dtype}
    elif name == "box_blur":
        function, options["dtype"] = filters.box_blur, dtype
    else:
        raise ValueError(f"halotile has no filter named {name!r}")
    result: Tensor = on_team(lambda: function(x, window, **options))
    return result.contiguous()


def _fake_filter(x: Tensor, name: str, kernel: Tensor | None, *settings: Any) -> Tensor:
    _, _, mode, _, _, axes, _, dtype, _ = settings
    shape = list(x.shape)
    if kernel is not None and mode != "same":
        for axis, taps in zip(range(x.dim()) if axes is None else axes, kernel.shape, strict=True):
            shape[axis] += taps - 1 if mode == "full" else 1 - taps
    return x.new_empty(shape, dtype=dtype)


def _results() -> dict[tuple[torch.dtype, torch.dtype | None], torch.dtype]:
    types = {getattr(torch, name): each for name, each in BY_NAME.items() if hasattr(torch, name)}
    weights = {None: None, **types}
    return {
        (x, weight): getattr(torch, result_type(types[x], weights[weight]).name)
        for x in types
        for weight in weights
    }


_RESULTS = _results()


def result_dtype(x: torch.dtype, weight: torch.dtype | None = None) -> torch.dtype:
    if (x, weight) not in _RESULTS:
        raise TypeError(f"tensors must hold real numbers, not {x} with {weight}")
    return _RESULTS[x, weight]


_LIBRARY = torch.library.Library("halotile", "DEF")  # type: ignore[no-untyped-call]
for _name, _real, _fake in (
    ("conv", _conv, _fake_conv),
    ("matvec", _matvec, _fake_matvec),
    ("filter", _filter, _fake_filter),
):
    _LIBRARY.define(_name + SCHEMAS[_name], tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
    _LIBRARY.impl(_name, _real, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"halotile::{_name}", _fake, lib=_LIBRARY)
