"""PyTorch's six convolution modules, seen alike."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from halotile._ops.conv.options import LAYOUTS, Kind, Options, parse

CLASSES: dict[Any, Kind] = {
    nn.Conv1d: Kind(1),
    nn.Conv2d: Kind(2),
    nn.Conv3d: Kind(3),
    nn.ConvTranspose1d: Kind(1, transposed=True),
    nn.ConvTranspose2d: Kind(2, transposed=True),
    nn.ConvTranspose3d: Kind(3, transposed=True),
}
CONVOLUTIONS = tuple(CLASSES)


def base_of(conv: nn.Module) -> Any:
    """Which of the six it is, or comes of."""
    for base in CONVOLUTIONS:
        if isinstance(conv, base):
            return base
    raise TypeError(f"{type(conv).__name__} is no convolution")


def rank_of(conv: nn.Module) -> int:
    return CLASSES[base_of(conv)].rank


def has_standard_forward(module: nn.Module) -> bool:
    return isinstance(module, CONVOLUTIONS) and type(module).forward is base_of(module).forward


def holds(conv: nn.Module, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether these are its own parameters, and were not computed for this call."""
    return conv._parameters.get("weight") is weight and conv._parameters.get("bias") is bias


def settings_of(conv: Any) -> tuple[Any, ...]:
    geometry = conv.stride, conv.padding, conv.dilation, conv.output_padding
    return *geometry, conv.groups, conv.padding_mode


def options_of(conv: Any, zeros: tuple[int, ...] | None = None) -> Options | str:
    """For an input that is padded already, unless it is with zeros. `zeros` are more of those."""
    kind = CLASSES[base_of(conv)]
    if conv.transposed and conv.padding_mode != "zeros":
        return "PyTorch refuses its padding_mode"
    if conv.padding_mode != "zeros":
        cells = [0] * 2 * kind.rank
    elif isinstance(conv.padding, str):
        cells = conv._reversed_padding_repeated_twice
    else:
        each = [conv.padding] if isinstance(conv.padding, int) else conv.padding
        cells = [n for n in reversed(each) for _ in range(2)] * (kind.rank // len(each))
    if zeros:
        cells = [own + more for own, more in zip(cells, zeros, strict=True)]
    padding = [(cells[n], cells[n + 1]) for n in range(len(cells) - 2, -1, -2)]
    return checked(kind, conv.stride, padding, conv.dilation, conv.groups, conv.output_padding)


def checked(
    kind: Kind, stride: Any, padding: Any, dilation: Any, groups: Any, output_padding: Any
) -> Options | str:
    """With the channels first. Or what is past halotile's limits, or wrong."""
    layout = LAYOUTS[kind.rank][0]
    try:
        return parse(kind, stride, padding, dilation, groups, layout, None, output_padding)[0]
    except (TypeError, ValueError) as error:
        return f"halotile cannot take its options: {error}"


def convolve(conv: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """As PyTorch does it."""
    base = base_of(conv)
    if not conv.transposed:
        return base._conv_forward(conv, x, weight, bias)
    if conv.padding_mode != "zeros":
        return base.forward(conv, x)  # which raises
    geometry = conv.stride, conv.padding, conv.output_padding, conv.groups, conv.dilation
    return getattr(functional, CLASSES[base].function_name)(x, weight, bias, *geometry)
