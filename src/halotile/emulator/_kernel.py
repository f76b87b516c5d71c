"""One kernel: checking a launch of it, running that batch by batch, and reporting on it."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from halotile._core.integers import even_part, round_up
from halotile._cuda.gpu import WARP
from halotile._cuda.nvrtc import Resources
from halotile.emulator import _bypass, _flow
from halotile.emulator._arguments import bind
from halotile.emulator._blocks import BasicBlock
from halotile.emulator._config import Config, checked, read_config
from halotile.emulator._faults import Fault, KernelFault, Line
from halotile.emulator._hazards import Overwrites, RunAgain
from halotile.emulator._lanes import Geometry
from halotile.emulator._layout import Layout, frame_of
from halotile.emulator._limits import Dim3
from halotile.emulator._listing import Listing
from halotile.emulator._memory import Memory
from halotile.emulator._progress import Budget
from halotile.emulator._regions import WORKSPACE, Extent, Region
from halotile.emulator._report import Counters, Report
from halotile.emulator._scheduler import Scheduler
from halotile.emulator._signatures import Signature
from halotile.emulator._state import Batch
from halotile.emulator._storage import Storage
from halotile.emulator._syntax import Function, Instruction, Unit

_BATCH_LANES = 1 << 15  # enough to hide the cost of a NumPy call, few enough to stay in cache
# Threads that retry a compare-and-swap succeed one at a time, so their work grows as lanes squared.
_CONTENDED_LANES = 1 << 10
_BATCH_BYTES = 16 << 20  # of shared memory and stacks
_WORK = 3_000_000  # the allowance for one warp, in `Decoder.cost`: a few seconds
_LANES_PER_COST = 2048  # an instruction takes twice as long on this many lanes as on a few

Binder = Callable[[Memory], AbstractContextManager[None]]  # gives a launch its parameters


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
        self.parameter_bytes = self._layout.parameters.size
        self._resources = resources
        self._listing = Listing(unit, function, texts)
        self._routines: dict[Function, _flow.Routine] = {}
        self._bypasses: dict[tuple[BasicBlock, BasicBlock], Instruction | None] = {}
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

    def work_after(self, barrier: BasicBlock, block: BasicBlock) -> Instruction | None:
        if (barrier, block) not in self._bypasses:
            found = _bypass.work_after(barrier, block, self._listing.text_up_to)
            self._bypasses[barrier, block] = found
        return self._bypasses[barrier, block]

    def launch(
        self, grid: Any, block: Any, args: Sequence[Any], shared_bytes: int, max_steps: int | None
    ) -> Report:
        config = read_config(grid, block, shared_bytes, max_steps)
        binder = functools.partial(bind, args, self.signature, self._layout)
        return self.run(config._replace(cooperative=self._layout.syncs_grid), binder)

    def run(self, config: Config, binder: Binder) -> Report:
        """Run a launch: once, or again while it finds stores that race with earlier loads."""
        config = checked(config, self.signature.name, self._layout, self._resources)
        overwrites: Overwrites = {}
        printed = 0
        # Once a block this large has been freed, glibc stops handing smaller ones back to the
        # system. Otherwise page faults on temporary arrays can take longer than the arithmetic.
        np.empty(_BATCH_BYTES, np.uint8)
        while True:
            memory = Memory(self._layout.storage, config.overlaps, overwrites)
            memory.printed_before = printed
            with binder(memory), np.errstate(all="ignore"):
                try:
                    report = self._run_batches(config, memory)
                    if not memory.hazards.found:
                        return report
                except (RunAgain, KernelFault):
                    if not memory.hazards.found:
                        raise
                memory.undo()
            for load, stores in memory.hazards.found.items():
                overwrites[load] = overwrites.get(load, {}) | stores
            printed = max(printed, memory.prints)

    def _run_batches(self, config: Config, memory: Memory) -> Report:
        layout, issued = self._layout, Counter[BasicBlock]()
        grid, block, shared_bytes, max_steps, cluster, *_ = config
        if config.cooperative:
            extents = [Extent(0, 8, "the grid's barrier")]
            memory.add(WORKSPACE, Region("global", np.zeros(8, np.uint8), extents))
        entry, shared = self.routine(layout.kernel), layout.shared_extents(shared_bytes)
        width = round_up(block.size, WARP)
        block_bytes = (shared[-1].end if shared else 0) + width * frame_of(layout.kernel).size
        blocks = max(1, min(self._lanes // width, _BATCH_BYTES // max(block_bytes, 1)))
        clusters = even_part(grid.size // cluster.size, max(1, blocks // cluster.size))
        blocks = grid.size if config.cooperative else clusters * cluster.size
        slowdown = 1 + min(blocks * width, 2 * _LANES_PER_COST) / _LANES_PER_COST
        budget = Budget(steps=max_steps) if max_steps else Budget(work=_WORK / slowdown)
        for first in range(0, grid.size, blocks):
            geometry = Geometry(grid, block, first, min(blocks, grid.size - first), cluster)
            memory.start(geometry, shared)
            batch = Batch(geometry, memory, shared_bytes, geometry.everyone)
            scheduler = Scheduler(batch, self, budget, issued)
            try:
                scheduler.run(entry)
            except Fault as fault:
                raise self._listing.explain(fault, scheduler.instruction, geometry) from None
            except NotImplementedError as error:
                where = self._listing.line(scheduler.instruction)
                raise NotImplementedError(f"{where}: the emulator does not know {error}") from None
        report = self._report(grid, block, shared_bytes, issued, memory.counters)
        for hazard in memory.doubts.warnings.values():
            warning = self._listing.explain(hazard, None, geometry)
            if all(_place(each) != _place(warning) for each in report.warnings):
                report.warnings.append(warning)
        return report

    def _report(
        self,
        grid: Dim3,
        block: Dim3,
        shared_bytes: int,
        issued: Mapping[BasicBlock, int],
        traffic: Mapping[Instruction, Counters],
    ) -> Report:
        lines, opcodes = defaultdict[Line, Counters](Counters), Counter[str]()
        for basic_block, warps in issued.items():
            for each in basic_block.code:
                lines[self._listing.line(each.instruction)].instructions += warps
                opcodes[each.instruction.opcode] += warps
        for instruction, counters in traffic.items():
            lines[self._listing.line(instruction)].add(counters)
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


def _place(warning: KernelFault) -> tuple[str, str, int]:
    return warning.kind, warning.file, warning.line
