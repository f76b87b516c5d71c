"""Running a program in a Python of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_TESTS = str(Path(__file__).parent.parent)

# Gives every program `check()`: a product on all threads, through kernels that are compiled or
# fetched on first use.
_PRELUDE = """
import os, sys, threading, time
import numpy as np
import halotile

def check(rows=999, dtype="float32"):
    matrix = (np.arange(rows * 301) % 7).reshape(rows, 301).astype(dtype)
    assert (halotile.matvec(matrix, np.ones(301, dtype)) == matrix.sum(1)).all()
"""


def start(program, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(program)],
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [_TESTS, os.environ.get("PYTHONPATH")])),
            "HALOTILE_NUM_THREADS": "3",
            "OPENBLAS_NUM_THREADS": "1",
            **{name: str(value) for name, value in environment.items()},
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What it printed. It must succeed, and have nothing to say on stderr."""
    try:
        out, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), errors
    return out.strip()


def run(program, **environment):
    return finish(start(program, **environment))
