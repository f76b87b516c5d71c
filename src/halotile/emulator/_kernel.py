"""One kernel: checking a launch of it, running that batch by batch, and reporting on it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from halotile._core.arguments import integer
from halotile._cuda.nvrtc import Resources, is_toolkit_header
from halotile.emulator import _bypass, _flow, _limits
from halotile.emulator._arguments import bind
from halotile.emulator._blocks import Block
from halotile.emulator._faults import Fault, KernelFault, Line
from halotile.emulator._lanes import Geometry
from halotile.emulator._layout import Layout, frame_of
from halotile.emulator._limits import WARP, Dim3, round_up
from halotile.emulator._memory import Memory
from halotile.emulator._report import Counters, Report
from halotile.emulator._scheduler import Budget, Scheduler
from halotile.emulator._signatures import Signature
from halotile.emulator._state import Batch
from halotile.emulator._storage import Storage
from halotile.emulator._syntax import Function, Instruction, Position, Unit

_BATCH_LANES = 1 << 15  # enough to hide the cost of a NumPy call, few enough to stay in cache
# Threads that retry a compare-and-swap succeed one at a time, so their work grows as lanes squared.
_CONTENDED_LANES = 1 << 10
_BATCH_BYTES = 16 << 20  # of shared memory and stacks
_WORK = 3_000_000  # the default limit for one warp, in `Decoder.cost`: a few seconds
_LANES_PER_COST = 2048  # an instruction takes twice as long on this many lanes as on a few


class Kernel:
    def __init__(
        self,
        unit: Unit,
        function: Function,
        storage: Storage,
        signature: Signature,
        resources: Resources | None,
        texts: Mapping[str, str],
    ) -> None:
        self.signature = signature
        self._layout = Layout(unit, function, storage)
        self._resources = resources
        self._texts = {name: text.split("\n") for name, text in texts.items()}
        self._routines: dict[Function, _flow.Routine] = {}
        self._lines: dict[Instruction, Line] = {}
        self._bypasses: dict[tuple[Block, Block], Instruction | None] = {}
        code = [each for called in self._layout.functions for each in called.body or ()]
        is_contended = any(".cas." in each.opcode for each in code)
        self._lanes = _CONTENDED_LANES if is_contended else _BATCH_LANES

    def routine(self, function: Function) -> _flow.Routine:
        if function not in self._routines:
            self._routines[function] = _flow.build(function, self._layout)
        return self._routines[function]

    def function_at(self, address: int) -> Function | None:
        function = self._layout.unit.functions.get(self._layout.storage.function_at(address) or "")
        return function if function and function.body and not function.is_kernel else None

    def work_after(self, barrier: Block, block: Block) -> Instruction | None:
        if (barrier, block) not in self._bypasses:
            self._bypasses[barrier, block] = _bypass.work_after(barrier, block, self._text_up_to)
        return self._bypasses[barrier, block]

    def _text_up_to(self, positions: Sequence[Position]) -> str:
        """The kernel's source, from its first line to the last of some places in it."""
        first = next((i.position for i in self._layout.kernel.body or () if i.position), None)
        lines = []
        for position in filter(None, [first, *positions]):
            while position.inlined_at:
                position = position.inlined_at
            lines.append(position.line)
        text = self._texts.get(self._file(position), [])
        return "\n".join(text[min(lines) - 1 : max(lines)])

    def _file(self, position: Position) -> str:
        return re.split(r"[\\/]", self._layout.unit.files.get(position.file, ""))[-1]

    def launch(
        self, grid: Any, block: Any, args: Sequence[Any], shared_bytes: int, max_steps: int | None
    ) -> Report:
        layout = self._layout
        grid = _limits.dimensions(grid, "grid", _limits.MAX_GRID)
        block = _limits.dimensions(block, "block", _limits.MAX_BLOCK)
        shared_bytes = integer(shared_bytes, "shared_bytes", 0)
        max_steps = None if max_steps is None else integer(max_steps, "max_steps", 1)
        self._check(grid, block, shared_bytes)
        memory, issued = Memory(layout.storage.region), Counter[Block]()
        entry, shared = self.routine(layout.kernel), layout.shared_extents(shared_bytes)
        width = round_up(block.size, WARP)
        block_bytes = (shared[-1].end if shared else 0) + width * frame_of(layout.kernel).size
        blocks = max(1, min(self._lanes // width, _BATCH_BYTES // max(block_bytes, 1)))
        blocks = math.ceil(grid.size / math.ceil(grid.size / blocks))  # batches of one size
        slowdown = 1 + min(blocks * width, 2 * _LANES_PER_COST) / _LANES_PER_COST
        budget = Budget(max_steps, math.inf) if max_steps else Budget(math.inf, _WORK / slowdown)

        # Once a block this large has been freed, glibc stops handing smaller ones back to the
        # system. Otherwise page faults on temporary arrays can take longer than the arithmetic.
        np.empty(_BATCH_BYTES, np.uint8)
        with bind(args, self.signature, layout, memory), np.errstate(all="ignore"):
            for first in range(0, grid.size, blocks):
                geometry = Geometry(grid, block, first, min(blocks, grid.size - first))
                memory.start(geometry, shared)
                scheduler = Scheduler(Batch(geometry, memory, shared_bytes), self, budget, issued)
                try:
                    scheduler.run(entry)
                except Fault as fault:
                    raise self._explain(fault, scheduler.instruction, geometry) from None
                except NotImplementedError as error:
                    where = self._line(scheduler.instruction)
                    raise NotImplementedError(
                        f"{where}: the emulator does not know {error}"
                    ) from None
        return self._report(grid, block, shared_bytes, issued, memory.counters)

    def _check(self, grid: Dim3, block: Dim3, shared_bytes: int) -> None:
        layout, name = self._layout, self.signature.name
        directives, static = layout.kernel.directives, layout.static_shared
        padded = round_up(block.size, WARP)

        def limit(what: str, value: int, most: int, whose: str) -> None:
            if value > most:
                raise ValueError(f"{what} is {value:,}, but {whose} allows at most {most:,}")

        threads = f"the number of threads in block {block}"
        limit(threads, block.size, _limits.MAX_BLOCK_THREADS, "a GPU")
        if bounds := directives.get("maxntid"):
            limit(threads, block.size, math.prod(bounds), f"the __launch_bounds__ of {name}")
        if (required := directives.get("reqntid")) and (*required, 1, 1)[:3] != block:
            raise ValueError(f"block is {block}, but {name} was compiled for {tuple(required)}")
        if self._resources:
            registers = round_up(self._resources.registers, 8) * padded
            limit(
                f"the number of registers in block {block}",
                registers,
                _limits.BLOCK_REGISTERS,
                "a GPU",
            )
        limit(f"the static shared memory of {name}", static, _limits.MAX_STATIC_SHARED, "a GPU")
        most = _limits.shared_limit(layout.unit.target)
        limit(
            "shared_bytes plus static shared memory",
            static + shared_bytes,
            most,
            layout.unit.target,
        )
        limit("the size of the parameters", layout.parameters.size, _limits.MAX_PARAMETERS, "a GPU")
        limit(f"the stack of {name}", frame_of(layout.kernel).size, _limits.MAX_STACK, "a GPU")
        total = grid.size * padded
        limit(
            "the number of threads in the launch", total, _limits.MAX_LAUNCH_THREADS, "the emulator"
        )

    def _line(self, instruction: Instruction | None) -> Line:
        """The innermost line of the user's own files, or else the line of the PTX."""
        assert instruction
        if instruction not in self._lines:
            files, position = self._layout.unit.files, instruction.position
            while (
                position and position.inlined_at and is_toolkit_header(files.get(position.file, ""))
            ):
                position = position.inlined_at
            file, number = "PTX", instruction.line
            if position and position.file in files:
                file, number = self._file(position), position.line
            text = "".join(self._texts.get(file, [])[number - 1 : number]).strip()
            self._lines[instruction] = Line(file, number, text)
        return self._lines[instruction]

    def _explain(self, fault: Fault, at: Instruction | None, geometry: Geometry) -> KernelFault:
        block, thread = geometry.locate(fault.thread)
        lines, detail = [self._line(at)], fault.detail
        if fault.other:
            other_block, other_thread = geometry.locate(fault.other[0])
            other = f"thread {other_thread}" + f" of block {other_block}" * (other_block != block)
            lines.append(self._line(fault.other[1]))
            detail = detail.replace("{other}", other).replace("{there}", str(lines[1]))
        message = f"{fault.kind} at {lines[0]}: in block {block}, thread {thread} {detail}"
        for line in dict.fromkeys(lines):
            message += f"\n  line {line.number}: {line.text}" * bool(line.text)
        return KernelFault(message, fault.kind, lines[0].file, lines[0].number, block, thread)

    def _report(
        self,
        grid: Dim3,
        block: Dim3,
        shared_bytes: int,
        issued: Mapping[Block, int],
        traffic: Mapping[Instruction, Counters],
    ) -> Report:
        lines, opcodes = defaultdict[Line, Counters](Counters), Counter[str]()
        for basic_block, warps in issued.items():
            for each in basic_block.code:
                lines[self._line(each.instruction)].instructions += warps
                opcodes[each.instruction.opcode] += warps
        for instruction, counters in traffic.items():
            lines[self._line(instruction)].add(counters)
        report = Report(
            kernel=self.signature.name,
            grid=(grid.x, grid.y, grid.z),
            block=(block.x, block.y, block.z),
            shared_bytes=self._layout.static_shared + shared_bytes,
            registers=self._resources.registers if self._resources else None,
            spill_bytes=self._resources.spill_bytes if self._resources else None,
            lines=dict(sorted(lines.items())),
            opcodes=dict(opcodes.most_common()),
        )
        for counters in lines.values():
            report.add(counters)
        return report
