"""Refusals, and the rank filters under `explain` and `tune`."""

import numpy as np
import pytest
import torch
from support.ranks import disk, noise
from support.tuning import own_tuning_file

import halotile
from halotile._core.tuning_file import read

IMAGE, BYTES = np.zeros((4, 5)), np.zeros((4, 5), np.uint8)
CORNER = np.array([[1, 0, 0], [0, 0, 0], [0, 0, 0]], bool)
HUGE = np.broadcast_to(np.longdouble(1), (10**6, 10**6))


@pytest.mark.parametrize(
    ("x", "options", "error", "words"),
    [
        (IMAGE, {}, ValueError, "not neither"),
        (IMAGE, {"size": 3, "footprint": CORNER}, ValueError, "not both"),
        (IMAGE, {"size": 0}, ValueError, "size must be at least 1"),
        (IMAGE, {"size": 3.0}, TypeError, "size must be an integer"),
        (IMAGE, {"size": (3, 3, 3)}, ValueError, "each of the 2 filtered axes"),
        (IMAGE, {"size": 2049}, ValueError, "limit is 1 to 4,194,304"),
        (IMAGE, {"size": (1, 200_002)}, ValueError, "limit is 100,000"),
        (IMAGE, {"footprint": HUGE}, ValueError, "limit is 1 to 4,194,304"),
        (IMAGE, {"footprint": [True]}, ValueError, "one axis for each"),
        (IMAGE, {"footprint": CORNER & False}, ValueError, "no cell that is set"),
        (IMAGE, {"size": 3, "boundary": "edge"}, ValueError, "boundary must be one of"),
        (IMAGE, {"size": 3, "nan_policy": "raise"}, ValueError, "nan_policy must be one of"),
        (IMAGE, {"size": 3, "cval": "0"}, TypeError, "cval must be a real number"),
        (IMAGE, {"size": 3, "out": BYTES}, TypeError, "the result has type float64"),
        (IMAGE, {"size": 3, "algorithm": "runs"}, ValueError, "only a minimum or a maximum"),
        (IMAGE, {"size": 15, "algorithm": "network"}, ValueError, "up to 170 cells"),
        (IMAGE * 1j, {"size": 3}, TypeError, "real numbers"),
        (BYTES, {"footprint": CORNER, "boundary": "renormalize"}, ValueError, "has no NaN"),
        (BYTES, {"size": 3, "cval": 300}, ValueError, "uint8 can hold"),
        *(
            (BYTES, {"size": 3, "boundary": "constant", "cval": cval}, ValueError, "uint8 can hold")
            for cval in (-1, 256, 0.5, np.nan, np.inf)
        ),
    ],
)
def test_bad_arguments_are_named(x, options, error, words):
    halotile.median_filter(IMAGE, 3)  # a bound call must not serve a bad one that equals it
    with pytest.raises(error, match=words):
        halotile.median_filter(x, **options)


def test_a_footprint_without_its_centre_serves_integers_if_no_window_is_empty():
    ring = [True, False, True]
    assert halotile.maximum_filter([1, 2], footprint=ring, boundary="renormalize").tolist() == [
        2,
        1,
    ]
    with pytest.raises(ValueError, match="empty"):
        halotile.maximum_filter([1], footprint=ring, boundary="renormalize")


def test_a_footprint_that_changes_is_read_again():
    x, footprint = np.arange(5), np.array([True, True, False])
    assert halotile.maximum_filter(x, footprint=footprint).tolist() == [0, 1, 2, 3, 4]
    footprint[2] = True
    assert halotile.maximum_filter(x, footprint=footprint).tolist() == [1, 2, 3, 4, 4]


def test_a_tensor_gives_a_tensor():
    result = halotile.maximum_filter(torch.tensor([1, -2, -3], dtype=torch.bfloat16), 2)
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [1, 1, -2])


@pytest.mark.parametrize(
    ("function", "size", "device", "name"),
    [
        (halotile.median_filter, 5, "cpu", "network"),
        (halotile.median_filter, 51, "cpu", "histogram"),
        (halotile.maximum_filter, 301, "cpu", "runs"),
        (halotile.median_filter, 7, "emulator:sm_90", "network"),
        (halotile.median_filter, 51, "emulator:sm_90", "bisection"),
        (halotile.median_filter, 301, "emulator:sm_90", "direct"),
        (halotile.minimum_filter, 9, "emulator:sm_90", "runs"),
        (halotile.maximum_filter, 301, "emulator:sm_90", "separable"),
    ],
)
def test_explain_shows_a_plan_that_can_be_asked_for_again(function, size, device, name):
    x = np.broadcast_to(np.float32(0), (3000, 4000))
    plan = halotile.explain(function, x, size, device=device)
    assert plan.algorithm.name == name
    assert f"{size}×{size} box" in str(plan)
    assert plan.scratch_bytes < (8 << 20 if device == "cpu" else 2 * x.nbytes)
    again = halotile.explain(function, x, size, device=device, algorithm=plan.algorithm)
    assert (again.algorithm, again.launches) == (plan.algorithm, plan.launches)


def test_a_plan_is_drawn():
    assert halotile.explain(halotile.median_filter, IMAGE, footprint=disk(1)).plot().axes


def test_a_tuning_is_stored_for_its_own_footprint_alone(tmp_path):
    x, function = noise((40, 90), np.uint8), halotile.maximum_filter
    with own_tuning_file(tmp_path / "cache") as path:
        best, *_ = halotile.tune(function, x, footprint=disk(2))
        plan = halotile.explain(function, x, footprint=disk(2))
        assert (plan.algorithm, "tuned" in plan.reason) == (best.algorithm, True)
        assert "tuned" not in halotile.explain(function, x, footprint=~disk(2)).reason
        assert [entry.operation for entry in read(path)] == ["rank"]
