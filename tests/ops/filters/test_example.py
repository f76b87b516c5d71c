import runpy
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "holes.py"


def test_a_plain_blur_grows_the_holes_and_omitting_fills_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["holes.py", str(tmp_path / "holes.png")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    given, plain, _, repaired = (float(line.split("%")[0]) for line in lines[:4])
    assert plain > 5 * given > 0 == repaired
    assert (tmp_path / "holes.png").stat().st_size > 10_000
