"""The system's compiler and its tools, run so that none of their processes outlives the command."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from halotile._cuda import nvrtc

_INSTALL = "Install one, as with `apt install g++`, or name it in CXX"


class ToolError(Exception):
    """A tool failed. The message is what it printed."""


class Toolchain:
    def __init__(self, scratch: Path) -> None:
        if sys.platform != "linux":
            raise RuntimeError("whole programs run on Linux only. On Windows, use WSL")
        self.compiler = _find_compiler()
        for tool in ("nm", "addr2line"):
            if not shutil.which(tool):
                raise RuntimeError(f"{tool} is missing: install binutils beside the C++ compiler")
        self._environment = {**os.environ, "LC_ALL": "C", "TMPDIR": str(scratch)}
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._is_stopped = False
        try:
            self.version = self.run([*self.compiler, "--version"])
        except ToolError as error:
            raise RuntimeError(f"the C++ compiler {self.compiler[0]} fails: {error}") from None

    def run(self, command: Sequence[str | Path], folder: Path | None = None) -> str:
        """What a tool prints. Any thread may call this."""
        with self._lock:
            if self._is_stopped:
                raise ToolError("the build was stopped")
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=0,  # a compiler has children of its own
            )
            self._running.add(process)
        output, errors = process.communicate()
        with self._lock:
            self._running.discard(process)
        if process.returncode:
            raise ToolError(errors.decode(errors="replace").strip())
        return output.decode(errors="surrogateescape")

    def stop(self) -> None:
        """End the tools that are running, and start no more."""
        with self._lock:
            self._is_stopped = True
            running = list(self._running)
        for process in running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def cuda_include_options() -> list[str]:
    """Options that find NVIDIA's headers, as the `cuda` extra installs them."""
    nvrtc.version()  # says how to install the extra, if it is missing
    try:
        packages = [metadata.distribution(f"nvidia-cuda-{p}") for p in ("runtime", "crt", "cccl")]
    except metadata.PackageNotFoundError as error:
        advice = "pip install 'halotile[cuda]'"
        raise RuntimeError(f"host code needs CUDA 13's {error.name}: {advice}") from None
    folders = dict.fromkeys(str(each.locate_file("nvidia/cu13/include")) for each in packages)
    return [f"-isystem{folder}{inner}" for folder in folders for inner in ("", "/cccl")]


def _find_compiler() -> list[str]:
    chosen = os.environ.get("CXX", "").strip()
    if chosen:
        name, *options = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        if path := shutil.which(name):
            return [os.path.abspath(path), *options]
        raise RuntimeError(f"host code needs a C++ compiler, and CXX={chosen} is not a program")
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return [os.path.abspath(path)]
    raise RuntimeError(f"host code needs a C++ compiler, and none is on the PATH. {_INSTALL}")
