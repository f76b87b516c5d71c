"""The emulator, held to what a GPU and NVIDIA's tools said. `hardware/measure.py` records that."""

import json

import numpy as np
import pytest
from emulator.hardware import cases

from halotile.emulator import KernelFault, _packed, _tensor_maps
from halotile.emulator._heap import Heap

# The kinds of fault that stand for each tool's errors.
KINDS = {
    "memcheck": {"out-of-bounds", "misaligned"},
    "racecheck": {"race"},
    "initcheck": {"uninitialized"},
    "synccheck": {"barrier"},
}


def recorded(suite):
    return json.loads((cases.HERE / f"{suite}.json").read_text())["results"]


@pytest.fixture
def launch(kernels):
    def run(case):
        """The report, and the last two arrays as bytes."""
        heap, parameters, arrays = Heap(), b"", []
        for arg in case.args:
            array = arg.array if isinstance(arg, cases.Mapped) else arg
            if isinstance(arg, cases.Unset):
                arg = np.uint64(heap.add(np.zeros(arg.size, np.uint8), "y", is_set=False))
            elif isinstance(array, np.ndarray):
                arrays.append(np.frombuffer(array.tobytes(), np.uint8).copy())
                address = heap.add(arrays[-1], "x")
                arg = np.uint64(address) if array is arg else _tensor_maps.encode(arg.map, address)
            parameters += arg if isinstance(arg, bytes) else arg.tobytes()
        module = kernels(cases.HERE / case.file, cases.ARCH)
        shape = case.kernel, case.grid, case.block, parameters, heap
        return _packed.launch(module, *shape, shared_bytes=case.shared_bytes), arrays[-2:]

    return run


@pytest.mark.parametrize("suite", cases.SUITES)
def test_every_case_has_a_record(suite):
    assert list(recorded(suite)) == list(cases.SUITES[suite]())


@pytest.mark.parametrize("name", cases.verdicts())
def test_it_finds_what_the_sanitizer_finds_and_passes_what_is_right(launch, name):
    said = recorded("verdicts")[name]
    try:
        stopped, found = False, launch(cases.verdicts()[name])[0].warnings
    except KernelFault as fault:
        stopped, found = True, [fault]
    if name.startswith("right_"):
        assert (said, found) == ({}, [])
        return
    assert found
    for tool, verdict in said.items():
        assert found[0].kind in KINDS[tool]
        assert stopped or verdict.startswith("Warning")


@pytest.mark.parametrize("name", cases.counts())
def test_it_counts_what_nsight_compute_counts(launch, name):
    theirs = recorded("counts")[name]
    report, _ = launch(cases.counts()[name])
    assert {counter: getattr(report, counter) for counter in theirs} == theirs


@pytest.mark.parametrize("name", cases.bits())
def test_it_gives_the_bits_of_a_gpu(launch, name):
    assert cases.digest(launch(cases.bits()[name])[1]) == recorded("bits")[name]


@pytest.mark.parametrize("name", cases.refusals())
def test_it_stops_the_copies_that_a_gpu_stops(launch, name):
    assert recorded("refusals")[name] != "ok"
    with pytest.raises(KernelFault, match=r"^(misaligned|out-of-bounds)"):
        launch(cases.refusals()[name])


@pytest.mark.parametrize("name", cases.random())
def test_it_draws_the_numbers_of_curand(launch, name):
    digest, normals = recorded("random")[name]
    _, (exact, rounded) = launch(cases.random()[name])
    assert cases.digest([exact]) == digest
    np.testing.assert_allclose(rounded.view(np.float32)[:32], normals, atol=1e-5)
