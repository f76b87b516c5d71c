import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import processes

from halotile._bench import gpu_cases
from halotile._cli.main import main

_TESTS = Path(__file__).parent.parent
_COUNTERS = ["bench", "cuda", "--counters", "--only"]


def test_the_docs_hold_the_counters_of_every_variant_in_both_orders(capsys):
    assert main([*_COUNTERS, "matvec"]) == 0
    page = (_TESTS.parent / "docs" / "cuda.md").read_text(encoding="utf-8")

    def rows(text):
        """Without registers and instructions, which depend on the compiler's release."""
        cells = ([cell.strip() for cell in line.split("|")] for line in text.splitlines())
        return [(row[1], row[3], *row[5:]) for row in cells if "block=" in "".join(row[1:2])]

    printed = rows(capsys.readouterr().out)
    assert len(printed) == 2 * 4 * 4
    assert set(printed) <= set(rows(page))


def test_a_wrong_result_fails_the_run(capsys, monkeypatch):
    case = gpu_cases._product(40, 40, "C")
    wrong = dataclasses.replace(case, expected=lambda *operands: case.expected(*operands) + 1)
    monkeypatch.setattr(gpu_cases, "small", lambda: [wrong])
    assert main([*_COUNTERS, "matvec", "--json"]) == 1
    (found,) = json.loads(capsys.readouterr().out)["cases"]
    assert not any(row["right"] for row in found["variants"])


@pytest.mark.parametrize("more", [["conv"], ["--plot", "a.png"], ["--only", "nothing"]])
def test_what_it_cannot_do_is_refused(more, capsys):
    assert main(["bench", "cuda", *more]) == 2
    assert "cuda" in capsys.readouterr().err


@pytest.mark.parametrize("case", gpu_cases.small(), ids=lambda case: case.name)
def test_pytorch_is_given_the_same_problem(case):
    operands = case.operands()
    result = case.peer(torch, *map(torch.from_numpy, operands))()
    assert np.allclose(result, case.expected(*operands), atol=1e-3)


def test_with_a_gpu_it_times_every_variant():
    program = """
        from support import stand_in
        from halotile._bench import gpu_cases
        from halotile._cli.main import main
        stand_in.install()
        gpu_cases.large = lambda: [gpu_cases._product(8, 8, "F")]
        assert main(["bench", "cuda"]) == 0
    """
    printed = processes.run(program, PYTHONPATH=_TESTS)
    assert "by CUDA events, on Stand-in sm_86" in printed
    assert printed.count(" 1,000.0 |") == 16  # each of the stand-in's launches takes 1 ms
