"""The files that a program is compiled from, and copies of them that a C++ compiler can read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from halotile._core.lazy import lazy
from halotile._cuda import source as sources
from halotile._cuda.declarations import Declaration, Token, tokenize
from halotile.emulator._faults import Line
from halotile.emulator._host import libraries

_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c++", ".c")
_HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".cuh")
# What a compiler would take for an option, and what NVRTC cannot quote in PTX.
_UNSAFE_IN_NAMES = re.compile(r'^[-@]|["\\\x00-\x1f\ud800-\udfff]')
_HEADER = re.compile(r'["<]([^">]+)')
# Headers that only device code can use, or that prelude.h stands in for.
_LEFT_OUT = re.compile(
    r"(cooperative_groups|cub/(block|warp|thread)|crt)/.*|cub/cub\.cuh"
    r"|cuda/(barrier|pipeline|ptx|semaphore|annotated_ptr)"
    r"|(cooperative_groups|mma|cuda_(awbarrier|pipeline)\w*|cuda_profiler_api)\.h"
    r"|(device_(atomic_|double_)?functions|math_functions|common_functions|sm_\d\w+)\.h(pp)?"
)


@dataclass(frozen=True)
class Options:
    arch: str = "sm_80"
    include_dirs: Sequence[Path] = ()
    defines: Mapping[str, object] = field(default_factory=dict)
    standard: str = "c++17"


@dataclass(frozen=True, eq=False)
class Unit:
    """One file from the command line, with the local headers that it includes."""

    number: int
    path: Path
    source: sources.Source

    @property
    def folder_name(self) -> str:
        """Its files have this in their paths, which tells the program's lines from others."""
        return f"halotile-unit-{self.number}"

    @property
    def is_c(self) -> bool:
        return self.path.suffix == ".c" and not self.has_device_code

    @lazy
    def has_device_code(self) -> bool:
        """nvcc goes by the suffix. People also keep kernels in other files, and pass `-x cu`."""
        declarations = self.source.declarations[self.source.name]
        return self.path.suffix.lower() == ".cu" or any(map(_defines_or_launches, declarations))

    @property
    def uses_cuda(self) -> bool:
        texts = self.source.texts.values()
        mentions = any(re.search(r"\bcuda|__global__|<<<", text) for text in texts)
        return not self.is_c and (self.has_device_code or mentions)

    def line(self, file: str, number: int) -> Line:
        lines = self.source.texts.get(file, "").split("\n")
        return Line(file, number, "".join(lines[number - 1 : number]).strip())

    def line_at(self, file: str, offset: int) -> Line:
        return self.line(file, self.source.texts[file].count("\n", 0, offset) + 1)

    def includes(self) -> Iterator[tuple[str, Line]]:
        """Each header that is not one of the program's own, and where it is included."""
        for file, includes in self.source.includes.items():
            for token, replacement in includes:
                if not _is_local(replacement):
                    yield _header(token), self.line_at(file, token.start)

    def write_copies(self, folder: Path) -> None:
        """Write each file as UTF-8 with plain line ends. Every line keeps its number."""
        for file, text in self.source.texts.items():
            edits = []
            for token, replacement in self.source.includes[file]:
                if _is_local(replacement):
                    edits.append((token, replacement))
                elif _header(token) == "curand_kernel.h":
                    edits.append((token, "#include <curand_states.h>"))
                elif _LEFT_OUT.fullmatch(_header(token)) or libraries.of_header(_header(token)):
                    edits.append((token, ""))
            # With __CUDACC__ itself defined, NVIDIA's headers would show their device code.
            for directive in tokenize(text)[1]:
                for found in re.finditer(r"\b__(CUDACC|NVCC)__\b", directive.text):
                    token = Token(found[0], directive.start + found.start())
                    edits.append((token, "HALOTILE_CUDACC"))
            (folder / file).write_text(sources.edited(text, edits), "utf-8", "replace")


def read_units(paths: Sequence[Path], include_dirs: Sequence[Path]) -> list[Unit]:
    """Headers among the paths are passed over, so that `halotile run *` works in a tidy folder."""
    units: list[Unit] = []
    for folder in include_dirs:
        if not folder.is_dir():
            raise ValueError(f"-I {folder} is not a folder")
    for path in {each.resolve(): each for each in paths}.values():
        if path.suffix.lower() in _HEADER_SUFFIXES and len(paths) > 1:
            continue
        if path.suffix.lower() not in _SUFFIXES:
            raise ValueError(
                f"{path} is not a .cu, .cpp or .c file. The program's own arguments go after --"
            )
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        name = _UNSAFE_IN_NAMES.sub("_", path.name)
        source = sources.load(sources.read_text(path), name, include_dirs, path.parent)
        units.append(Unit(len(units), path, source))
    if not units:
        raise ValueError("only headers were given: name the program's .cu files")
    return units


def _defines_or_launches(declaration: Declaration) -> bool:
    is_kernel = {"__global__", "{"} <= declaration.words
    return (
        is_kernel or "> > > (" in " ".join(t.text for t in declaration.tokens).partition("< < <")[2]
    )


def _is_local(replacement: str) -> bool:
    return replacement.startswith('#include "')


def _header(include: Token) -> str:
    found = _HEADER.search(include.text)
    return found[1] if found else ""
