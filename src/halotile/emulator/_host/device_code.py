"""A program's kernels and device variables, found by the host's symbols that stand for them."""

import functools
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from halotile._core.elements import Array
from halotile._cuda import source as sources
from halotile._cuda.nvrtc import CompileError
from halotile.emulator._device_heap import DeviceHeap
from halotile.emulator._host.executable import Symbol
from halotile.emulator._host.units import Options, Unit
from halotile.emulator._kernel import Kernel
from halotile.emulator._module import Module
from halotile.emulator._names import demangle, source_name
from halotile.emulator._regions import FIRST_VARIABLE, Region
from halotile.emulator._storage import Storage

_VARIABLES_OF_A_UNIT = 1 << 12  # with its functions; each has a region of its own


@dataclass(eq=False)
class Entry:
    """A kernel, with what the program has set for it."""

    module: Module
    symbol: str
    kernel: Kernel
    dynamic_shared_limit: int | None = None


class DeviceVariable(NamedTuple):
    name: str
    address: int
    data: Array
    is_managed: bool


class DeviceCode:
    def __init__(self, units: Sequence[Unit], options: Options, scratch: Path) -> None:
        self.managed_names: Sequence[Set[str]] = []  # of each unit
        self._modules = _modules([each for each in units if each.has_device_code], options, scratch)
        self.reset()

    def reset(self) -> None:
        """Give variables their first values, and forget what was set and allocated."""
        self.heap = DeviceHeap()
        self._entries: dict[Symbol, Entry | None] = {}
        for number, module in self._modules.items():
            module._storage = Storage(FIRST_VARIABLE + number * _VARIABLES_OF_A_UNIT, self.heap)
            module._kernels.clear()

    def entry(self, symbol: Symbol) -> Entry | None:
        """The kernel that a host function stands for. A template's is compiled on its first use."""
        if symbol not in self._entries:
            module = self._modules.get(symbol.unit)
            name = module and _kernel_symbol(module, symbol)
            self._entries[symbol] = (
                Entry(module, name, module._kernel(name)) if module and name else None
            )
        return self._entries[symbol]

    def variable(self, symbol: Symbol) -> DeviceVariable | None:
        module, name = self._modules.get(symbol.unit), source_name(symbol.name)
        for each in module._programs[0].unit.variables.values() if module else ():
            if module and each.space != "shared" and source_name(each.name) == name:
                is_managed = name.rpartition("::")[2] in self.managed_names[symbol.unit]
                storage = module._storage
                return DeviceVariable(name, storage.address(each), storage.bytes(each), is_managed)
        return None

    def managed(self, symbols: Sequence[Symbol]) -> Iterator[tuple[Symbol, DeviceVariable]]:
        for symbol in symbols:
            if symbol.spelling.rpartition("::")[2] in self.managed_names[symbol.unit]:
                variable = self.variable(symbol)
                if variable and variable.is_managed:
                    yield symbol, variable

    def region(self, number: int) -> Region | None:
        """The variable of any unit that has this region."""
        found = (module._storage.region(number) for module in self._modules.values())
        return next(filter(None, found), None)


def _modules(units: Sequence[Unit], options: Options, scratch: Path) -> dict[int, Module]:
    """One for each unit; or one for all, if they use each other's device code as with -rdc."""
    if len(units) < 2 or not any(map(_has_extern_variable, units)):
        try:
            return {each.number: _module(each.source, options) for each in units}
        except CompileError as error:
            if len(units) < 2 or "Unresolved extern" not in str(error):
                raise
    for each in units:
        (scratch / f"unit-{each.number}.cu").symlink_to(each.path.absolute())
    text = "".join(f'#include "unit-{each.number}.cu"\n' for each in units)
    folders = [scratch, *options.include_dirs]
    whole = _module(sources.load(text, "the-files-together.cu", folders), options, "-rdc=true")
    return {each.number: whole for each in units}


def _has_extern_variable(unit: Unit) -> bool:
    shapes = (
        d.shape for listed in unit.source.declarations.values() for d in listed if not d.is_function
    )
    return any(
        "extern" in each and {"__device__", "__constant__", "__managed__"} & {*each}
        for each in shapes
    )


def _module(source: sources.Source, options: Options, *flags: str) -> Module:
    build = functools.partial(
        source.compile,
        arch=options.arch,
        defines=options.defines,
        options=[f"-std={options.standard}", *flags],
    )
    return Module(build, source)


def _kernel_symbol(module: Module, symbol: Symbol) -> str | None:
    """The two compilers mangle static names, and those of unnamed namespaces, each in its way."""
    symbols = [each.name for each in module._entries()]
    if symbol.name in symbols:
        return symbol.name
    name, parameters = _name_and_parameters(symbol.spelling.replace("(anonymous namespace)::", ""))
    if not name.endswith(">"):
        alike = [each for each in symbols if demangle(each) == demangle(symbol.name)]
        if len(alike) < 2:
            return alike[0] if alike else None
    name = re.sub(r"&\(([\w:]+)\([^()]*\)\)", r"&\1", name)  # a function as a template's argument
    try:
        return module._instance(name)
    except CompileError as error:
        try:  # it may be overloaded
            return module._instance(f"static_cast<void(*){parameters}>({name})")
        except CompileError:
            raise error from None


def _name_and_parameters(spelling: str) -> tuple[str, str]:
    """As in `void tile<16>(float*, int)`. Only a template's spelling has its result."""
    depth, opening = 0, 0
    for at in reversed(range(len(spelling))):
        depth += (spelling[at] in ")>") - (spelling[at] in "(<")
        if depth == 0 and not opening:
            opening = at
        elif depth == 0 and spelling[at] == " ":
            return spelling[at + 1 : opening], spelling[opening:]
    return spelling[:opening], spelling[opening:]
