"""From the shapes that a user gave to a problem, or to an error that says what is wrong."""

import functools
from collections.abc import Iterable

from halotile._core.elements import Element, result_type, sum_type
from halotile._core.integers import ceil_div
from halotile._ops.conv.options import LAYOUTS, Options, Pair
from halotile._ops.conv.problem import (
    Axis,
    ConvProblem,
    Strides,
    TransposedAxis,
    WeightFacts,
    row_axis,
)

_UNSET = Strides(0, 0, 0, 0)
_TAPS = {1: "k", 2: "kH, kW", 3: "kD, kH, kW"}


def out_channels(shape: tuple[int, ...], options: Options) -> int:
    """Of a weight of this shape, once that is checked."""
    (rank, transposed), groups = options.kind, options.groups
    if len(shape) != rank + 2 or not all(shape):
        channels = "Cin, Cout/groups" if transposed else "Cout, Cin/groups"
        raise ValueError(
            f"weight must have the shape ({channels}, {_TAPS[rank]}), each at least 1, not {shape}"
        )
    if shape[0] % groups:
        side = "inputs" if transposed else "outputs"
        raise ValueError(f"groups must divide weight's {shape[0]} {side}, but is {groups}")
    return shape[1] * groups if transposed else shape[0]


@functools.lru_cache(maxsize=1024)
def problem_of(
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    element: Element,
    facts: WeightFacts,
    options: Options,
    residual: bool = False,
) -> ConvProblem:
    """The problem for an `x` of this shape, with a result in C order. None is C order for `x`."""
    kind, layout, groups = options.kind, options.layout, options.groups
    if len(shape) - kind.rank not in (1, 2):
        raise ValueError(f"x must have the axes {layout} or {layout[1:]}, but has shape {shape}")
    batch, *sizes = (1, *shape)[-kind.rank - 2 :]
    channels = sizes.pop(-1 if options.channels_last else 0)
    first, second, *taps = facts.shape
    in_channels, out_channels = (
        (first // groups, second) if kind.transposed else (second, first // groups)
    )
    if channels != in_channels * groups:
        raise ValueError(_channel_mismatch(shape, facts, options, in_channels * groups))
    z, y, x = (Axis(1), Axis(1), *_axes(sizes, taps, options))[-3:]
    result = result_type(element, facts.element if facts.widens else None)
    problem = ConvProblem(
        batch,
        y,
        x,
        groups=groups,
        in_channels=in_channels,
        out_channels=out_channels,
        layout=LAYOUTS[2][options.channels_last],
        activation=options.activation,
        input_type=element,
        weight_type=facts.element,
        result_type=result,
        sum_type=sum_type(element, result),
        input_strides=_UNSET,
        result_strides=_UNSET,
        prepared=facts.prepared,
        evicted=facts.evicted,
        residual=residual,
        kind=kind,
        z=z,
    )
    return problem.reading(strides and with_every_axis(strides, options)).writing(None)


def with_every_axis(values: tuple[int, ...], options: Options, new: int = 0) -> tuple[int, ...]:
    """An array's shape or strides, with `new` for each axis that only algorithms see."""
    rank = len(options.stride)
    values = (new, *values)[-rank - 2 :]
    row = row_axis(options.channels_last)
    return (*values[:row], new, *values[row:]) if rank == 1 else values


def _axes(sizes: list[int], taps: list[int], options: Options) -> list[Axis]:
    paddings = options.padding or (None,) * len(sizes)
    axes = list(map(_axis, sizes, taps, options.stride, options.dilation, paddings))
    if options.output_padding is not None:
        pairs = zip(axes, options.output_padding, strict=True)
        axes = [TransposedAxis(*axis[:-1], axis.after - more) for axis, more in pairs]
        if not all(axis.size and axis.outputs for axis in axes):
            full = _crossed(axis.span(axis.size) * bool(axis.size) for axis in axes)
            raise ValueError(
                f"an x of {_crossed(sizes)} cells reaches {full} outputs, and padding "
                f"{options.padding} leaves none of them: pad less, or pass a larger x"
            )
    elif options.padding and not all(axis.outputs for axis in axes):
        padded = _crossed(axis.before + axis.size + axis.after for axis in axes)
        raise ValueError(
            f"the kernel spans {_crossed(axis.window for axis in axes)} cells, dilation included, "
            f"but the padded image has only {padded}: pad it more, or use a smaller kernel"
        )
    return axes


def _axis(size: int, taps: int, stride: int, dilation: int, padding: Pair | None) -> Axis:
    axis = Axis(size, taps, stride, dilation)
    if padding is None:
        missing = max(0, axis.span(ceil_div(size, stride)) - size)
        padding = missing // 2, missing - missing // 2
    return axis._replace(before=padding[0], after=padding[1])


def _crossed(sizes: Iterable[int]) -> str:
    return "×".join(map(str, sizes))


def _channel_mismatch(
    shape: tuple[int, ...], facts: WeightFacts, options: Options, needed: int
) -> str:
    counts = shape[-options.kind.rank - 1], shape[-1]  # if the channels come first, and last
    other = LAYOUTS[options.kind.rank][not options.channels_last]
    fits = counts[not options.channels_last] == needed
    return (
        f"x of shape {shape} has {counts[options.channels_last]} channels in layout "
        f"{options.layout}, but weight of shape {facts.shape} with groups={options.groups} "
        f"needs {needed}" + (f': if x is {other}, pass layout="{other}"' if fits else "")
    )
