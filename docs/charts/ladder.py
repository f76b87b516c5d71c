"""Times the filter kernels of docs/tiling.md on a GPU, prints its ladder and draws its graphs.

python docs/charts/ladder.py [FOLDER]

It needs PyTorch and CuPy. The pictures go to docs/images, or to FOLDER.
"""

import math
import re
import sys
from functools import partial
from pathlib import Path

import cupy
import numpy as np

import halotile
from halotile import Algorithm
from halotile._bench.cuda import card, images, preparing, runner
from halotile._bench.cuda.images import Picture
from halotile._bench.cuda.suite import Case, Entrant, Race
from halotile._bench.cuda.suites.filters import filter_case
from halotile._planning import style

DOCS = Path(__file__).parent.parent
SIDE, SIDES = 6000, (125, 250, 500, 1000, 2000, 3000, 4500, 6000, 9000)
MASK = np.random.default_rng(0).random((5, 5), np.float32)
STEPS = {
    "core_tile": Algorithm("core_tile", block=(16, 16)),
    "input_tile": Algorithm("input_tile", block=(16, 16)),
    "output_tile": Algorithm("output_tile", block=(16, 16), per_thread=(1, 1)),
    "output_tile, 32×8, four rows each": Algorithm("output_tile", block=(32, 8), per_thread=(1, 4)),
    "sliding_window": Algorithm("sliding_window"),
    "register_tile": Algorithm("register_tile"),
}
COLOURS = {
    "core_tile": style.SILVER,
    "input_tile": style.GREY,
    "output_tile": style.ORANGE,
    "register_tile": style.BLUE,
    "CuPy": style.PALE_ORANGE,
}


def kernels_of_the_page():
    page = (DOCS / "tiling.md").read_text()
    source = dict(re.findall(r'^(\w+) = """(.*?)"""', page, re.MULTILINE | re.DOTALL))
    variants = {
        "naive": source["NAIVE"],
        "tiled": "#define PITCH 20" + source["TILED"],
        "tiled, rows 48 apart": "#define PITCH 48" + source["TILED"],
    }
    for name, text in variants.items():
        module = cupy.RawModule(code=source["COMMON"] + text, name_expressions=["stencil"])
        cupy.ndarray(MASK.shape, MASK.dtype, module.get_global("mask")).set(MASK)
        yield name, module.get_function("stencil")


def ladder(data):
    def launch(kernel, x, out):
        kernel((math.ceil(SIDE / 16),) * 2, (16, 16), (x, out, np.int32(SIDE)))
        return out

    pairs = Picture((SIDE, SIDE)).pairs(data)
    entrants = [
        Entrant(name, [partial(launch, kernel, *pair) for pair in pairs], ours=True)
        for name, kernel in kernels_of_the_page()
    ]
    for name, algorithm in STEPS.items():
        calls = [partial(halotile.correlate, x, MASK, algorithm=algorithm, out=y) for x, y in pairs]
        entrants.append(Entrant(name, calls, ours=True))
    expected = halotile.correlate(pairs[0][0].astype("float64"), MASK)
    return Race([*entrants, *images.copies(pairs)], expected)


def microseconds(gpu, prepared):
    results = runner.run_case(gpu, prepared)["results"]
    if failures := {name: each["failure"] for name, each in results.items() if "failure" in each}:
        raise RuntimeError(failures)
    return {name: each["seconds"] * 1e6 for name, each in results.items()}


def against_block_size(axes, x, steps):
    for name in ("core_tile", "input_tile", "output_tile"):
        trials = halotile.tune(halotile.correlate, x, MASK, algorithm=name, save=False)
        threads = np.array([math.prod(each.algorithm.knobs["block"]) for each in trials])
        times = np.array([each.seconds * 1e6 for each in trials])
        sizes = sorted(set(threads))
        axes.plot(threads, times, ".", color=COLOURS[name])
        axes.plot(
            sizes, [times[threads == n].min() for n in sizes], color=COLOURS[name], label=name
        )
    axes.axhline(steps["register_tile"], color=style.BLUE, label="register_tile")
    axes.axhline(steps["copy"], color=style.INK, linestyle=":", label="a copy")
    axes.set(xscale="log", yscale="log", xlabel="threads in a block", ylabel="µs")
    axes.set_xticks([256, 512, 1024], ["256", "512", "1,024"])
    axes.set_xticks([], minor=True)
    note = f"5×5 on {SIDE}×{SIDE} float32. A dot is a setting that halotile.tune tried."
    style.entitle(axes, "Time against block size", note)


def against_image_size(axes, rows):
    for name in (*COLOURS, "copy"):
        look = {"color": COLOURS.get(name, style.INK), "linestyle": "-" if name in COLOURS else ":"}
        axes.plot(SIDES, [row[name] for row in rows], label=name, **look)
    axes.set(xscale="log", yscale="log", xlabel="side of the image", ylabel="µs")
    style.entitle(axes, "Time against image size", "5×5 on float32, each with its default knobs.")


def main(folder):
    gpu, defaults = card.Card(), {name: name for name in COLOURS if name != "CuPy"}
    cases = [filter_case("dense", 5, Picture((side, side)), defaults) for side in SIDES]
    whole, *sized = preparing.prepare(gpu, [Case("the ladder", ladder, 0, 0), *cases])

    steps = microseconds(gpu, whole)
    print(gpu.name)
    for name, time in steps.items():
        print(f"| {name} | {time:,.0f} | {steps['copy'] / time:.2f}× |")
    picture = style.Figure(11, 4.2)
    left, right = picture.subplots(1, 2)
    against_block_size(left, images.as_cupy(gpu.data().normal((SIDE, SIDE))), steps)
    against_image_size(right, [microseconds(gpu, each) for each in sized])
    for axes in (left, right):
        style.unframe(axes)
        axes.grid(color=style.PAPER, which="both")
    left.legend(frameon=False, fontsize=style.SMALL, ncols=3, loc=(0.05, 0.62))
    right.legend(frameon=False, fontsize=style.SMALL)
    picture.savefig(folder / "tiling-times.png", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DOCS / "images")
