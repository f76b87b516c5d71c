"""The GPU's algorithms against the reference."""

import ml_dtypes
import numpy as np
import pytest
from support.gpus import NO_GPU
from support.ranks import assert_exact, disk, noise

from halotile import Algorithm
from halotile._ops.filters.boundary import BOUNDARIES

# From sm_90, cells of up to 16 bits go two to a word.
on_each_device = pytest.mark.parametrize(
    "device", ["emulator:sm_90"] if NO_GPU else ["emulator:sm_90", "cuda"]
)
RUNS, NETWORK = Algorithm("runs", outputs=2), Algorithm("network", outputs=2)
WAYS = [("maximum", RUNS), ("median", NETWORK), ("median", "direct"), ("median", "bisection")]
each_way = pytest.mark.parametrize(("statistic", "algorithm"), WAYS, ids=str)


@on_each_device
@pytest.mark.parametrize(
    ("statistic", "algorithm", "dtype"),
    [
        *((*WAYS[0], dtype) for dtype in (np.uint8, ml_dtypes.bfloat16, np.uint64, np.float32)),
        *((*WAYS[1], dtype) for dtype in (ml_dtypes.bfloat16, np.float32)),
        (*WAYS[2], np.uint16),
        (*WAYS[3], np.uint64),
    ],
    ids=str,
)
def test_each_kind_of_key_is_exact(device, statistic, algorithm, dtype):
    x, options = noise((21, 37), dtype, nans=0.005), {"boundary": "constant", "cval": 3}
    assert_exact(statistic, x, 3, algorithm=algorithm, device=device, **options)


def test_narrow_cells_are_exact_before_hopper():
    assert_exact("minimum", noise((9, 37), np.int8), 3, algorithm=RUNS, device="emulator")


@on_each_device
@each_way
@pytest.mark.parametrize("boundary", BOUNDARIES[1:5])
def test_a_window_may_be_longer_than_the_axis(device, statistic, algorithm, boundary):
    x = noise((2, 1), np.float32)
    assert_exact(statistic, x, (7, 3), boundary=boundary, algorithm=algorithm, device=device)


@on_each_device
@each_way
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 5, 2, 20), (1, 3)), ((6, 14, 3), (0, 1)), ((3, 4, 33), (0, 1)), ((70, 2), (1, 0))],
)
def test_any_axes_may_be_filtered(device, statistic, algorithm, shape, axes):
    x = np.asfortranarray(noise(shape, np.float32))
    assert_exact(statistic, x, 3, axes=axes, algorithm=algorithm, device=device)


@on_each_device
@pytest.mark.parametrize("statistic", ["minimum", "median"])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_skipped_cells_and_empty_windows(device, statistic, nan_policy):
    x, corner = noise((9, 33), np.float32, nans=0.15), np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0]])
    options = {"boundary": "renormalize", "nan_policy": nan_policy, "device": device}
    assert_exact(statistic, x, footprint=corner, **options)


@on_each_device
def test_a_median_omits_nans_from_shared_memory(device):
    x, options = noise((9, 33), np.float32, nans=0.3), {"boundary": "constant", "cval": np.nan}
    assert_exact("median", x, 3, nan_policy="omit", algorithm="bisection", device=device, **options)


@on_each_device
@pytest.mark.parametrize(
    ("statistic", "shape", "window", "algorithm"),
    [
        ("maximum", (40, 45), disk(7), Algorithm("runs", outputs=16)),
        ("maximum", (30, 70), np.ones((22, 17)), RUNS),
        ("maximum", (7, 9, 35), disk(2, 3), RUNS),
        ("maximum", (700,), np.ones(300), RUNS),
        ("maximum", (5, 6, 20), np.ones((2, 3, 4)), "separable"),
        ("maximum", (5, 20), disk(2), "direct"),
        ("median", (40, 35), np.ones((4, 5)), Algorithm("network", outputs=16)),
        ("median", (5, 6, 20), disk(1, 3), NETWORK),
        ("median", (300,), np.ones(4), NETWORK),
    ],
)
def test_windows_of_every_kind(device, statistic, shape, window, algorithm):
    x = noise(shape, np.uint16)
    assert_exact(statistic, x, footprint=window, algorithm=algorithm, device=device)
