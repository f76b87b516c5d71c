"""The routine that ends sums which wait in scratch memory, for a result with any strides."""

from typing import NamedTuple

from halotile._core.machine import Target
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.values import transpose
from halotile._ops.conv.cpu.epilogue import Epilogue, Finisher
from halotile._ops.conv.cpu.frame import Contiguous, Frame, contiguous_axis
from halotile._ops.conv.problem import ConvProblem


def store(
    k: Kernel,
    sums: Pointer,
    pitch: Int,
    offset: Value,
    step: Int,
    pixels: Int,
    channel: Value,
    channels: Int,
) -> None:
    """End a row of sums, `pitch` bytes apart, whose first goes to `offset` and the next by `step`.

    Whole squares of lanes × lanes sums are read, so the buffer needs that much slack.
    """
    arguments = (sums, pitch, offset, step, pixels, channel, channels)
    k.call_address(k.params(Frame).store_row, k.call, *arguments)


class _Storer(NamedTuple):
    epilogue: Epilogue
    contiguous: Contiguous
    channel_step: int  # 1, or a depthwise layer's multiplier
    spaced: bool  # whether pixels have gaps, as a phase's do, and still lie nearer than channels


def storer(p: ConvProblem, target: Target, column_step: int = 1, channel_step: int = 1) -> int:
    """The address of the routine for rows of sums that are so many columns and channels apart."""
    along = contiguous_axis(p.result_strides, p.result_type, column_step, channel_step)
    spaced = along == "neither" and p.result_strides.has_planes
    return compiled(store_row, _Storer(Epilogue.of(p), along, channel_step, spaced), target)


def store_row(
    k: Kernel,
    spec: _Storer,
    call: Value,
    address: Value,
    pitch: Value,
    offset: Value,
    step: Value,
    pixels: Value,
    channel: Value,
    channels: Value,
) -> None:
    element, finisher = spec.epilogue.sums, Finisher(k, spec.epilogue)
    lanes, stride = k.target.lanes(element), k.params(Frame).result.channel * spec.channel_step

    def sums(pixel: Int) -> Pointer:
        return k.pointer(address + pixel * pitch, element)

    if spec.contiguous == "pixels" or spec.spaced:
        apart, square = step if spec.spaced else None, k.stack(element, lanes * lanes)
        with k.loop(0, channels, lanes) as first:
            for i, count in k.strips(pixels, lanes):
                rows = [sums(k.opaque(i) + n).load(first, lanes) for n in range(lanes)]
                for n, vector in enumerate(transpose(rows)):
                    square.store(n * lanes, vector)
                with k.loop(first, channels.min(first + lanes)) as c:
                    vector, at = square.load((c - first) * lanes, lanes), c * stride + i * step
                    own = channel + c * spec.channel_step
                    finisher.pixels(own, vector, offset + at, count, apart)
        return
    with k.loop(pixels) as i:
        if spec.contiguous == "channels":
            for c, count in k.strips(channels, lanes):
                end = finisher.channels(channel + c, lanes, count)
                end(sums(i).load(c, lanes), offset + i * step + c * stride)
        else:
            with k.loop(channels) as c:
                at = offset + i * step + c * stride
                finisher.pixels(channel + c * spec.channel_step, sums(i)[c], at, None)
