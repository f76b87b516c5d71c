"""The programs in programs/, and what they print on a real GPU.

On a machine with a GPU and nvcc, `python tests/emulator/host/homework.py` records that again.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent / "programs"
RECORD = Path(__file__).parent / "gpu_output.json"
ARCH = "sm_90"


class Program(NamedTuple):
    build: list[str]  # files and options, which nvcc and `halotile run` both take
    arguments: tuple[str, ...] = ()
    stdin: str = ""
    nvcc_only: tuple[str, ...] = ()


PROGRAMS = {path.stem: Program([path.name]) for path in sorted(FOLDER.glob("*.cu"))} | {
    "vector_add": Program(["vector_add.cu"], ("5000",)),
    "histogram": Program(["histogram.cu"], stdin="Pack my box with five dozen liquor jugs.\n" * 9),
    "blur": Program(
        [
            *(f"blur/{name}" for name in ("main.cpp", "blur.cu", "invert.cu", "image.c")),
            *("-I", "blur/include", "-DRADIUS=1"),
        ],
        ("12", "5", "a title; with $HOME and -D"),
    ),
    "particles": Program(["particles/main.cu", "particles/particle.cu"], nvcc_only=("-rdc=true",)),
}


def record(name):
    program = PROGRAMS[name]
    build = ["nvcc", f"-arch={ARCH}", *program.nvcc_only, *program.build, "-o"]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / name
        subprocess.run([*build, path], cwd=FOLDER, check=True)
        done = subprocess.run(
            [path, *program.arguments], input=program.stdin, capture_output=True, text=True
        )
    command = f"{shlex.join([*build, name])} && {shlex.join([f'./{name}', *program.arguments])}"
    return {"command": command, "status": done.returncode, "stdout": done.stdout.split("\n")}


def _answer(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as pool:
        programs = dict(zip(PROGRAMS, pool.map(record, PROGRAMS), strict=True))
    whole = {
        "gpu": _answer("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"),
        "nvcc": _answer("nvcc", "--version").split("\n")[-2],
        "programs": programs,
    }
    Path(sys.argv[1] if sys.argv[1:] else RECORD).write_text(json.dumps(whole, indent=1) + "\n")
