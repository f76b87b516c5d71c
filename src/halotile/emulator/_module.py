"""A compiled program: its kernels and its variables."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from halotile._core import elements
from halotile._core.elements import Array
from halotile._cuda import source as sources
from halotile._cuda.nvrtc import Compiled
from halotile.emulator._kernel import Kernel
from halotile.emulator._limits import MAX_CONSTANT
from halotile.emulator._names import answers_to, bare_name, demangle, source_name
from halotile.emulator._parser import parse
from halotile.emulator._report import Report, publish
from halotile.emulator._signatures import element_type, signature_of
from halotile.emulator._storage import Storage
from halotile.emulator._syntax import Function, Unit, Variable

Folders: TypeAlias = Iterable[str | os.PathLike[str]]


class _Program(NamedTuple):
    compiled: Compiled
    unit: Unit


class Module:
    """CUDA kernels that run on the CPU. Make one with `from_cuda`, `from_file` or `from_ptx`."""

    __module__ = "halotile.emulator"

    def __init__(self, build: Callable[..., Compiled], source: sources.Source | None) -> None:
        self._build, self._source = build, source
        self._programs: list[_Program] = []
        self._kernels: dict[str, Kernel] = {}
        self._storage = Storage()
        self._forms: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}  # as last assigned
        self._compile()

    @classmethod
    def from_cuda(
        cls,
        source: str,
        arch: str = "sm_80",
        include_dirs: Folders = (),
        defines: Mapping[str, object] | None = None,
        options: Sequence[str] = (),
    ) -> "Module":
        """Compile CUDA source, which may hold host code too."""
        return cls._from_source(source, "kernel.cu", None, arch, include_dirs, defines, options)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        arch: str = "sm_80",
        include_dirs: Folders = (),
        defines: Mapping[str, object] | None = None,
        options: Sequence[str] = (),
    ) -> "Module":
        """Load a file of CUDA source, or of PTX if its name ends in .ptx."""
        path = Path(path)
        text = sources.read_text(path)
        if path.suffix.lower() == ".ptx":
            return cls.from_ptx(text)
        return cls._from_source(text, path.name, path.parent, arch, include_dirs, defines, options)

    @classmethod
    def from_ptx(cls, text: str) -> "Module":
        """Load PTX. This needs no compiler."""
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        ptx = sources.normalized(text.rstrip("\0") if isinstance(text, str) else text, "the PTX")
        return cls(lambda expressions: Compiled(ptx, b"", {}, {}), None)

    @classmethod
    def _from_source(
        cls,
        text: str,
        name: str,
        folder: Path | None,
        arch: str,
        include_dirs: Folders,
        defines: Mapping[str, object] | None,
        options: Sequence[str],
    ) -> "Module":
        if isinstance(include_dirs, str | os.PathLike):
            include_dirs = [include_dirs]
        if isinstance(options, str) or not all(isinstance(each, str) for each in options):
            raise TypeError(f"options must be a list of strings, not {options!r}")
        if not isinstance(defines, Mapping | None):
            raise TypeError(f"defines must be a dict from macros to values, not {defines!r}")
        options, folders, macros = sources.split_options(options)
        source = sources.load(text, name, [*include_dirs, *folders], beside=folder)
        build = functools.partial(
            source.compile, arch=arch, defines={**macros, **(defines or {})}, options=options
        )
        return cls(build, source)

    def launch(
        self,
        kernel: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[Any] = (),
        shared_bytes: int = 0,
        max_steps: int | None = None,
    ) -> Report:
        """Run a kernel with every check on. Arrays in `args` are updated in place."""
        report = self._kernel(kernel).launch(grid, block, args, shared_bytes, max_steps)
        publish(report)
        return report

    def __getitem__(self, name: str) -> Array:
        """A copy of a `__device__` or `__constant__` variable."""
        variable = self._variable(name)
        declared = self._declared_type(variable)
        dtype = variable.type.dtype if declared is None else declared
        dtype, shape = self._forms.get(variable.name, (dtype, (-1,) * variable.is_array))
        data = self._storage.bytes(variable).copy().view(dtype)
        return data.reshape(shape if data.size > 1 or shape else ())

    def __setitem__(self, name: str, value: Any) -> None:
        """Fill a variable from its start. Numbers are converted to its declared type."""
        variable, array = self._variable(name), np.asarray(value)
        if array.dtype.hasobject or array.dtype.kind in "UT":
            raise TypeError(f"{name} must be given numbers or structs, not {array.dtype}")
        declared = self._declared_type(variable)
        is_bytes = array.dtype == np.uint8 and array.nbytes == variable.size
        if declared is not None and not (is_bytes or array.dtype.kind in "Vc"):
            array = _converted(array, declared, name)
        elif declared is None and array.dtype.kind in "fiu" and array.itemsize > variable.align:
            raise ValueError(f"{name} cannot hold {array.dtype}: give an array of its own type")
        array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        if array.nbytes > variable.size:
            raise ValueError(
                f"{name} has {variable.size} bytes, but {array.size} values of {array.dtype} "
                f"take {array.nbytes}"
            )
        self._storage.bytes(variable)[: array.nbytes] = array.reshape(-1).view(np.uint8)
        if variable.size % array.itemsize == 0:
            shape = array.shape if array.nbytes == variable.size else (-1,)
            self._forms[variable.name] = array.dtype, shape

    def _compile(self, *expressions: str) -> _Program:
        compiled = self._build(expressions=expressions)
        program = _Program(compiled, parse(compiled.ptx))
        size = sum(each.size for each in program.unit.variables.values() if each.space == "const")
        if size > MAX_CONSTANT:
            raise ValueError(f"constant memory takes {size:,} bytes; a GPU has {MAX_CONSTANT:,}")
        self._programs.append(program)
        return program

    def _kernel(self, name: str) -> Kernel:
        if not isinstance(name, str):
            raise TypeError(f"kernel must be a name, not {name!r}")
        if name not in self._kernels:
            (compiled, unit), function = self._find(name)
            signature = signature_of(function, self._source)
            texts = self._source.texts if self._source else {"PTX": compiled.ptx}
            resources = compiled.resources.get(function.name)
            self._kernels[name] = Kernel(unit, function, self._storage, signature, resources, texts)
        return self._kernels[name]

    def _instance(self, expression: str) -> str:
        """Compile the kernel that a C++ expression names. Its symbol can then be launched."""
        return self._compile(expression).compiled.symbols[expression]

    def _entries(self) -> list[Function]:
        functions = self._programs[0].unit.functions.values()
        return [each for each in functions if each.is_kernel and each.body is not None]

    def _templates(self) -> list[str]:
        return self._source.kernel_templates() if self._source else []

    def _kernel_names(self) -> list[str]:
        names = [source_name(each.name) for each in self._entries()]
        bare = [bare_name(name) for name in names]
        return names + [f"{name}<...>" for name in self._templates() if name not in bare]

    def _find(self, name: str) -> tuple[_Program, Function]:
        for program in self._programs[1:]:
            if name in program.compiled.symbols.values():
                return program, program.unit.functions[name]
        found = [each for each in self._entries() if answers_to(each.name, name)]
        exact = [each for each in found if name in (each.name, source_name(each.name))]
        if len(exact or found) == 1:
            return self._programs[0], (exact or found)[0]
        if found:
            symbols = (each.name for each in exact or found)
            spelled = (f"{s} ({', '.join(demangle(s).parameters or ())})" for s in symbols)
            spelled = spelled if exact else (source_name(each.name) for each in found)
            raise ValueError(f"several kernels are named {name!r}; use one of {', '.join(spelled)}")
        template = re.fullmatch(r"([\w:]+)\s*<[\w\s:,<>()*+\-/.]*>", name.strip())
        if template and self._source:
            expression = self._source.qualified(template[1]) + name.strip()[len(template[1]) :]
            program = self._compile(expression)
            return program, program.unit.functions[program.compiled.symbols[expression]]
        if name in self._templates():
            raise ValueError(f"{name} is a template: give its arguments, as in '{name}<16>'")
        names = ", ".join(self._kernel_names()) or "none"
        raise ValueError(f"there is no kernel named {name!r}; the module has {names}")

    def _variable(self, name: str) -> Variable:
        everything = {k: v for each in self._programs for k, v in each.unit.variables.items()}
        stored = [each for each in everything.values() if each.space != "shared"]
        found = [each for each in stored if name in (each.name, source_name(each.name))]
        found = found or [each for each in stored if answers_to(each.name, str(name))]
        if len(found) != 1:
            problem = (
                "several variables are" if found else "no __device__ or __constant__ variable is"
            )
            raise KeyError(f"{problem} named {name!r}")
        return found[0]

    def _declared_type(self, variable: Variable) -> np.dtype[Any] | None:
        """PTX declares every array as bytes, so only the source can tell."""
        name = source_name(variable.name).rpartition("::")[2]
        text = self._source.variable_type(name) if self._source else ""
        dtype = None if "*" in text else element_type(text)
        if dtype is None and variable.type.kind != "b":
            return variable.type.dtype.newbyteorder("=")
        return dtype if dtype is not None and variable.size % dtype.itemsize == 0 else None


def _converted(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    element = elements.element_of(dtype)
    if element.kind == "float":
        return elements.cast(array, element)
    if array.dtype.kind in "iu" and array.itemsize == dtype.itemsize:
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype)
    if not np.array_equal(converted, array):
        raise ValueError(f"{name} holds {dtype}, which cannot represent the values given")
    return converted
