"""`halotile run`: run a whole CUDA program, with its kernels on the emulator."""

import argparse
import contextlib
import json
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from halotile._cli import run_report
from halotile.emulator._host.session import Outcome, run_program
from halotile.emulator._host.units import Options

_EPILOG = """\
The program's own arguments follow --:
  halotile run blur.cu image.cu -I include -D RADIUS=3 -- in.pgm out.pgm

The exit status is the program's own, or 1 after a fault, or 2 if it could not be built or run."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = _EPILOG
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("files", nargs="+", type=Path, metavar="FILE", help="the .cu, .cpp and .c files")
    add(
        "-I",
        **many,
        dest="folders",
        type=Path,
        metavar="DIR",
        help="a folder to look for headers in",
    )
    add("-D", **many, dest="macros", metavar="NAME[=VALUE]", help="define a macro")
    add("--arch", "-arch", default="sm_80", help="the GPU to imitate (default: sm_80)")
    add(
        "--std",
        "-std",
        default="c++17",
        choices=["c++11", "c++14", "c++17", "c++20"],
        help="default: c++17",
    )
    add("--max-steps", type=int, metavar="N", help="let long loops run this many instructions")


def run(args: argparse.Namespace) -> int:
    if args.max_steps is not None and args.max_steps < 1:
        raise ValueError(f"--max-steps must be at least 1, not {args.max_steps}")
    macros = (each.partition("=") for each in args.macros)
    defines = {name: value if equals else None for name, equals, value in macros}
    options = Options(args.arch, args.folders, defines, args.std)
    totals = run_report.Totals()
    sys.stdout.flush()
    with _ending_cleanly(), tempfile.TemporaryFile() as output:
        outcome = run_program(
            args.files,
            args.program_arguments,
            options,
            totals.add,
            args.max_steps,
            output if args.json else None,
        )
        output.seek(0)
        printed = output.read().decode(errors="replace")
    if args.json:
        print(json.dumps(run_report.as_data(outcome, totals) | {"output": printed}, indent=2))
    else:
        run_report.show(outcome, totals)
    return _status(outcome)


def _status(outcome: Outcome) -> int:
    if outcome.status is None:
        return 1
    return outcome.status if outcome.status >= 0 else 128 - outcome.status  # as a shell has it


@contextlib.contextmanager
def _ending_cleanly() -> Iterator[None]:
    """Let `kill` and a closed terminal tidy up, as Ctrl-C does."""
    numbers = [signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)]
    is_main = threading.current_thread() is threading.main_thread()
    taken = {each for each in numbers if is_main and signal.getsignal(each) == signal.SIG_DFL}
    for each in taken:
        signal.signal(each, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
