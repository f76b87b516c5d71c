"""Compiling and linking a program: its host code by the system's compiler, its kernels by NVRTC."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from halotile._core import cache
from halotile._cuda import nvrtc
from halotile.emulator._faults import Line
from halotile.emulator._host import diagnostics
from halotile.emulator._host.call_syntax import BadSyntax
from halotile.emulator._host.device_code import DeviceCode
from halotile.emulator._host.executable import Executable
from halotile.emulator._host.host_code import host_code
from halotile.emulator._host.preprocessed import Preprocessed
from halotile.emulator._host.toolchain import Toolchain, ToolError, cuda_include_options
from halotile.emulator._host.units import Options, Unit

_RUNTIME = Path(__file__).parent / "runtime"
_WORKERS = 4
# Unoptimised, as nvcc leaves host code: a missing `return` then does no harm, and lines are exact.
_CODE_OPTIONS = ("-O0", "-w", "-fPIE", "-pthread", "-ffunction-sections", "-Wno-narrowing")
_LINE_OPTIONS = ("-gdwarf-4", "-g1")  # addr2line 2.40 misreads the file names of Clang's DWARF 5


class _Object(NamedTuple):
    path: Path
    last_uses: dict[str, Line]
    managed: frozenset[str]


def build(
    units: Sequence[Unit], options: Options, tools: Toolchain, scratch: Path
) -> tuple[Executable, DeviceCode]:
    builder = _Builder(options, tools, scratch, units)
    with ThreadPoolExecutor(_WORKERS) as pool:
        try:
            compiling = [pool.submit(builder.compile_unit, each) for each in units]
            device = pool.submit(DeviceCode, units, options, scratch)
            runtime = [
                pool.submit(builder.compile_runtime, p) for p in sorted(_RUNTIME.glob("*.cpp"))
            ]
            objects = [each.result() for each in compiling]
            path = builder.link(objects, [each.result() for each in runtime])
            device_code = device.result()
        except BaseException:
            tools.stop()
            pool.shutdown(cancel_futures=True)
            raise
    device_code.managed_names = [each.managed for each in objects]
    return Executable(path, [each.path for each in objects], units, tools), device_code


class _Builder:
    def __init__(
        self, options: Options, tools: Toolchain, scratch: Path, units: Sequence[Unit]
    ) -> None:
        self._options, self._tools, self._scratch = options, tools, scratch
        self._cuda_headers = cuda_include_options()
        headers = {header for unit in units for header, _ in unit.includes()}
        self._code_options = [*_CODE_OPTIONS, *_LINE_OPTIONS, *["-fopenmp"] * ("omp.h" in headers)]

    def compile_unit(self, unit: Unit) -> _Object:
        folder = self._scratch / unit.folder_name
        folder.mkdir()
        unit.write_copies(folder)
        standard = [] if unit.is_c else [f"-std={self._options.standard.replace('c', 'gnu')}"]
        command = [*self._tools.compiler, *standard, *self._code_options]
        language = "cpp-output" if unit.is_c else "c++-cpp-output"
        text_path, object_path = (self._scratch / f"{unit.number}.{end}" for end in ("ii", "o"))

        def compiled() -> bytes:
            title = f'# 1 "{unit.folder_name}"\n'  # names the unit in the table of symbols
            text_path.write_text(title + host.text, "utf-8", "surrogateescape")
            self._tools.run([*command, "-c", "-x", language, text_path, "-o", object_path], folder)
            return object_path.read_bytes()

        try:
            text = self._tools.run([*command, *self._preprocessor_options(unit)], folder)
            code = Preprocessed(text, unit.source.texts)
            host = host_code(code)
            key = [self._tools.version, *command, unit.folder_name, host.text]
            object_path.write_bytes(cache.fetch("host", key, compiled))
        except BadSyntax as error:
            message = diagnostics.at_line(unit.line(*code.place(error.token)), error.problem)
            raise nvrtc.CompileError(message) from None
        except ToolError as error:
            missing = diagnostics.missing_library(unit, str(error))
            raise missing or diagnostics.compile_error(unit, str(error)) from None
        lasts = {token.text: token for token in host.tokens if token.text.isidentifier()}
        last_uses = {word: unit.line(*code.place(token)) for word, token in lasts.items()}
        return _Object(object_path, last_uses, host.managed)

    def _preprocessor_options(self, unit: Unit) -> list[str]:
        defines = self._options.defines.items()
        options = ["-E", "-fno-working-directory"]
        options += [f"-D{name}={nvrtc.macro_text(name, value)}" for name, value in defines]
        options += [f"-I{each.absolute()}" for each in self._options.include_dirs]
        options += [
            f"-iquote{unit.path.parent.absolute()}",
            *self._cuda_headers,
            f"-idirafter{_RUNTIME}",
        ]
        if unit.uses_cuda:
            options += ["-DHALOTILE_KEEP_MARKS", "-include", str(_RUNTIME / "prelude.h")]
        if unit.has_device_code:
            options.append("-DHALOTILE_CUDACC")
        return [*options, "-x", "c" if unit.is_c else "c++", unit.source.name]

    def compile_runtime(self, source: Path) -> Path:
        path = self._scratch / f"{source.stem}.o"
        command = [*self._tools.compiler, "-std=gnu++17", "-w", "-fPIE", *self._cuda_headers]

        def compiled() -> bytes:
            try:
                self._tools.run([*command, "-c", source, "-o", path])
            except ToolError as error:
                raise RuntimeError(f"{command[0]} cannot compile CUDA's runtime: {error}") from None
            return path.read_bytes()

        texts = [each.read_bytes() for each in [source, *sorted(_RUNTIME.glob("*.h"))]]
        key: list[str | bytes] = [self._tools.version, nvrtc.version_name(), *command, *texts]
        path.write_bytes(cache.fetch("host", key, compiled))
        return path

    def link(self, objects: Sequence[_Object], runtime: Sequence[Path]) -> Path:
        path = self._scratch / "program"
        files = [*(each.path for each in objects), *runtime]
        options = [*self._code_options, "-pie", "-Wl,--gc-sections"]
        try:
            self._tools.run([*self._tools.compiler, *options, *files, "-o", path])
        except ToolError as error:
            last_uses = {k: v for each in objects for k, v in each.last_uses.items()}
            raise diagnostics.link_error(str(error), last_uses) from None
        return path
