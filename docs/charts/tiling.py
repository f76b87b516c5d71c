"""Draws the pictures of docs/tiling.md, as docs/images/tiling-*.png.

python docs/charts/tiling.py
"""

from pathlib import Path

import numpy as np

import halotile
from halotile import Algorithm
from halotile._planning import draw_windows, facts, style

IMAGES = Path(__file__).parent.parent / "images"
MASK = np.eye(5, dtype=np.float32)
STRATEGIES = [
    Algorithm("output_tile", block=(16, 16), per_thread=(1, 1)),
    Algorithm("input_tile", block=(16, 16)),
    Algorithm("core_tile", block=(16, 16)),
]


def stencil(algorithm):
    image = np.zeros((96, 96), np.float32)
    return halotile.explain(halotile.correlate, image, MASK, algorithm=algorithm, device="emulator")


def side_by_side():
    views = [facts.view(stencil(algorithm)._plan).windows for algorithm in STRATEGIES]
    picture, samples = style.Figure(12, 4.7), {}
    widths = [len(view.x.reach(view.x.tile)) for view in views]  # so that cells have one size
    panels = picture.subplots(1, 3, width_ratios=widths, subplot_kw={"anchor": "N"})
    for axes, algorithm, view in zip(panels, STRATEGIES, views, strict=True):
        samples |= draw_windows.tile(axes, view, algorithm.name)
    draw_windows.legend(picture, samples)
    return picture


def convolution():
    weight = np.zeros((96, 32, 3, 3), np.float16)
    layer = halotile.Conv2d(weight, padding=1, layout="NHWC", algorithm="wmma", device="emulator")
    return halotile.explain(layer, np.zeros((1, 14, 14, 32), np.float16)).plot()


def on_the_cpu():
    return halotile.explain(halotile.correlate, np.zeros((2048, 2048), np.float32), MASK).plot()


if __name__ == "__main__":
    stencil(STRATEGIES[0]).plot().savefig(IMAGES / "tiling-halo.png", dpi=100)
    side_by_side().savefig(IMAGES / "tiling-strategies.png", dpi=110)
    convolution().savefig(IMAGES / "tiling-convolution.png", dpi=100)
    on_the_cpu().savefig(IMAGES / "tiling-cpu.png", dpi=100)
