"""Programs in the manner of course homework print what they print on a real GPU."""

import json

import pytest
from emulator.host.homework import ARCH, FOLDER, PROGRAMS, RECORD

RECORDED = json.loads(RECORD.read_text("utf-8"))["programs"]
WARNINGS = {
    "clusters": {"refused"},
    "error_codes": {"refused"},
    "forgetful": {"lost-output"},
    "julia": {"leak"},
    "life": {"refused"},
}


def test_every_program_has_been_run_on_a_gpu():
    assert RECORDED.keys() == PROGRAMS.keys()
    assert len(PROGRAMS) >= 20


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_prints_what_it_prints_on_a_gpu(name, run, stdin, monkeypatch):
    program, recorded = PROGRAMS[name], RECORDED[name]
    monkeypatch.chdir(FOLDER)
    stdin(program.stdin)
    ran = run("--json", "--arch", ARCH, *program.build, "--", *program.arguments)
    assert ran.status == recorded["status"], ran.out + ran.errors
    assert ran.data["fault"] is None
    assert ran.data["output"].split("\n") == recorded["stdout"]
    assert {each["kind"] for each in ran.data["warnings"]} == WARNINGS.get(name, set())
