"""Layers and algorithms for a GPU, as the first release pickled them. The file never changes."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support.checks import small_integers

import halotile
from halotile import Algorithm, emulator

STORED = pickle.loads(Path(__file__).with_name("gpu_format_1.pickle").read_bytes())
LAYERS = [
    Algorithm("mma", tile=(64, 128), stages=4),
    Algorithm("wmma", tables=False),
    Algorithm("implicit_gemm", tile=(1, 1)),
    Algorithm("im2col"),
]


def assert_follows(plan, algorithm):
    assert plan.algorithm.name == algorithm.name
    assert plan.algorithm.knobs.items() >= algorithm.knobs.items()


@pytest.mark.parametrize(("layer", "algorithm"), list(zip(STORED["layers"], LAYERS, strict=True)))
def test_a_layer_keeps_its_weights_its_knobs_and_its_device(layer, algorithm):
    x, weight = small_integers((1, 4, 5, 8), "e"), small_integers((8, 8, 3, 3), "e", 1)
    options = {"padding": 1, "layout": "NHWC", "activation": "relu"}
    assert_follows(halotile.explain(layer, x), algorithm)
    with emulator.record() as reports:
        result = layer(x)
    assert reports
    assert np.array_equal(result, halotile.conv2d(x, weight, small_integers(8, seed=2), **options))


def test_algorithms_open_whole_and_run():
    assert STORED["algorithms"] == {
        "matvec": [Algorithm("shared", block=96), Algorithm("warp_per_row", block=64)],
        "correlate": [
            Algorithm("output_tile", block=(16, 8), per_thread=(1, 2)),
            Algorithm("core_tile", block=(8, 8)),
        ],
    }
    image = small_integers((9, 20))
    for name, second in (("matvec", image[0]), ("correlate", image[:3, :3])):
        for algorithm in STORED["algorithms"][name]:
            function, options = (
                getattr(halotile, name),
                {"algorithm": algorithm, "device": "emulator"},
            )
            assert_follows(halotile.explain(function, image, second, **options), algorithm)
            assert np.array_equal(function(image, second, **options), function(image, second))
