import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import halotile, json_of, text_of
from support.tuning import own_tuning_file

import halotile as package

COMMANDS = ["info", "bench", "explain", "check"]
TUNED = Path(__file__).parent.parent / "planning" / "tuning_format_1.json"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_json(command):
    assert command in text_of("--help")
    assert "--json" in text_of(f"{command} --help")


def test_no_command_is_a_usage_error():
    status, out, errors = halotile("")
    assert (status, out) == (2, "")
    assert "usage: halotile" in errors


@pytest.mark.parametrize(
    "program", [[sys.executable, "-m", "halotile"], [Path(sys.executable).with_name("halotile")]]
)
def test_the_script_and_the_module_are_the_same_program(program):
    found = json.loads(subprocess.check_output([*program, "info", "--json"]))
    assert found["version"] == package.__version__ == text_of("--version").strip()
    assert found["cpu"] == json_of("info")["cpu"]


def test_an_output_that_lacks_a_character_still_gets_the_text():
    line = [sys.executable, "-m", "halotile", "explain", "matvec", "9x8"]
    text = subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"matvec of 9?8 float32" in text


def test_info_shows_the_machine(tmp_path):
    with own_tuning_file(tmp_path / "cache") as file:
        found, text = json_of("info"), text_of("info")
    assert found["threads"] == package.get_num_threads()
    assert (found["cache_folder"], found["tuned"]) == (str(file.parent), [])
    assert f"{found['target']}: {found['registers']} registers" in text
    assert f"{file} (nothing is tuned)" in text


def test_info_names_the_tuning_file_and_what_it_holds(tmp_path):
    with own_tuning_file(tmp_path / "cache") as file:
        file.write_bytes(TUNED.read_bytes())
        found, text = json_of("info"), text_of("info")
    assert found["tuning_file"] == str(file)
    assert found["tuned"] == json.loads(TUNED.read_text())["entries"]
    assert "tuned for emulator, sm_80\n  filter of 28×28 float32" in text
    assert "constant boundary: input_tile, block=(32, 8)\n" in text
