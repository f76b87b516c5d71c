"""The options of a layer, checked and put into one form."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from halotile._core import arguments

MAX_PADDING = 1 << 16
MAX_STEP = 1 << 20  # of a stride or a dilation

Pair: TypeAlias = tuple[int, int]
_ACTIVATIONS = "None, 'relu', 'relu6', 'silu' or ('leaky_relu', slope)"


class Options(NamedTuple):
    stride: Pair
    padding: tuple[Pair, Pair] | None  # None is "same", which depends on the image
    dilation: Pair
    groups: int
    layout: str
    activation: str | None  # a leaky ReLU's slopes are kept with the weights


def parse(
    stride: Any, padding: Any, dilation: Any, groups: Any, layout: Any, activation: Any
) -> tuple[Options, Any]:
    """The options, and the slope as it was given."""
    name, slope = _activation(activation)
    options = Options(
        _pair(stride, "stride", 1, MAX_STEP),
        _padding(padding),
        _pair(dilation, "dilation", 1, MAX_STEP),
        arguments.integer(groups, "groups", 1),
        arguments.one_of(layout, "layout", ("NCHW", "NHWC")),
        name,
    )
    return options, slope


def _two(value: Any, name: str) -> tuple[Any, Any]:
    if type(value) is int or (type(value) is not tuple and _is_scalar(value)):
        return value, value
    if len(value) not in (1, 2):
        raise ValueError(f"{name} must be one value or a pair, not {value!r}")
    return value[0], value[-1]


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, tuple | list) and np.ndim(value) == 0


def _pair(value: Any, name: str, least: int, most: int) -> Pair:
    if type(value) is int and least <= value <= most:  # the usual case, at a fifth of the cost
        return value, value
    first, second = _two(value, name)
    return arguments.integer(first, name, least, most), arguments.integer(second, name, least, most)


def _padding(value: Any) -> tuple[Pair, Pair] | None:
    if isinstance(value, str):
        same = arguments.one_of(value, "padding given by name", ("same", "valid")) == "same"
        return None if same else ((0, 0), (0, 0))
    rows, columns = _two(value, "padding")
    return _pair(rows, "padding", 0, MAX_PADDING), _pair(columns, "padding", 0, MAX_PADDING)


def _activation(value: Any) -> tuple[str | None, Any]:
    match value:
        case None:
            return None, None
        case str("relu" | "relu6" | "silu"):
            return str(value), None
        case [str("leaky_relu"), slope] if slope is not None:
            return "leaky_relu", slope
    raise ValueError(f"activation must be {_ACTIVATIONS}, not {value!r}")
