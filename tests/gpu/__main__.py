"""`make test-gpu`: the tests, the fuzzer and compute-sanitizer, side by side on a real GPU."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.gpus import NO_GPU

TESTS = Path(__file__).parent.parent
CASES = 150  # for each of the fuzzers
SANITIZERS = ("memcheck", "racecheck", "synccheck")


def commands():
    cores = os.cpu_count() or 1
    marked = [
        path for path in TESTS.glob("ops/**/test_*.py") if "support.gpus" in path.read_text("utf-8")
    ]
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--dist=worksteal"]
    yield "tests", [*pytest, f"-n{max(1, cores // 2)}", "-m", "gpu", TESTS / "gpu", *marked]
    for seed in range(max(1, cores // 4)):
        fuzz = [sys.executable, "-m", "fuzz", "--gpu", f"--seed={seed}", f"--count={CASES}"]
        yield f"fuzzer, seed {seed}", fuzz
    for tool in SANITIZERS:
        checks = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        yield tool, [*checks, "--report-api-errors=no", sys.executable, "-m", "gpu.every_kernel"]


def main():
    if NO_GPU:
        return f"these tests need a GPU, but {NO_GPU}"
    if not shutil.which("compute-sanitizer"):
        return "compute-sanitizer is not on the PATH: it comes with the CUDA toolkit"
    os.environ.setdefault("HALOTILE_CACHE_DIR", str(TESTS.parent / "build" / "test-cache"))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    running, failed, start = {}, [], time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for name, command in commands():
            with Path(folder, name).open("w") as log:
                running[name] = subprocess.Popen(command, stdout=log, stderr=log)
        while running:
            time.sleep(0.1)
            for name in [name for name, process in running.items() if process.poll() is not None]:
                failed += [name] * bool(running.pop(name).returncode)
                print(f"== {name}, after {time.monotonic() - start:.0f} s")
                print(Path(folder, name).read_text(errors="replace"), flush=True)
    return f"failed: {'; '.join(failed)}" if failed else print("all passed")


if __name__ == "__main__":
    sys.exit(main())
