import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import json_of, refusal_of

from halotile._bench import plots


def toy(*words):
    script = Path(__file__).with_name("toy_bench.py")
    line = [sys.executable, script, "bench", "--rounds", "1", "--no-limits", *words]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    picture = tmp_path_factory.mktemp("bench") / "chart.png"
    line = "bench matvec --only '16x16 float32' --with numpy --rounds 1 --plot"
    return json_of(line, picture) | {"picture": picture}


def test_a_case_is_timed_beside_a_peer_and_the_limits(report):
    (row,) = report["suites"][0]["cases"]
    ours, theirs = (result["seconds"] for result in row["results"].values())
    assert list(row["results"]) == ["halotile", "NumPy"]
    assert row["ratio"] == theirs / ours
    assert row["share_of_limit"] == pytest.approx(row["bytes"] / ours / row["limit"])
    assert report["picture"].read_bytes().startswith(b"\x89PNG")


def test_a_wrong_result_of_ours_is_not_timed_and_fails_the_run():
    done = toy("--json", "--with", "mixed", "--with", "wrong")
    assert done.returncode == 1
    sound, *wrong = json.loads(done.stdout)["suites"][0]["cases"]
    assert len(wrong) == 3
    for row in wrong:
        assert list(row["results"]["halotile"]) == ["failure"]
        assert row["ratio"] is None
    results = sound["results"]
    assert results["Wrong"] == {"failure": "wrong by 2.0e+00 of the largest output"}
    assert results["Mixed"]["form"] == "right"
    assert sound["ratio"] == results["Mixed"]["seconds"] / results["halotile"]["seconds"]


def test_missing_and_failing_peers_are_named_and_do_not_fail_the_run():
    done = toy("--only", "sound")
    assert done.returncode == 0
    assert "Not installed, and so not timed: Absent" in done.stdout
    assert "Wrong failed on sound: wrong by" in done.stdout
    assert "Dying failed on sound: its process died" in done.stdout
    assert "chatter" not in done.stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("bench sorting", "SUITE must be one of 'conv'"),
        ("bench matvec --json sorting", "SUITE must be one of 'conv'"),
        ("bench matvec --only nothing", "no case of matvec matches"),
        ("bench matvec --with eigen", "--with must be one of"),
        ("bench matvec --rounds 0", "--rounds must be at least 1"),
        ("bench matvec --plot chart.txt", "ends in .png, .svg or .pdf"),
    ],
)
def test_a_bad_request_is_refused_before_any_timing(line, words):
    assert words in refusal_of(line)


def drawn(limits, **times):
    rows = [
        {
            "name": name,
            "tags": ["layer"] * (name != "tiny"),
            "flops": 8e9,
            "bytes": 1e9,
            "results": {who: {"seconds": seconds} for who, seconds in each.items()},
        }
        for name, each in times.items()
    ]
    machine = {"version": "0", "cpu": "a CPU", "target": "avx2", "threads": 1}
    suites = [{"suite": "conv", "cases": rows}]
    return plots.figure({"machine": machine, "limits": limits, "suites": suites}).axes


def test_the_chart_shows_each_ratio_to_the_fastest_peer_and_the_roof():
    bars, roofline = drawn(
        {"flops": 100e9, "bytes": 20e9},
        ahead={"halotile": 1, "winograd": 0.1, "PyTorch": 9, "ncnn": 8},
        behind={"halotile": 2, "PyTorch": 1},
        tiny={"halotile": 4, "OpenVINO": 40},
        failed={"PyTorch": 1},
    )
    assert [bar.get_x() + bar.get_width() for bar in bars.patches] == [8, 0.5, 10]
    note, *labels = (text.get_text() for text in bars.texts)
    assert note.startswith("Geometric mean 2.00×, ahead on 1 of 2")
    assert labels == ["8.00×", "ncnn", "0.50×", "PyTorch", "10.0×", "OpenVINO"]
    assert roofline.collections[1].get_offsets().tolist() == [[8, 8], [8, 4], [8, 2]]
    assert roofline.lines[0].get_xydata()[1].tolist() == [5, 100]


def test_the_chart_names_a_lone_peer():
    bars, _ = drawn(None, only={"halotile": 1, "ncnn": 2})
    assert bars.get_title("left") == "conv: speed over ncnn"


def test_the_chart_says_what_was_not_measured():
    notes = [axes.texts[0].get_text() for axes in drawn(None, alone={"halotile": 1})]
    assert notes == ["No other library was timed.", "The machine's limits were not measured."]
    with pytest.raises(ValueError, match="no case was timed"):
        drawn(None, failed={"PyTorch": 1})
