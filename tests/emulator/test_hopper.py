"""Pipelines of bulk copies and wgmma, clusters, and each way in which they go wrong."""

import dataclasses
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from halotile import emulator
from halotile._core import elements
from halotile._cuda.tensor_map import Im2col, TensorMap
from halotile.emulator import _packed, _tensor_maps
from halotile.emulator._heap import Heap

LINES = (Path(__file__).parent / "kernels" / "hopper.cu").read_text().split("\n")
MARKED = {
    int(slip): number
    for number, text in enumerate(LINES, 1)
    if (mark := re.search(r"// race: (.*)$", text))
    for slip in mark[1].split(",")
}


@pytest.fixture
def module(kernels):
    return kernels("hopper.cu", "sm_90a")


def run_pipeline(module, slip):
    x = np.random.default_rng(0).integers(-4, 5, (3, 6, 72, 16)).astype(np.float16)
    cores = x.reshape(3, 6, 9, 8, 2, 8).swapaxes(3, 4).copy()
    out = np.zeros((3, 4, 8, 4, 2, 2), np.float32)  # block, warp, row, pair, half, column
    report = module.launch("pipeline", 3, 160, [cores, out, slip])
    expected = np.einsum("bsmk,bsnk->bmn", x[:, :, :64].astype(float), x[:, :, 64:].astype(float))
    np.testing.assert_array_equal(out.transpose(0, 1, 4, 2, 3, 5).reshape(3, 64, 8), expected)
    return report


def test_a_pipeline_of_copies_and_products(module):
    report = run_pipeline(module, 0)
    assert report.warnings == []
    assert (report.global_load_bytes, report.global_store_sectors) == (3 * 6 * 2304, 3 * 64)


@pytest.mark.parametrize(
    ("slip", "kind", "words"),
    [
        (1, "race", "is still copying to"),
        (2, "race", "wait for its wgmma first"),
        (3, "barrier", "waits for ever .* while thread"),
        (4, "race", r"thread \(96, 0, 0\) loads .* is still copying to"),
        (5, "race", "offset 2048 .* is still copying to"),
        (6, "barrier", "needs 0 more arrivals and 2304 more bytes"),
        (7, "barrier", "needs 1 more arrivals"),
        (8, "race", "before a wait_group that covers it"),
        (9, "race", "no fence.proxy.async"),
        (10, "race", "with no barrier between them"),
        (11, "race", "wait for its copy first"),
        (12, "race", "ends its block while a copy"),
    ],
)
def test_each_slip_in_a_pipeline_is_a_fault(module, slip, kind, words):
    with pytest.raises(emulator.KernelFault, match=words) as caught:
        run_pipeline(module, slip)
    assert caught.value.kind == kind
    assert caught.value.line == MARKED.get(slip, caught.value.line)


def run_rotation(module, slip, grid=(4, 2)):
    x, totals = np.arange(512, dtype=np.int32).reshape(2, 2, 2, 64), np.zeros(2, np.int32)
    by_rank = x.transpose(1, 0, 2, 3).reshape(2, 4, 64).copy()
    module.launch("rotate", grid, 64, [x, totals, slip])
    np.testing.assert_array_equal(
        x.transpose(1, 0, 2, 3).reshape(2, 4, 64), np.roll(by_rank, -1, 1)
    )
    assert totals.tolist() == [640, 640]


def run_multicast(module, slip):
    x, y = np.arange(64, dtype=np.int32), np.zeros((4, 64), np.int32)
    module.launch("multicast", 4, 64, [x, y, slip])
    np.testing.assert_array_equal(y, x[::-1] + np.array([[1], [0], [1], [0]]))


@pytest.mark.parametrize("run", [run_rotation, run_multicast])
def test_blocks_of_a_cluster_share_their_memory(module, run):
    run(module, 0)


@pytest.mark.parametrize(
    ("run", "slip", "words"),
    [
        (run_rotation, 1, r"^race.* of block \(1, 0, 0\) wrote"),
        (run_rotation, 2, "^out-of-bounds.*block 4 of a cluster of 4"),
        (run_rotation, 3, "^race.*end with a cluster barrier"),
        (run_rotation, 4, "^race.*cluster barrier"),
        (run_multicast, 1, "^race.*no barrier between them"),
        (run_multicast, 2, "^race.*is still copying to"),
    ],
)
def test_each_slip_in_a_cluster_is_a_fault(module, run, slip, words):
    with pytest.raises(emulator.KernelFault, match=words):
        run(module, slip)


def test_clusters_that_a_gpu_would_refuse(module, kernels):
    with pytest.raises(ValueError, match="not a whole number of clusters"):
        run_rotation(module, 0, grid=(3, 2))
    with pytest.raises(ValueError, match=r"was compiled for \(2, 2, 1\)"):
        _packed.launch(module, "rotate", (4, 4), 64, bytes(20), Heap(), cluster=4)
    with pytest.raises(ValueError, match="sm_80 allows at most 1"):
        _packed.launch(kernels("faulty.cu"), "trapped", 2, 64, bytes(8), Heap(), cluster=2)


def test_a_launch_that_overlaps_must_wait_before_it_touches_memory(module):
    heap = Heap()
    x = heap.add(np.zeros(128, np.uint8), "x")
    _packed.launch(module, "dependent", 1, 32, struct.pack("Qi", x, 0), heap, overlaps=True)
    _packed.launch(module, "dependent", 1, 32, struct.pack("Qi", x, 1), heap)
    with pytest.raises(emulator.KernelFault, match=r"before griddepcontrol\.wait"):
        _packed.launch(module, "dependent", 1, 32, struct.pack("Qi", x, 1), heap, overlaps=True)


MAP = TensorMap(None, elements.float16, (64, 9, 2), (128, 1152), (32, 8, 1), (1, 1, 1), 64)


def test_a_tensor_map_can_be_pointed_elsewhere():
    buffer = bytearray(_tensor_maps.encode(MAP, 256))
    _tensor_maps.replace_address(buffer, 4096)
    assert buffer == _tensor_maps.encode(MAP, 4096)
    with pytest.raises(ValueError, match="multiple of 16"):
        _tensor_maps.replace_address(buffer, 4104)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shape": (64, 0, 2)}, "shape"),
        ({"shape": (8,) * 6}, "rank"),
        ({"strides": (136, 1224)}, "multiples of 16"),
        ({"box": (32, 257, 1)}, "box"),
        ({"box": (4, 8, 1)}, "multiple of 16 bytes"),
        ({"box": (64, 8, 1)}, "at most 64 bytes"),
        ({"traversal_strides": (1, 9, 1)}, "traversal"),
        ({"swizzle": 16}, "swizzle"),
        ({"box": (32, 1025), "im2col": Im2col((0,), (0,))}, "pixels"),
        ({"box": (32, 8), "im2col": Im2col((-40000,), (0,))}, "lower corner"),
        ({"box": (32, 8), "im2col": Im2col((5,), (-4,))}, "enclose"),
    ],
)
def test_tensor_maps_that_the_driver_would_refuse(change, words):
    with pytest.raises(ValueError, match=words):
        _tensor_maps.encode(dataclasses.replace(MAP, **change), 256)
