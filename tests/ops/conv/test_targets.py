"""The register tiles fit every target."""

import pytest
from support.assembly import ISAS, multiplying_loops, spills

from halotile._core.elements import float32
from halotile._core.machine import TARGETS
from halotile._ops.conv.cpu import multiply, planar_kernel, sliding, strips
from halotile._ops.conv.cpu.epilogue import Epilogue

RELU = Epilogue(float32, float32, "relu", residual=False)


@pytest.mark.parametrize("target", ISAS)
def test_no_multiply_tile_spills(target):
    for vectors in range(1, TARGETS[target].registers // 8 + 2):
        tile = multiply.RegisterTile(float32, vectors, False, RELU)
        loops = multiplying_loops(multiply.multiply_panel, tile, target)
        assert loops
        assert not [line for loop in loops for line in spills(loop)]


@pytest.mark.parametrize("target", ISAS)
@pytest.mark.parametrize(
    ("turns", "taps", "stride", "steps"), [(1, 3, 1, 3), (1, 3, 2, 3), (1, 7, 1, 1), (4, 3, 1, 3)]
)
def test_no_strip_spills(turns, taps, stride, steps, target):
    window = strips.Window(float32, RELU, turns, taps, stride, 1, steps)
    loops = multiplying_loops(strips.convolve_strips, window, target)
    assert loops
    assert not [line for loop in loops for line in spills(loop)]


@pytest.mark.parametrize("target", ISAS)
def test_no_planar_tile_spills(target):
    for out_channels in (1, 3, 8):
        tile = planar_kernel.RegisterTile(float32, out_channels)
        loops = multiplying_loops(planar_kernel.multiply, tile, target)
        assert loops
        assert not [line for loop in loops for line in spills(loop)]


@pytest.mark.parametrize("target", ["avx512", "neon"])
@pytest.mark.parametrize("stride", [1, 2])
def test_no_sliding_band_spills(stride, target):
    window = strips.Window(float32, RELU, 1, 3, stride, 1, 3)
    loops = multiplying_loops(sliding.convolve_bands, window, target)
    assert loops
    assert not [line for loop in loops for line in spills(loop)]
