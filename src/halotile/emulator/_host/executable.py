"""A linked program: which symbol and which line of source lie at an address."""

import bisect
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from halotile.emulator._faults import Line
from halotile.emulator._host.toolchain import Toolchain
from halotile.emulator._host.units import Unit

_PLACE = re.compile(r"/halotile-unit-(\d+)/(?:\./)?([^/]+):(\d+)(?: \(discriminator \d+\))?$")
_FILE = re.compile(r"0+ (?:0+ )?a ?(?:halotile-unit-(\d+)|.*)")
_SYMBOL = re.compile(r"([0-9a-f]+) ([0-9a-f]+) (\w) (.+)")


class Symbol(NamedTuple):
    start: int  # from the start of the executable
    size: int
    name: str  # mangled
    spelling: str  # as in `void tile<16>(float*, int)`
    unit: int  # the number of the one that defines it


class Executable:
    def __init__(
        self, path: Path, objects: Sequence[Path], units: Sequence[Unit], tools: Toolchain
    ) -> None:
        self.path, self._units, self._tools = path, units, tools
        self.base = 0  # its address, once it runs
        self._lines: dict[int, Line | None] = {}
        self.symbols = sorted(self._read_symbols(objects))

    def symbol_at(self, address: int) -> Symbol | None:
        """The function or the variable of the program's own that holds an address."""
        offset = address - self.base
        after = bisect.bisect(self.symbols, offset, key=lambda symbol: symbol.start)
        found = self.symbols[after - 1] if after else None
        return found if found and offset < found.start + found.size else None

    def lines(self, frames: Sequence[int]) -> list[Line]:
        """The lines of the program's own files on a stack, from the innermost."""
        offsets = [each - self.base for each in frames if self.symbol_at(each)]
        if new := [each for each in offsets if each not in self._lines]:
            places = self._tools.run(["addr2line", "-e", self.path, *map(hex, new)]).split("\n")
            for offset, place in zip(new, places, strict=False):
                found = _PLACE.search(place)
                unit = self._units[int(found[1])] if found else None
                self._lines[offset] = unit.line(found[2], int(found[3])) if unit and found else None
        return [line for each in offsets if (line := self._lines.get(each))]

    def _read_symbols(self, objects: Sequence[Path]) -> Iterator[Symbol]:
        """Static symbols may share a name. Those of one unit follow the name of its folder."""
        definers = {
            line.split()[-1]: number
            for number, path in reversed(list(enumerate(objects)))
            for line in self._listing(path, "--extern-only")
        }
        current = None
        listings = self._listing(self.path, "-a"), self._listing(self.path, "-a", "--demangle")
        for line, spelled in zip(*listings, strict=True):
            if found := _FILE.fullmatch(line):
                current = int(found[1]) if found[1] else None
            elif found := _SYMBOL.fullmatch(line):
                start, size, name = int(found[1], 16), int(found[2], 16), found[4]
                unit = current if found[3] in "tdbr" and current is not None else definers.get(name)
                if unit is not None:
                    yield Symbol(start, size, name, spelled[found.start(4) :], unit)

    def _listing(self, path: Path, *options: str) -> list[str]:
        command = ["nm", "--defined-only", "--no-sort", "--print-size", *options]
        return [line for line in self._tools.run([*command, path]).split("\n") if line]
