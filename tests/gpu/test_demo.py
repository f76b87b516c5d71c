import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_the_demo_goes_on_to_the_gpu(tmp_path):
    command = [sys.executable, DEMO, tmp_path / "edges.png"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.count("differs by") == 4
    assert "cuDNN" in printed
