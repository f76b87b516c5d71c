"""From instructions back to the lines of source that they came from."""

import re
from collections.abc import Mapping, Sequence

from halotile._cuda.nvrtc import is_toolkit_header
from halotile._cuda.prelude import STAND_IN
from halotile.emulator._faults import Fault, KernelFault, Line
from halotile.emulator._lanes import Geometry
from halotile.emulator._syntax import Function, Instruction, Position, Unit


class Listing:
    """`texts` has the text of each file, by its name."""

    def __init__(self, unit: Unit, kernel: Function, texts: Mapping[str, str]) -> None:
        self._files, self._kernel = unit.files, kernel
        self._texts = {name: text.split("\n") for name, text in texts.items()}
        self._lines: dict[Instruction, Line] = {}

    def line(self, instruction: Instruction | None) -> Line:
        """The innermost line of the user's own files, or else the line of the PTX."""
        assert instruction
        if instruction not in self._lines:
            files, position = self._files, instruction.position
            while position and position.inlined_at and _is_library(files.get(position.file, "")):
                position = position.inlined_at
            file, number = "PTX", instruction.line
            if position and position.file in files:
                file, number = self._file(position), position.line
            text = "".join(self._texts.get(file, [])[number - 1 : number]).strip()
            self._lines[instruction] = Line(file, number, text)
        return self._lines[instruction]

    def explain(self, fault: Fault, at: Instruction | None, geometry: Geometry) -> KernelFault:
        block, thread = geometry.locate(fault.thread)
        lines, detail = [self.line(fault.at or at)], fault.detail
        if fault.other:
            other_block, other_thread = geometry.locate(fault.other[0])
            other = f"thread {other_thread}" + f" of block {other_block}" * (other_block != block)
            lines.append(self.line(fault.other[1]))
            detail = detail.replace("{other}", other).replace("{there}", str(lines[1]))
        message = f"{fault.kind} at {lines[0]}: in block {block}, thread {thread} {detail}"
        for line in dict.fromkeys(lines):
            message += f"\n  line {line.number}: {line.text}" * bool(line.text)
        return KernelFault(message, fault.kind, lines[0].file, lines[0].number, block, thread)

    def text_up_to(self, positions: Sequence[Position]) -> str:
        """The kernel's source, from its first line to the last of some places in it."""
        first = next((each.position for each in self._kernel.body or () if each.position), None)
        lines = []
        for position in filter(None, [first, *positions]):
            while position.inlined_at:
                position = position.inlined_at
            lines.append(position.line)
        text = self._texts.get(self._file(position), [])
        return "\n".join(text[min(lines) - 1 : max(lines)])

    def _file(self, position: Position) -> str:
        return re.split(r"[\\/]", self._files.get(position.file, ""))[-1]


def _is_library(file: str) -> bool:
    return is_toolkit_header(file) or re.split(r"[\\/]", file)[-1].startswith(STAND_IN)
