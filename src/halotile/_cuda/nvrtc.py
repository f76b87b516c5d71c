"""CUDA source to PTX and machine code, through the NVRTC that the `cuda` extra installs.

It needs no GPU, driver or toolkit. Give it every header but its own as text, so that the key of the
disk cache covers all that shapes a result.
"""

import functools
import json
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from halotile._core import cache

_HEADERS_FOLDER = "cuda-headers"  # in the cache
# The folders of the toolkit's headers, by the major version and the package that installs them.
_PACKAGED_HEADERS = {
    12: {f"nvidia-cuda-{p}-cu12": f"nvidia/cuda_{p}/include" for p in ("runtime", "nvcc", "cccl")},
    13: {f"nvidia-cuda-{p}": "nvidia/cu13/include" for p in ("runtime", "crt", "cccl")},
}
_BUNDLES_HEADERS = (13, 5)  # from this version on, NVRTC is asked for its own
_HAS_CACHE = (12, 9)
_FORMAT = "1"
INSTALL = "pip install 'halotile[cuda]'"


class CompileError(ValueError):
    """The source does not compile. The message holds the compiler's errors."""


@dataclass(frozen=True)
class Resources:
    """What the assembler gave one kernel."""

    registers: int  # per thread
    spill_bytes: int  # stores and loads, per thread
    stack_bytes: int
    static_shared_bytes: int


@dataclass(frozen=True)
class Compiled:
    ptx: str
    cubin: bytes
    resources: Mapping[str, Resources]  # by the kernel's symbol
    symbols: Mapping[str, str]  # the symbol of each expression that was asked for
    log: str = ""  # the compiler's and the assembler's remarks


def compile_cuda(
    source: str,
    *,
    arch: str,
    name: str = "kernel.cu",
    headers: Mapping[str, str] | None = None,
    defines: Mapping[str, object] | None = None,
    options: Sequence[str] = (),
    expressions: Sequence[str] = (),
) -> Compiled:
    """Compile device code, with line information.

    `headers` maps each name that is included to its text. `expressions` are kernels to
    instantiate, such as "tile<16>".
    """
    if not isinstance(arch, str) or not re.fullmatch(r"sm_\d{2,3}[af]?", arch):
        raise ValueError(f"arch must be a name such as 'sm_80', not {arch!r}")
    flags = [f"-arch={arch}", "-lineinfo", "--ptxas-options=-v"]
    flags += [f"-D{macro}={macro_text(macro, value)}" for macro, value in (defines or {}).items()]
    # Beside a driver, NVRTC has a cache of its own, whose hits lack the assembler's report.
    flags += ["--no-cache"] * (version() >= _HAS_CACHE)
    flags += options
    files = dict(headers or {})
    key = [_FORMAT, version_name(), json.dumps([name, source, files, flags, list(expressions)])]
    stored = cache.fetch("nvrtc", key, lambda: _build(source, name, files, flags, expressions))
    description, _, cubin = stored.partition(b"\0")
    ptx, log, symbols = json.loads(description)
    return Compiled(ptx, cubin, _read_resources(log), symbols, log)


@functools.cache
def version() -> tuple[int, int]:
    """Of the NVRTC that is loaded, which may be one that PyTorch or CuPy loaded first."""
    try:
        _, major, minor = _api().nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise RuntimeError(f"NVRTC is missing ({_first_line(error)}): {INSTALL}") from error
    return major, minor


def version_name() -> str:
    return "{}.{}".format(*version())


@functools.cache
def nearest_arch(capability: int) -> str:
    """That architecture, or for one that NVRTC does not know, the newest before it."""
    _, known = _api().nvrtcGetSupportedArchs()
    return f"sm_{max((each for each in known if each <= capability), default=capability)}"


def is_toolkit_header(file: str) -> bool:
    """Whether a file that line information names is one of NVIDIA's."""
    folders = (folder for each in _PACKAGED_HEADERS.values() for folder in each.values())
    path = re.sub(r"\\+", "/", file)
    return any(folder in path for folder in (_HEADERS_FOLDER, *folders))


def missing_headers() -> list[str]:
    """The packages that `#include`s of the toolkit's headers need. halotile's kernels need none."""
    return [name for name, folder in _header_folders().items() if folder is None]


def macro_text(macro: str, value: object) -> str:
    """What a macro of `defines` expands to. None gives 1, as a bare -D does."""
    if not isinstance(macro, str) or not re.fullmatch(r"[A-Za-z_]\w*(\([\w, .]*\))?", macro):
        raise ValueError(f"defines must be keyed by macro names, not {macro!r}")
    if value is None:
        return "1"
    text = str(int(value) if isinstance(value, bool) else value)
    if re.search(r"[\0\r\n]", text):
        raise ValueError(f"the value of the macro {macro} must be one line, not {text!r}")
    return text


