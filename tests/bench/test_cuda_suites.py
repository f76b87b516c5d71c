import json
import time
from functools import partial

import pytest
import torch
from bench.cpu_card import CpuCard

from halotile._bench.cuda import card, peaks, preparing, runner, suite, timing, variants
from halotile._bench.cuda.layers import Layer, cudnn_settings, layer_case
from halotile._bench.cuda.suite import Case, Entrant, Race
from halotile._cli import bench_cuda
from halotile._cli.main import main
from halotile._cuda.gpu import ASSUMED


def _row(case):
    (prepared,) = preparing.prepare(CpuCard(), [case])
    return runner.run_case(CpuCard(), prepared, rounds=1)


def _results(*entrants):
    return _row(Case("toy", lambda data: Race(entrants, torch.ones(3)), 1, 1))["results"]


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setattr(card, "Card", CpuCard)
    monkeypatch.setattr(peaks, "_SIDES", (16,))
    monkeypatch.setattr(variants, "machine", lambda counters: ASSUMED._replace(device="cuda:0"))
    monkeypatch.setattr(bench_cuda, "can_run_suites", lambda gpu: True)


def test_a_suite_is_checked_timed_compared_and_drawn(on_cpu, capsys, tmp_path):
    line = ["bench", "cuda", "calls", "--rounds", "1", "--only", "float32", "--only", "one-off"]
    assert main([*line, "--json", "--plot", str(tmp_path / "calls.png")]) == 0
    (report,) = json.loads(capsys.readouterr().out)["suites"]
    for row, summary in zip(report["cases"], report["comparisons"], strict=True):
        ours, theirs = (row["results"][name]["seconds"] for name in ("halotile", "PyTorch"))
        assert row["ratio"] == summary["worst"] == theirs / ours
    assert (tmp_path / "calls.png").stat().st_size > 1000
    assert main(line) == 0
    assert "a one-off conv2d, over F.conv2d" in capsys.readouterr().out


@pytest.mark.parametrize("more", [["sorting"], ["--only", "nothing"], ["calls", "--with", "eigen"]])
def test_unknown_names_are_refused(on_cpu, more):
    assert main(["bench", "cuda", *more]) == 2


@pytest.mark.parametrize("name", suite.names())
def test_cases_have_distinct_names_and_random_ones_follow_their_seed(name):
    loaded = suite.load(name)
    assert len({case.name for case in loaded.cases}) == len(loaded.cases)
    if loaded.random_cases:
        first, again, other = ([c.name for c in loaded.random_cases(6, s)] for s in (1, 1, 2))
        assert first == again != other


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_both_sides_of_a_layer_are_given_the_same_problem(layout):
    layer = Layer(2, 7, 6, 8, 4, stride=2, groups=2)
    case = layer_case(layer, "float32", layout=layout, bias=True, activation="silu")
    assert [r["error"] < 1e-5 for r in _row(case)["results"].values()] == [True, True]
    assert case.flops == 2 * (2 * 4 * 3) * (4 * 4 * 9)


def test_wrong_results_and_errors_are_not_timed():
    results = _results(
        Entrant("wrong", [partial(torch.full, [3], 1.001)], ours=True),
        Entrant("wrong", [partial(torch.ones, 3)], ours=True),
        Entrant("nan", [partial(torch.full, [3], torch.nan)]),
        Entrant("short", [partial(torch.ones, 1)]),
        Entrant("raises", [partial(int, "x")]),
        Entrant("yardstick", [partial(torch.zeros, 9)], result=None),
    )
    assert [name for name, result in results.items() if "seconds" in result] == ["yardstick"]
    assert runner.has_failed({"cases": [{"results": results}]})


def test_the_fastest_form_of_a_peer_counts():
    def slow():
        time.sleep(0.01)
        return torch.ones(3)

    forms = {"slow": slow, "quick": partial(torch.ones, 3), "wrong": partial(torch.zeros, 3)}
    results = _results(*(Entrant("peer", [call], form=form) for form, call in forms.items()))
    assert results["peer"]["form"] == "quick"


def test_a_peer_that_tunes_is_only_ever_called_with_its_settings():
    seen = []

    def call():
        seen.append(torch.backends.cudnn.benchmark)
        return torch.ones(3)

    _results(Entrant("cuDNN", [call], settings=cudnn_settings))
    assert set(seen) == {True}
    assert not torch.backends.cudnn.benchmark


def test_entrants_share_one_rotation():
    used = []
    calls = [partial(used.append, number) for number in range(5)]
    timing.measure(CpuCard(), [Entrant("a", calls), Entrant("b", calls)], rounds=2)
    assert used == [number % 5 for number in range(len(used))]


def test_a_call_that_waits_for_the_gpu_is_marked():
    gpu = CpuCard()
    (measured,) = timing.measure(gpu, [Entrant("waits", [gpu.synchronize])], rounds=1)
    assert measured.waits
