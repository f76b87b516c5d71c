"""The options of a layer, checked and put into one form."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from halotile._core import arguments

MAX_PADDING = 1 << 16
MAX_STEP = 1 << 20  # of a stride or a dilation
# By the number of spatial axes: with the channels first, which is the default, and last.
LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}

Pair: TypeAlias = tuple[int, int]
_ACTIVATIONS = "None, 'relu', 'relu6', 'silu' or ('leaky_relu', slope)"
_COUNTS = {1: "one value", 2: "one value or a pair", 3: "one value or three"}


class Kind(NamedTuple):
    """Which of the six layers."""

    rank: int
    transposed: bool = False

    @property
    def function_name(self) -> str:
        return f"conv{'_transpose' * self.transposed}{self.rank}d"

    @property
    def class_name(self) -> str:
        return f"Conv{'Transpose' * self.transposed}{self.rank}d"


class Options(NamedTuple):
    """Each tuple has an entry for each spatial axis."""

    stride: tuple[int, ...]
    padding: tuple[Pair, ...] | None  # None is "same", which depends on the image
    dilation: tuple[int, ...]
    groups: int
    layout: str
    activation: str | None  # a leaky ReLU's slopes are kept with the weights
    output_padding: tuple[int, ...] | None = None  # None unless the layer is transposed

    @property
    def kind(self) -> Kind:
        return Kind(len(self.stride), self.output_padding is not None)

    @property
    def channels_last(self) -> bool:
        return self.layout[-1] == "C"


def parse(
    kind: Kind,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    layout: Any,
    activation: Any,
    output_padding: Any = 0,
) -> tuple[Options, Any]:
    """The options, and the slope as it was given."""
    (name, slope), rank = _activation(activation), kind.rank
    options = Options(
        _integers(stride, "stride", rank, 1, MAX_STEP),
        _padding(padding, kind),
        _integers(dilation, "dilation", rank, 1, MAX_STEP),
        arguments.integer(groups, "groups", 1),
        arguments.one_of(layout, "layout", LAYOUTS[rank]),
        name,
    )
    if kind.transposed:
        options = options._replace(output_padding=_output_padding(output_padding, options))
    return options, slope


def _each(value: Any, name: str, count: int) -> tuple[Any, ...]:
    if type(value) is int or (type(value) is not tuple and _is_scalar(value)):
        return (value,) * count
    if len(value) not in (1, count):
        advice = ": for (before, after), pass ((before, after),)" * (
            name == "padding" and count == 1
        )
        raise ValueError(f"{name} must be {_COUNTS[count]}, not {value!r}{advice}")
    return tuple(value) * (count // len(value))


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, (tuple, list)) and np.ndim(value) == 0


def _integers(value: Any, name: str, count: int, least: int, most: int) -> tuple[Any, ...]:
    if type(value) is int and least <= value <= most:  # the usual case, at a fifth of the cost
        return (value,) * count
    return tuple([arguments.integer(each, name, least, most) for each in _each(value, name, count)])


def _padding(value: Any, kind: Kind) -> tuple[Pair, ...] | None:
    if type(value) is int and 0 <= value <= MAX_PADDING:
        return ((value, value),) * kind.rank
    if isinstance(value, str):
        if kind.transposed:
            raise ValueError(
                f"padding crops a transposed layer's result, so it must be numbers, not {value!r}"
            )
        same = arguments.one_of(value, "padding given by name", ("same", "valid")) == "same"
        return None if same else ((0, 0),) * kind.rank
    sides = _each(value, "padding", kind.rank)
    return tuple([_integers(each, "padding", 2, 0, MAX_PADDING) for each in sides])


def _output_padding(value: Any, options: Options) -> tuple[int, ...]:
    extra = _integers(value, "output_padding", len(options.stride), 0, MAX_STEP)
    if any(
        n >= max(steps) for n, *steps in zip(extra, options.stride, options.dilation, strict=True)
    ):
        raise ValueError(
            f"output_padding must be less than the stride {options.stride} or the dilation "
            f"{options.dilation} along each axis, not {value!r}"
        )
    return extra


def _activation(value: Any) -> tuple[str | None, Any]:
    # Not a `match`, which `torch.compile` cannot read in every release.
    if value is None:
        return None, None
    if isinstance(value, str):
        if value in ("relu", "relu6", "silu"):
            return str(value), None
    elif isinstance(value, Sequence) and len(value) == 2:
        name, slope = value
        if isinstance(name, str) and name == "leaky_relu" and slope is not None:
            return "leaky_relu", slope
    raise ValueError(f"activation must be {_ACTIVATIONS}, not {value!r}")
