import json
import os
import textwrap
from typing import NamedTuple

import pytest

from halotile._cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    errors: str

    @property
    def data(self):
        return json.loads(self.out)


@pytest.fixture
def run(capfd):
    """`halotile run` in this process. The program writes to the descriptors themselves."""

    def run(*words):
        status = main(["run", *map(str, words)])
        return Ran(status, *capfd.readouterr())

    return run


@pytest.fixture
def run_text(run, tmp_path):
    def run_text(text, *words):
        (tmp_path / "hw.cu").write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return run(tmp_path / "hw.cu", *words)

    return run_text


@pytest.fixture
def stdin(tmp_path):
    """Give this process's standard input some text, which a program then inherits."""
    kept = os.dup(0)

    def give(text):
        (tmp_path / "stdin").write_text(text)
        with (tmp_path / "stdin").open() as file:
            os.dup2(file.fileno(), 0)

    yield give
    os.dup2(kept, 0)
    os.close(kept)
