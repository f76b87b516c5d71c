"""The baseline: copy every window into a column buffer, and let BLAS multiply it."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from halotile._core import arrays
from halotile._core.elements import Array, cast
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._ops.conv.cpu import costs
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.reference import activate
from halotile._ops.conv.weights import Runner, Weights

_IDLE_PADDING = 1 << 24  # cells of zeros, beyond the buffer's own, that a padded copy may hold


def schedule(p: ConvProblem, cpu: Cpu) -> Schedule:
    padded = math.prod(axis.before + axis.size + axis.after for axis in p.axes)
    one = p._replace(batch=1)
    idle = (padded - one.input_pixels - one.pixels * p.taps) * p.groups * p.in_channels
    if idle > _IDLE_PADDING:
        raise Unsuitable(
            f"it pads a copy of the image, here with {idle:,} cells that no window reads, "
            f"and the limit is {_IDLE_PADDING:,}"
        )
    one_image = 0 if p.pointwise else p.im2col_bytes // max(p.batch, 1)
    return Schedule({}, costs.im2col(p, cpu), one_image)


def build(plan: Plan) -> Runner:
    p: ConvProblem = plan.problem
    nhwc = p.layout == "NHWC"

    def pack(weights: Weights) -> Array:
        """(group, output, K), with K in the order in which this layout holds a window."""
        plain = cast(weights.plain, p.sum_type)
        ordered = np.moveaxis(plain, 1, -1) if nhwc else plain
        return np.ascontiguousarray(ordered).reshape(p.groups, p.out_channels, -1)

    def run(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        matrix = weights.packed(("im2col", p.layout, p.sum_type), pack)
        bias, slope = (
            t if nhwc else t.reshape(-1, *[1] * len(p.axes)) for t in weights.terms(p.sum_type)
        )
        direct = p.result_type == p.sum_type and out[0].flags.c_contiguous
        with np.errstate(all="ignore"):
            for n in range(p.batch):
                sums = out[n] if direct else arrays.empty(out[n].shape, p.sum_type)
                columns = _columns(p, cast(x[n], p.sum_type))
                if nhwc:
                    target = sums.reshape(-1, p.groups, p.out_channels).transpose(1, 0, 2)
                    np.matmul(columns, matrix.transpose(0, 2, 1), out=target)
                else:
                    np.matmul(matrix, columns, out=sums.reshape(p.groups, p.out_channels, -1))
                if weights.bias is not None:
                    sums += bias
                if residual is not None:
                    sums += cast(residual[n], p.sum_type)
                activate(sums, p.activation, slope)
                if not direct:
                    out[n] = cast(sums, p.result_type).view(out.dtype)

    return run


def _columns(p: ConvProblem, image: Array) -> Array:
    """(group, pixel, K) for NHWC and (group, K, pixel) for NCHW, so that runs stay long."""
    nhwc = p.layout == "NHWC"
    edges = [(axis.before, axis.after) for axis in p.axes]
    if any(map(any, edges)):
        image = np.pad(image, [*edges, (0, 0)] if nhwc else [(0, 0), *edges])
    image, rank = image if nhwc else np.moveaxis(image, 0, -1), len(p.axes)
    windows = sliding_window_view(image, [a.window for a in p.axes], tuple(range(rank)))
    strides = [slice(None, None, axis.stride) for axis in p.axes]
    dilations = [slice(None, None, axis.dilation) for axis in p.axes]
    windows = windows[*strides, :, *dilations]
    windows = windows.reshape(
        *windows.shape[:rank], p.groups, p.in_channels, *windows.shape[-rank:]
    )
    pixels, group, channel, taps = range(rank), rank, rank + 1, range(rank + 2, 2 * rank + 2)
    order = (group, *pixels, *taps, channel) if nhwc else (group, channel, *taps, *pixels)
    columns = windows.transpose(order)
    if not columns.flags.c_contiguous:
        columns, windows = arrays.empty(columns.shape, p.sum_type), columns
        columns[...] = windows
    depth = p.in_channels * p.taps
    return columns.reshape((p.groups, -1, depth) if nhwc else (p.groups, depth, -1))


METHOD = Method("im2col", "cpu", schedule, build, automatic=False)
