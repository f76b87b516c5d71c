"""Whole scikit-image tasks give the same answers with `patch_scipy()` and without it."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import halotile
from halotile._bench.suites import pipelines
from halotile._cpu.pool import Job
from halotile._scipy import handover

EXAMPLE = Path(__file__).parents[2] / "examples" / "measure_coins.py"


@pytest.mark.parametrize("case", pipelines.SUITE.cases, ids=lambda case: case.name)
def test_a_task_runs_on_halotile_and_keeps_its_answer(case, monkeypatch):
    monkeypatch.setattr(pipelines, "_SHAPE", (150, 210))
    monkeypatch.setattr(handover, "scipys", None)  # nothing may be handed over
    expected = pipelines.SUITE.expected(case.spec)
    jobs = mock.patch.object(Job, "__call__", autospec=True, side_effect=Job.__call__)
    with halotile.patch_scipy(), jobs as ran:
        result = pipelines.SUITE.expected(case.spec)
    assert ran.called
    assert expected.any()
    np.testing.assert_allclose(result, expected, 0, case.tolerance * np.abs(expected).max())


def test_the_example_finds_all_24_coins(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(tmp_path / "coins.png")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out.startswith("24 coins, from 37 to 63 pixels across")
    assert (tmp_path / "coins.png").stat().st_size > 10_000
