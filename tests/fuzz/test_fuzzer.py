"""Short rounds of the fuzzer, and proof that it notices faults."""

import re

import pytest
from support.processes import run

from halotile._core.machine import TARGETS, this_cpu


def fuzz(*arguments, before="", **environment):
    program = f"{before}\nimport fuzz.__main__ as f\nf.main({list(map(str, arguments))})"
    return run(program, **environment)


def assert_clean(report, least):
    assert "FAILED" not in report, report
    assert sum(map(int, re.findall(r"(\d+) passed", report))) >= least


def test_a_short_round_finds_nothing():
    assert_clean(fuzz("--count", 140), 130)


@pytest.mark.parametrize("target", sorted(TARGETS.keys() - {this_cpu().target.name}))
def test_a_short_round_finds_nothing_with_another_targets_tiles(target):
    seed = 1 + list(TARGETS).index(target)
    report = fuzz("--seed", seed, "--count", 30, "--only", "cpu", HALOTILE_TARGET=target)
    assert_clean(report, 18)


def test_damaged_ptx_runs_or_is_refused():
    assert_clean(fuzz("--count", 3000, "--only", "parser"), 400)


FAULTY = """
import ctypes
multiply = halotile.matvec
def matvec(matrix, x, **options):
    result = multiply(matrix, x, **options)
    {fault}
    return result
halotile.matvec = matvec
"""


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("result[..., -1:] = 77", "outputs are wrong"),
        ("ctypes.string_at(np.lib.array_utils.byte_bounds(x)[1], 1)", "ended with status -"),
    ],
)
def test_a_planted_fault_is_reported_with_a_number_that_repeats_it(fault, words):
    before = FAULTY.format(fault=fault)
    report = fuzz("--count", 60, "--only", "cpu", before=before)
    first = re.search(r"FAILED: make fuzz SEED=0 FIRST=(\d+) COUNT=1\n.*\n", report)
    again = fuzz("--first", first[1], "--count", 1, before=before)
    assert first[0] in again
    assert words in again