def _build(
    source: str, name: str, headers: dict[str, str], flags: list[str], expressions: Sequence[str]
) -> bytes:
    if version() < _BUNDLES_HEADERS:
        return _build_with_packages(source, name, headers, flags, expressions)

    def attempt(folder: object) -> bytes:
        bundled = f"--use-bundled-headers={folder}"
        return _run(source, name, headers, [*flags, bundled], expressions)

    kept = cache.folder().absolute() / f"{_HEADERS_FOLDER}-{version_name()}"
    try:
        return attempt(kept)
    except CompileError as error:
        if not re.search(f"{_HEADERS_FOLDER}|cannot open|undefined|error: failed to", str(error)):
            raise
    # The cache may be read-only, or its copy of the headers damaged. A fresh copy tells.
    with tempfile.TemporaryDirectory(prefix=f"{_HEADERS_FOLDER}-") as fresh:
        result = attempt(fresh)
    shutil.rmtree(kept, ignore_errors=True)
    return result


def _build_with_packages(
    source: str, name: str, headers: dict[str, str], flags: list[str], expressions: Sequence[str]
) -> bytes:
    # These versions take a generic lambda in a kernel for host code.
    lambdas = {"--device-as-default-execution-space"}.difference(flags)
    folders = dict.fromkeys(filter(None, _header_folders().values()))
    includes = [f"-I{folder}{inner}" for folder in folders for inner in ("", "/cccl")]
    try:
        return _run(source, name, headers, [*flags, *lambdas, *includes], expressions)
    except CompileError as error:
        if "open source file" not in str(error) or not (absent := missing_headers()):
            raise
        advice = f"NVRTC {version_name()} has its headers in {', '.join(absent)}: install them"
        raise CompileError(f"{error}\n{advice}") from None


def _header_folders() -> dict[str, str | None]:
    """By package, with None for one that is not installed."""
    from importlib import metadata

    found: dict[str, str | None] = {}
    packages = _PACKAGED_HEADERS.get(version()[0], {}) if version() < _BUNDLES_HEADERS else {}
    for package, folder in packages.items():
        try:
            found[package] = str(metadata.distribution(package).locate_file(folder))
        except metadata.PackageNotFoundError:
            found[package] = None
    return found


def _api() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise RuntimeError(f"compiling CUDA needs the cuda extra ({error})") from None
    return nvrtc


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _run(
    source: str, name: str, headers: dict[str, str], flags: list[str], expressions: Sequence[str]
) -> bytes:
    nvrtc = _api()

    def call(function: Any, *arguments: object) -> Any:
        status, *results = function(*arguments)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"NVRTC failed with {status.name}")
        return results[0] if results else None

    def output(what: str) -> bytes:
        buffer = bytearray(call(getattr(nvrtc, f"nvrtcGet{what}Size"), program))
        if buffer:
            call(getattr(nvrtc, f"nvrtcGet{what}"), program, buffer)
        return bytes(buffer)

    def text(what: str) -> str:
        return output(what).rstrip(b"\0").decode(errors="replace")

    def encoded(*texts: str) -> list[bytes]:
        return [each.encode(errors="replace") for each in texts]

    included = encoded(*headers.values()), encoded(*headers)
    program = call(nvrtc.nvrtcCreateProgram, *encoded(source, name), len(headers), *included)
    try:
        for expression in encoded(*expressions):
            call(nvrtc.nvrtcAddNameExpression, program, expression)
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), encoded(*flags))
        log = text("ProgramLog")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"{name} does not compile: {_errors(log) or status.name}")
        symbols = {
            each: call(nvrtc.nvrtcGetLoweredName, program, *encoded(each)).decode()
            for each in expressions
        }
        return json.dumps([text("PTX"), log, symbols]).encode() + b"\0" + output("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _errors(log: str) -> str:
    """The first few errors of a log, without the warnings between them."""
    paragraphs = [each for each in log.split("\n\n") if re.search(r"\b(error|fatal)\b", each)]
    return "\n".join(paragraphs[:5]).strip() or log.strip()


def _read_resources(log: str) -> dict[str, Resources]:
    def number(pattern: str, text: str) -> int:
        found = re.search(pattern, text)
        return int(found[1]) if found else 0

    sections = re.split(r"Compiling entry function '([^']+)'", log)
    return {
        symbol: Resources(
            registers=number(r"Used (\d+) registers", text),
            spill_bytes=sum(map(int, re.findall(r"(\d+) bytes spill", text)[:2])),
            stack_bytes=number(r"(\d+) bytes stack frame", text),
            static_shared_bytes=number(r"(\d+) bytes smem", text),
        )
        for symbol, text in zip(sections[1::2], sections[2::2], strict=True)
    }
