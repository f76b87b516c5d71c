"""What the tests of the Hopper kernel share."""

import numpy as np
import pytest
from support.gpus import NO_GPU

from halotile import Algorithm
from halotile._ops.conv import reference
from halotile._ops.devices import machine_for

EMULATED = "emulator:sm_90"
HAS_HOPPER = not NO_GPU and machine_for("cuda").capability == 90
on_each_hopper = pytest.mark.parametrize("device", [EMULATED, *["cuda"] * HAS_HOPPER])


def tiled(tile, patch, name="wgmma", **knobs):
    return Algorithm(name, tile=tile, patch=patch, **knobs)


def integers(shape, dtype=np.float16, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def expected(x, weight, bias=None, residual=None, activation=None, **options):
    """In float64."""
    sums = reference.conv2d(x, weight, bias, **options)
    if residual is not None:
        sums += residual.astype(np.float64)
    name, slope = activation if isinstance(activation, tuple) else (activation, None)
    channels_last = sums if options.get("layout") == "NHWC" else np.moveaxis(sums, -3, -1)
    reference.activate(channels_last, name, slope)
    return sums


def error(got, want):
    """Relative to the largest output."""
    return np.abs(got.astype(np.float64) - want).max() / np.abs(want).max()
