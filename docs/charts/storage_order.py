"""Draws docs/images/storage-order.png: a naive matrix-vector loop and halotile's, in both orders.

python docs/charts/storage_order.py
"""

import functools
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import halotile
from halotile._bench.limits import Gauges
from halotile._core import system, timing
from halotile._core.elements import float32
from halotile._core.machine import this_cpu
from halotile._cpu.compiler import compiled
from halotile._cpu.pool import Job

SIDES = (512, 1024, 2048, 4096, 8192)
ORDERS = {"C": ("row-major", "-o"), "F": ("column-major", "--s")}
ROUNDS = 3


class Shape(NamedTuple):
    cols: int
    row_stride: int  # elements
    col_stride: int


def row_after_row(k, _):
    """The textbook loop, compiled like every other kernel. A task is a row."""
    matrix, x, out = k.arrays(float32, float32, float32)
    g = k.params(Shape)
    total = k.variable(k.constant(0, float32))
    with k.loop(g.cols) as col:
        total.add_product(matrix[k.task * g.row_stride + col * g.col_stride], x[col])
    out[k.task] = total


def naive(matrix, x):
    out = np.empty(len(matrix), np.float32)
    shape = Shape(len(x), *(stride // matrix.itemsize for stride in matrix.strides))
    kernel = compiled(row_after_row, None, this_cpu().target)
    Job(kernel, shape, tasks=len(matrix), seconds=1e-9 * matrix.size)(matrix, x, out)
    return out


def measure(products):
    """GB/s by product and order, for each side. Rounds are interleaved, and the median counts."""
    speeds = {(name, order): [] for name in products for order in ORDERS}
    for side in SIDES:
        values = np.random.default_rng(0).random((side, side), np.float32)
        x, seconds = values[0].copy(), {key: [] for key in speeds}
        for number in range(ROUNDS):
            for name, order in speeds:
                matrix = values if order == "C" else values.T
                call = functools.partial(products[name], matrix, x)
                if number == 0:
                    np.testing.assert_allclose(call(), np.einsum("rc,c", matrix, x), rtol=1e-4)
                seconds[name, order].append(timing.seconds_per_call(call, 0.02))
        for key, times in seconds.items():
            speeds[key].append(values.nbytes / statistics.median(times) / 1e9)
    return speeds


def draw(speeds, bandwidth):
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for (name, order), line in speeds.items():
        label, style = ORDERS[order]
        colour = "tab:blue" if name == "halotile" else "tab:orange"
        axes.loglog(SIDES, line, style, color=colour, label=f"{name}, {label}")
    axes.axhline(bandwidth, color="grey", linewidth=1, label="reading from memory")
    axes.set_xticks(SIDES, [f"{side}²\n{4 * side**2 >> 20} MB" for side in SIDES])
    ticks = (0.3, 1, 3, 10, 30, 100)
    axes.set_yticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_ylabel("GB/s of a float32 matrix")
    cpu = this_cpu()
    axes.set_title(f"{system.cpu_model()}, {cpu.target.name}, {cpu.threads} threads", size=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    speeds = measure({"halotile": halotile.matvec, "naive loop": naive})
    figure = draw(speeds, Gauges().limits().bytes / 1e9)
    figure.savefig(Path(__file__).parent.parent / "images" / "storage-order.png", dpi=110)
