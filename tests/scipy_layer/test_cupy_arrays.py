"""The stand-in driver cannot be unloaded, so whatever needs it runs in a Python of their own."""

import subprocess
import sys
from pathlib import Path


def test_ndimage_filters_cupy_arrays_on_the_stand_in():
    file = Path(__file__).with_name("on_cupy_stand_in.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "support.stand_in", file]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
