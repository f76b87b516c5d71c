"""Times the matrix-vector kernels of docs/tiling.md on a GPU, prints their ladder and draws it.

python docs/charts/matvec_ladder.py [FOLDER]

It needs PyTorch. The picture goes to docs/images, or to FOLDER.
"""

import sys
from pathlib import Path

import halotile
from halotile._bench.cuda import card, preparing, runner
from halotile._bench.cuda.suites.matvec import product_case
from halotile._planning import style

SIDE, SIDES = 8192, (512, 1024, 2048, 4096, 8192, 16384)
COLOURS = {
    "shared": style.SILVER,
    "ilp2": style.GREY,
    "shuffle": style.PALE_ORANGE,
    "warp_per_row": style.ORANGE,
    "auto": style.BLUE,
}
BY_COLUMNS = ("shared", "ilp2", "shuffle")  # the order that each is made for
# (type, whether it is row-major, vectors)
LADDER = [("float32", True, 1), ("float32", False, 1), ("float16", True, 1), ("float16", True, 8)]


def case(side, dtype, row_major, vectors=1):
    return product_case(side, side, dtype, row_major, vectors, algorithms={n: n for n in COLOURS})


def microseconds(gpu, prepared):
    results = runner.run_case(gpu, prepared, rounds=3)["results"]
    if failures := {name: each["failure"] for name, each in results.items() if "failure" in each}:
        raise RuntimeError(failures)
    return {name: each["seconds"] * 1e6 for name, each in results.items()}


def against_block_size(axes, matrix):
    def trials(name):
        operand = matrix.T if name in BY_COLUMNS else matrix
        return halotile.tune(halotile.matvec, operand, matrix[0], algorithm=name, save=False)

    for name in (*BY_COLUMNS, "warp_per_row"):
        points = sorted(
            (each.algorithm.knobs["block"], each.seconds * 1e6) for each in trials(name)
        )
        axes.plot(*zip(*points, strict=True), ".-", color=COLOURS[name], label=name)
    axes.axhline(trials("stream_rows")[0].seconds * 1e6, color=style.BLUE, label="stream_rows")
    axes.set(xscale="log", ylim=(0, None), xlabel="threads in a block", ylabel="µs")
    axes.set_xticks([64, 128, 256, 512], ["64", "128", "256", "512"])
    axes.set_xticks([], minor=True)
    note = f"{SIDE}×{SIDE} float32, by halotile.tune. Each has the storage order that suits it."
    style.entitle(axes, "Time against block size", note)


def against_matrix_size(axes, by_rows, by_columns):
    for name in (*COLOURS, "cuBLAS"):
        rows = by_columns if name in BY_COLUMNS else by_rows
        look = {"color": COLOURS.get(name, style.INK), "linestyle": "-" if name in COLOURS else ":"}
        label = "stream_rows" if name == "auto" else name
        axes.plot(SIDES, [row[name] for row in rows], label=label, **look)
    axes.set(xscale="log", yscale="log", xlabel="side of the matrix", ylabel="µs")
    axes.set_xticks(SIDES, [f"{side:,}" for side in SIDES])
    axes.set_xticks([], minor=True)
    style.entitle(axes, "Time against matrix size", "float32, each with its default knobs.")


def main(folder, when_ready=lambda: None):
    gpu = card.Card()
    groups = [
        preparing.prepare(gpu, cases)
        for cases in (
            [case(SIDE, *form) for form in LADDER],
            [case(side, "float32", True) for side in SIDES],
            [case(side, "float32", False) for side in SIDES],
        )
    ]
    when_ready()

    ladder, by_rows, by_columns = ([microseconds(gpu, each) for each in group] for group in groups)
    print(gpu.name, LADDER)
    for name in ladder[0]:
        print(f"| {name} |", *(f"{column[name]:,.0f} |" for column in ladder))
    picture = style.Figure(11, 4.2)
    left, right = picture.subplots(1, 2)
    against_block_size(left, gpu.data().normal((SIDE, SIDE)))
    against_matrix_size(right, by_rows, by_columns)
    for axes in (left, right):
        style.unframe(axes)
        axes.grid(color=style.PAPER, which="both")
        axes.legend(frameon=False, fontsize=style.SMALL)
    picture.savefig(folder / "tiling-matvec-times.png", dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "images")
