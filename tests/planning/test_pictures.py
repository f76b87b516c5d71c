import collections

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from support import processes
from support.checks import small_integers as ints

import halotile
from halotile import Algorithm
from halotile._planning import style

KINDS = {style.PALE_BLUE: "core", style.PALE_ORANGE: "halo", style.SILVER: "ghost"}


def cells_of(axes):
    """How many cells of a close-up that is drawn to scale end up in each colour."""
    cells = {}
    for patch in axes.patches:
        if patch.get_fill():
            (left, top), (right, bottom) = patch.get_bbox().get_points().astype(int)
            for row in range(top, bottom):
                kind = KINDS[to_hex(patch.get_facecolor())]
                cells |= {(row, column): kind for column in range(left, right)}
    return dict(collections.Counter(cells.values()))


@pytest.mark.parametrize(
    ("algorithm", "cells", "shared", "threads"),
    [
        (Algorithm("output_tile", block=(8, 8), per_thread=(1, 2)), (128, 52, 60), (12, 20), [64]),
        (Algorithm("input_tile", block=(16, 8)), (48, 36, 44), (16, 8), [48, 80]),
        (Algorithm("core_tile", block=(8, 8)), (64, 36, 44), (8, 8), [64]),
    ],
)
def test_a_stencils_tile_shows_core_halo_ghosts_and_threads(algorithm, cells, shared, threads):
    plan = halotile.explain(
        halotile.correlate, ints((40, 40)), ints((5, 5)), algorithm=algorithm, device="cuda"
    )
    tile = plan.plot().axes[1]
    assert cells_of(tile) == dict(zip(("core", "halo", "ghost"), cells, strict=True))
    (outline,) = (patch for patch in tile.patches if not patch.get_fill())
    assert (outline.get_width(), outline.get_height()) == shared
    assert [len(dots.get_offsets()) for dots in tile.collections[2:]] == threads


def test_a_convolution_has_a_tile_and_a_matrix_view():
    layer = halotile.Conv2d(ints((16, 8, 3, 3)), padding=1, algorithm=Algorithm("winograd", tile=4))
    picture = halotile.explain(layer, ints((8, 12, 12))).plot()
    assert isinstance(picture, Figure)
    assert picture._repr_png_().startswith(b"\x89PNG")
    _, tile, matrices = picture.axes
    assert cells_of(tile) == {"core": 16, "halo": 9, "ghost": 11}
    assert {"9 tiles", "8 channels", "16 channels"} <= {t.get_text() for t in matrices.texts}


def test_a_run_of_pixels_is_drawn_as_whole_rows_and_a_part():
    x, weight = ints((8, 20, 20)), ints((8, 8, 3, 3), np.float16)
    plan = halotile.explain(halotile.conv2d, x, weight, padding=1, algorithm="wmma", device="cuda")
    assert cells_of(plan.plot().axes[1]) == {"core": 64, "halo": 16 + 5, "ghost": 22 + 5 + 4}


def huge(*shape):
    return np.broadcast_to(np.float32(0), shape)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("call", "options"),
    [
        ((halotile.correlate, huge(10**9), ints(9)), {}),
        ((halotile.correlate, huge(1, 1), ints((9, 9))), {"mode": "full"}),
        ((halotile.gaussian_blur, huge(10**5, 10**5, 3), 300), {"axes": (0, 1)}),
        ((halotile.correlate, huge(9, 9, 9), ints((3, 3, 3))), {"mode": "valid"}),
        ((halotile.conv2d, huge(2, 8, 5, 5), ints((8, 1, 1, 1))), {"groups": 8, "padding": 300}),
        ((halotile.conv2d, huge(1, 8, 999, 999), ints((8, 8, 3, 3))), {"stride": (7, 2)}),
        ((halotile.matvec, huge(3, 10**7), huge(5, 10**7)), {}),
    ],
)
def test_any_size_is_drawn_with_a_bounded_number_of_marks(call, options, device):
    for axes in halotile.explain(*call, **options, device=device).plot().axes:
        assert axes.patches
        assert len(axes.lines) + sum(len(each.get_paths()) for each in axes.collections) < 1000


def test_plotting_needs_no_pyplot_and_names_a_missing_matplotlib():
    program = """
        plan = halotile.explain(halotile.box_blur, np.ones(9), 3)
        sys.modules["matplotlib"] = None
        try:
            plan.plot()
        except ImportError as error:
            print(error)
        del sys.modules["matplotlib"]
        plan.plot()
        print("matplotlib.pyplot" in sys.modules)
    """
    assert processes.run(program).splitlines() == [
        "pictures need matplotlib: pip install 'halotile[plot]'",
        "False",
    ]
