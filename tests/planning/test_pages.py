"""The figures in the docs are those that their code prints."""

import re
from pathlib import Path

import numpy as np

import halotile

DOCS = Path(__file__).parent.parent.parent / "docs"


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_tiling_pages_tables_hold_the_emulators_counts(capsys):
    names = {}
    for block in blocks("tiling.md", "python")[:4]:
        exec(block, names)
    printed = capsys.readouterr().out.splitlines()
    rows = [line.split(" | ") for line in printed if line.count(" | ") == 5]
    assert len(rows) == 7
    assert any(line.startswith("race at") for line in printed)
    page = (DOCS / "tiling.md").read_text(encoding="utf-8")
    for name, *counts, _ in rows:  # the instructions depend on the compiler's release
        assert f"| {name} | {' | '.join(f'{int(n):,}' for n in counts)} |" in page


def test_the_tuning_page_shows_a_real_plan(capsys):
    exec(blocks("tuning.md", "python")[0], {})
    assert [capsys.readouterr().out] == blocks("tuning.md", "text")


def test_the_tuning_pages_file_can_be_used(file):
    file.write_text(blocks("tuning.md", "json")[0], encoding="utf-8")
    matrix = np.zeros((64, 256), np.float32)
    assert "tuned" in halotile.explain(halotile.matvec, matrix, matrix[0], device="emulator").reason
