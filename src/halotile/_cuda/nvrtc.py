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
_PACKAGED_HEADERS = "nvidia/cu13/include"  # among the installed packages
_BUNDLES_HEADERS = (13, 5)  # from this version on, NVRTC is asked for its own
_FORMAT = "1"
_INSTALL = "pip install 'halotile[cuda]'"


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
    flags += options
    files = dict(headers or {})
    key = [_FORMAT, version(), json.dumps([name, source, files, flags, list(expressions)])]
    stored = cache.fetch("nvrtc", key, lambda: _build(source, name, files, flags, expressions))
    description, _, cubin = stored.partition(b"\0")
    ptx, log, symbols = json.loads(description)
    return Compiled(ptx, cubin, _read_resources(log), symbols)


@functools.cache
def version() -> str:
    """The version of NVRTC. Asking the package keeps a system toolkit from standing in for it."""
    from importlib import metadata

    try:
        metadata.version("cuda-bindings")
        return metadata.version("nvidia-cuda-nvrtc")
    except metadata.PackageNotFoundError as error:
        raise _missing(error.name) from None


def is_toolkit_header(file: str) -> bool:
    """Whether a file that line information names is one of NVIDIA's."""
    return _HEADERS_FOLDER in file or _PACKAGED_HEADERS in re.sub(r"\\+", "/", file)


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
    if tuple(map(int, version().split(".")[:2])) < _BUNDLES_HEADERS:
        # These versions take a generic lambda in a kernel for host code.
        lambdas = {"--device-as-default-execution-space"}.difference(flags)
        return _run(source, name, headers, [*flags, *lambdas, *_packaged_headers()], expressions)

    def attempt(folder: object) -> bytes:
        bundled = f"--use-bundled-headers={folder}"
        return _run(source, name, headers, [*flags, bundled], expressions)

    kept = cache.folder().absolute() / f"{_HEADERS_FOLDER}-{version()}"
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


def _packaged_headers() -> list[str]:
    """Options that find the headers of the toolkit's packages, at the version PyTorch pins."""
    from importlib import metadata

    try:
        packages = [metadata.distribution(f"nvidia-cuda-{p}") for p in ("runtime", "crt", "cccl")]
    except metadata.PackageNotFoundError as error:
        raise _missing(error.name) from None
    folders = dict.fromkeys(str(each.locate_file(_PACKAGED_HEADERS)) for each in packages)
    return [f"-I{folder}{inner}" for folder in folders for inner in ("", "/cccl")]


def _missing(package: str) -> RuntimeError:
    return RuntimeError(
        f"compiling CUDA needs the cuda extra, and {package} is missing: {_INSTALL}"
    )


def _run(
    source: str, name: str, headers: dict[str, str], flags: list[str], expressions: Sequence[str]
) -> bytes:
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise RuntimeError(f"compiling CUDA needs the cuda extra ({error}): {_INSTALL}") from None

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
