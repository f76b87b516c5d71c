import dataclasses
import json
import os
import sys

import pytest
from support import processes

from halotile._bench.cuda import variant_cases
from halotile._cli.main import main

_COUNTERS = ["bench", "cuda", "--counters", "--only"]


def test_counters_show_which_algorithm_suits_each_storage_order(capsys, monkeypatch):
    cases = [variant_cases._product(128, 128, order) for order in "CF"]
    monkeypatch.setattr(variant_cases, "small", lambda: cases)
    assert main([*_COUNTERS, "matvec", "--json"]) == 0
    by_rows, by_columns = (
        {row["name"]: row["sector_use"] for row in case["variants"]}
        for case in json.loads(capsys.readouterr().out)["cases"]
    )
    assert by_rows["shared block=128"] < 0.2 < 0.9 < by_rows["warp_per_row block=128"]
    assert by_columns["warp_per_row block=128"] < 0.6 < 0.9 < by_columns["shared block=128"]


def test_a_wrong_result_fails_the_run(capsys, monkeypatch):
    case = variant_cases._product(40, 40, "C")
    wrong = dataclasses.replace(case, expected=lambda *operands: case.expected(*operands) + 1)
    monkeypatch.setattr(variant_cases, "small", lambda: [wrong])
    assert main([*_COUNTERS, "matvec", "--json"]) == 1
    (found,) = json.loads(capsys.readouterr().out)["cases"]
    assert not any(row["right"] for row in found["variants"])


@pytest.mark.parametrize("more", [["conv"], ["--plot", "a.png"], ["--only", "nothing"]])
def test_what_it_cannot_do_is_refused(more, capsys):
    assert main(["bench", "cuda", *more]) == 2
    assert "cuda" in capsys.readouterr().err


def test_with_a_gpu_that_pytorch_lacks_it_times_every_variant():
    program = """
        from support import stand_in
        from halotile._bench.cuda import variant_cases
        from halotile._cli.main import main
        stand_in.install()
        variant_cases.large = lambda: [variant_cases._product(8, 8, "F")]
        assert main(["bench", "cuda"]) == 0
    """
    printed = processes.run(program, PYTHONPATH=os.pathsep.join(sys.path))
    assert "by CUDA events, on Stand-in sm_86" in printed
    assert printed.count(" 1,000.0 |") >= 16  # each of the stand-in's launches takes 1 ms
