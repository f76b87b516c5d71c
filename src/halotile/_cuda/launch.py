"""A kernel launch as a frozen value, and the limits that CUDA sets on it."""

import functools
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from halotile._core import arguments
from halotile._core.integers import ceil_div
from halotile._core.plan import Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.nvrtc import Compiled, compile_cuda

Dim3: TypeAlias = tuple[int, int, int]

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_LAUNCHES = 1 << 16  # into which one grid may be cut

_PACKAGE = Path(__file__).parent.parent
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


class Kernel(NamedTuple):
    """One `extern "C"` kernel of a .cu file, with the -D values that specialise it."""

    path: Path
    name: str
    defines: tuple[tuple[str, str], ...]
    specific: bool = False  # it uses instructions of one architecture alone, as in sm_90a

    def given(self, **defines: object) -> "Kernel":
        """With these -D values too."""
        values = {k: str(int(v) if isinstance(v, bool) else v) for k, v in defines.items()}
        return self._replace(defines=tuple((dict(self.defines) | values).items()))

    def __repr__(self) -> str:
        flags = "".join(f" -D{macro}={value}" for macro, value in self.defines)
        return f"{self.name} ({self.path.name}{flags})"


class Launch(NamedTuple):
    kernel: Kernel
    grid: Dim3
    block: Dim3
    shared_bytes: int = 0  # all of it dynamic
    first: tuple[int, int] = (0, 0)  # the y and z at which this grid lies in one too large for CUDA
    cluster: Dim3 = (1, 1, 1)  # blocks
    # It may start before the last launch has ended, and so must run `griddepcontrol.wait` before
    # it touches global memory. NVIDIA calls this programmatic dependent launch.
    overlaps: bool = False


def kernel(module: str, stem: str, name: str = "", /, **defines: object) -> Kernel:
    """The kernel `name`, or `stem`, of the file `stem`.cu beside the Python file `module`."""
    return Kernel(Path(module).with_name(f"{stem}.cu"), name or stem, ()).given(**defines)


def cover(
    gpu: Gpu, kernel: Kernel, blocks: Dim3, block: Dim3, shared_bytes: int = 0
) -> tuple[Launch, ...]:
    """The launches that run `blocks`: one, unless there are too many along y or z."""
    if shared_bytes > gpu.shared_limit:
        raise Unsuitable(
            f"a block would need {shared_bytes:,} bytes of shared memory, and the limit on "
            f"{gpu.arch} is {gpu.shared_limit:,}: use a smaller tile"
        )
    (x, y, z), (most_x, most_y, most_z) = blocks, MAX_GRID
    if x > most_x:
        raise Unsuitable(f"the grid would be {x:,} blocks wide, and CUDA's limit is {most_x:,}")
    if ceil_div(y, most_y) * ceil_div(z, most_z) > MAX_LAUNCHES:
        raise Unsuitable(f"a grid of {x:,}×{y:,}×{z:,} would take over {MAX_LAUNCHES:,} launches")
    return tuple(
        Launch(kernel, (x, min(most_y, y - j), min(most_z, z - k)), block, shared_bytes, (j, k))
        for k in range(0, z if x and y else 0, most_z)
        for j in range(0, y, most_y)
    )


def sizes(value: Any, name: str) -> tuple[int, ...]:
    """A knob that has one to three sizes, in CUDA's order."""
    given = value if isinstance(value, tuple) else (value,)
    if not 1 <= len(given) <= 3:
        raise ValueError(f"{name} must be x, (x, y) or (x, y, z), not {value!r}")
    return tuple(arguments.integer(size, f"each size in {name}", 1) for size in given)


def check_block(block: tuple[int, ...]) -> None:
    if math.prod(block) > MAX_THREADS:
        raise Unsuitable(
            f"a block of {'×'.join(map(str, block))} has {math.prod(block):,} threads, "
            f"and CUDA's limit is {MAX_THREADS} threads per block"
        )
    if block[2:] > MAX_BLOCK[2:]:
        raise Unsuitable(f"a block is {block[2]} threads deep, and CUDA's limit is {MAX_BLOCK[2]}")


def in_three(sizes: tuple[int, ...]) -> Dim3:
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


@functools.lru_cache(maxsize=256)
def compiled(kernel: Kernel, arch: str) -> Compiled:
    headers: dict[str, str] = {}
    source = _read(kernel.path, headers)
    defines, arch = dict(kernel.defines), arch + "a" * kernel.specific
    return compile_cuda(source, arch=arch, name=kernel.path.name, headers=headers, defines=defines)


def _read(path: Path, headers: dict[str, str]) -> str:
    """The text of a file. Those that it includes are added to `headers`.

    NVRTC knows a header only by its spelling, so each is given one: its path in the package.
    """

    def respelled(match: re.Match[str]) -> str:
        header = Path(os.path.normpath(path.parent / match[1]))
        name = Path(os.path.relpath(header, _PACKAGE)).as_posix()
        if name not in headers:
            headers[name] = _read(header, headers)
        return f'#include "{name}"'

    return _INCLUDE.sub(respelled, path.read_text(encoding="utf-8"))
