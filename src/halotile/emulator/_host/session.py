"""Building a program, running it, and answering its calls until it ends or a fault stops it."""

import contextlib
import inspect
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from halotile._cuda.gpu import EMULATED, Gpu
from halotile.emulator import _limits
from halotile.emulator._faults import KernelFault
from halotile.emulator._host.allocations import Allocations
from halotile.emulator._host.build import build
from halotile.emulator._host.calls import CALLS
from halotile.emulator._host.calls.device import cuda
from halotile.emulator._host.context import Context
from halotile.emulator._host.findings import Finding, Refusal, Slip
from halotile.emulator._host.process import Ended, Process
from halotile.emulator._host.toolchain import Toolchain
from halotile.emulator._host.units import Options, read_units
from halotile.emulator._report import Report

_CALLERS_SHOWN = 3


@dataclass(frozen=True)
class Outcome:
    status: int | None  # the program's own, or minus a signal. None if a fault stopped it.
    fault: Finding | None
    warnings: Sequence[Finding]
    asked_for_times: bool


def run_program(
    paths: Sequence[Path],
    arguments: Sequence[str],
    options: Options,
    on_launch: Callable[[Report], None],
    max_steps: int | None = None,
    output: IO[bytes] | None = None,
) -> Outcome:
    """The program has this process's standard streams, unless `output` is to take its stdout."""
    gpu, units = _gpu(options.arch), read_units(paths, options.include_dirs)
    with contextlib.ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="halotile-run-", ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(folder))
        tools = Toolchain(scratch)
        stack.callback(tools.stop)
        executable, code = build(units, options, tools, scratch)
        allocations = stack.enter_context(contextlib.closing(Allocations()))
        argv = [os.path.join(".", units[0].path.stem), *arguments]
        process = Process(executable.path, argv, allocations.file, output)
        stack.callback(process.close)
        context = Context(process, executable, allocations, code, gpu, max_steps, on_launch)
        fault = _serve(context)
        status = None if fault else process.wait()
        if status == 0:  # one that gives up need not tidy up
            for each in _left_behind(context):
                context.warn(each)
        warnings = list(context.warnings.values())
        return Outcome(status, fault, warnings, context.asked_for_times)


def _gpu(arch: str) -> Gpu:
    """The card that the emulator imitates for an architecture, or else its nearest elder."""
    if not (found := re.fullmatch(r"sm_(\d{2,3})[af]?", arch)):
        raise ValueError(f"--arch must be a name such as sm_80, not {arch!r}")
    capability = int(found[1])
    elders = [each for each in EMULATED.values() if each.capability <= capability]
    if not elders:
        raise ValueError(f"--arch must be sm_75 or later, not {arch}")
    return elders[-1]._replace(capability=capability, shared_limit=_limits.shared_limit(arch))


def _serve(context: Context) -> Finding | None:
    with contextlib.suppress(Ended):
        for context.question in context.process.questions():  # noqa: B020
            try:
                context.process.answer(_answer(context))
            except (Slip, KernelFault) as fault:
                finding = _finding(context, fault)
                _stop(context)
                return finding
            except (ValueError, NotImplementedError) as error:
                line = context.line()
                _stop(context)
                raise RuntimeError(f"{line}: " * bool(line) + str(error)) from None
    return None


def _answer(context: Context) -> int:
    """Carry out a call, and return its error code."""
    function = CALLS[context.question.name]
    code = function.__code__
    count = None if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
    try:
        function(context, *context.question.arguments[:count])
    except Refusal as refusal:
        detail = f"{context.question.name} fails with {refusal.error}: {refusal.reason}"
        context.warn(Finding.at("refused", context.line(), detail))
        return int(getattr(cuda().cudaError_t, refusal.error))
    return 0


def _stop(context: Context) -> None:
    with contextlib.suppress(Ended):
        context.show_printed()
    context.process.stop()


def _finding(context: Context, fault: Slip | KernelFault) -> Finding:
    lines = list(dict.fromkeys(context.lines()))
    if isinstance(fault, Slip):
        finding = Finding.at(fault.kind, lines.pop(0) if lines else None, fault.detail)
        verbs = ["called"] * _CALLERS_SHOWN
    else:
        finding = Finding.of(fault)
        verbs = ["launched", *["called"] * _CALLERS_SHOWN]
    callers = (
        f"\n  {verb} at {line}: {line.text}" for verb, line in zip(verbs, lines, strict=False)
    )
    return finding._replace(message=finding.message + "".join(callers))


def _left_behind(context: Context) -> Iterator[Finding]:
    if context.printed:
        detail = (
            "what this launch printed is lost, as on a GPU: call cudaDeviceSynchronize after it"
        )
        yield Finding.at("lost-output", context.printed_by, detail)
    by_line = defaultdict(list)
    for allocation in context.allocations.live():
        by_line[allocation.line].append(allocation)
    for line, (first, *rest) in sorted(by_line.items(), key=lambda item: item[0] or ("", 0)):
        size = first.size + sum(each.size for each in rest)
        what = f"{len(rest) + 1} allocations" if rest else first.name or "an allocation"
        yield Finding.at("leak", line, f"the program never frees {what} ({size:,} bytes)")
