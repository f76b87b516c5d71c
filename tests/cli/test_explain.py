import numpy as np
import pytest
from support.checks import small_integers as ints
from support.commands import json_of, refusal_of, text_of

import halotile

STENCIL = "explain correlate 1000x1000 5x5 --device cuda --algorithm input_tile --block 16x16"


def test_a_stencil_is_explained_from_shapes():
    found = json_of(STENCIL)
    assert (found["algorithm"], found["knobs"]) == ("input_tile", {"block": [16, 16]})
    assert (found["output_tile"], found["idle_threads"]) == ([12, 12], 0.4375)
    assert (found["flops"], found["bytes"]) == (50_000_000, 8_000_100)
    assert found["launches"] == [
        {"kernel": "input_tile", "grid": [84, 84, 1], "block": [16, 16, 1], "shared_bytes": 1024}
    ]
    assert "idle threads      43.8%" in text_of(STENCIL)


@pytest.mark.parametrize(
    ("line", "call", "options"),
    [
        ("convolve 90×70 5X3 --mode full", ("convolve", (90, 70), ints((5, 3))), {"mode": "full"}),
        ("correlate 90,70 9x9 --separable", ("correlate", (90, 70), np.ones((9, 9))), {}),
        ("correlate 900 9", ("correlate", 900, ints(9)), {}),
        ("box_blur '(9, 8, 3)' 3x5 --axes 0,1", ("box_blur", (9, 8, 3), (3, 5)), {"axes": (0, 1)}),
        (
            "gaussian_blur 90x70 1.5 --truncate 3 --boundary wrap --nan-policy omit",
            ("gaussian_blur", (90, 70), 1.5),
            {"truncate": 3, "boundary": "wrap", "nan_policy": "omit"},
        ),
        (
            "conv2d 2x9x9x8 6x4x3x3 --layout NHWC --groups 2 --stride 2x1 --padding same",
            ("conv2d", (2, 9, 9, 8), ints((6, 4, 3, 3))),
            {"layout": "NHWC", "groups": 2, "stride": (2, 1), "padding": "same"},
        ),
        (
            "conv2d 8x9x9 6x8x3x3 --weight-dtype float16 --algorithm winograd --knob tile=2",
            ("conv2d", (8, 9, 9), ints((6, 8, 3, 3), np.float16)),
            {"algorithm": halotile.Algorithm("winograd", tile=2)},
        ),
        (
            "matvec 90x70 4x70 --device cuda",
            ("matvec", (90, 70), ints((4, 70))),
            {"device": "cuda"},
        ),
    ],
)
def test_shapes_give_the_plan_that_arrays_give(line, call, options):
    name, shape, second = call
    plan = halotile.explain(getattr(halotile, name), ints(shape), second, **options)
    assert text_of(f"explain {line}") == f"{plan}\n"


def test_storage_order_types_and_layers_can_be_asked_for():
    found = json_of("explain matvec 900x700 --order F --weight-dtype bfloat16 --dtype float64")
    assert found["algorithm"] == "by_columns"
    assert found["bytes"] == 2 * 900 * 700 + 8 * (900 + 700)
    plan = halotile.explain(halotile.Conv2d(ints((6, 8, 3, 3))), ints((8, 9, 9)))
    assert text_of("explain conv2d 8x9x9 6x8x3x3 --prepared") == f"{plan}\n"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "line",
    ["matvec 1000000x1000000", "box_blur 1000000x1000000 3", "conv2d 64x99x9999x9999 9x99x3x3"],
)
def test_arrays_larger_than_memory_are_explained(line, device):
    assert json_of(f"explain {line} --device {device}")["bytes"] > 10**12


@pytest.mark.parametrize(("name", "start"), [("a b.png", b"\x89PNG"), ("tiles.SVG", b"<?xml")])
def test_plot_writes_the_picture(tmp_path, name, start):
    assert json_of(STENCIL, "--plot", tmp_path / name) == json_of(STENCIL)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{STENCIL} --block 4x4", "the mask is wider than the block"),
        (f"{STENCIL} --block 64x64", "limit is 1024 threads"),
        (
            "explain correlate 999x999 301x301 --device cuda --algorithm output_tile",
            "shared memory",
        ),
        (f"{STENCIL} --plot tiles", "ends in .png, .svg or .pdf, not 'tiles'"),
        (f"{STENCIL} --plot nowhere/tiles.png", "the folder 'nowhere', which does not exist"),
        (f"{STENCIL} --stride 2", "correlate takes no --stride"),
        (f"{STENCIL} --prepared", "correlate takes no --prepared"),
        (f"{STENCIL} --knob tile", "NAME=VALUE"),
        ("explain correlate 9x9 3x3 --block 8x8", "add --algorithm"),
        ("explain correlate 9x9", "needs the kernel's shape"),
        ("explain correlate 9by9 3x3", "whole numbers joined by x"),
        ("explain correlate 9x9 3.5x3", "whole numbers joined by x"),
        ("explain correlate 1,000x1,000 3x3", "a comma parts two axes"),
        ("explain correlate 9x9 99999x99999", "taps"),
        ("explain gaussian_blur 9x9 1e9", "the limit is"),
        ("explain matvec 99999999999x99999999999", "more cells than an array can have"),
        ("explain matvec 9x9x9", "matrix must have shape (rows, cols)"),
    ],
)
def test_a_bad_request_is_refused_in_one_line(line, words):
    assert words in refusal_of(line)
