"""The `halotile` program. A command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

import halotile

_COMMANDS = {
    "info": "show the CPU, the vector width, the threads, the cache folder and what is tuned",
    "bench": "time halotile beside the other libraries that are installed",
    "explain": "show how a call on arrays of given shapes would be tiled",
    "run": "run a whole CUDA program on the emulator, and show its fault or its kernels' waste",
    "check": "run a CUDA kernel on the emulator, and show its fault or its most wasteful lines",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every encoding has × and →
        sys.stdout.reconfigure(errors="replace")
    parser = argparse.ArgumentParser(prog="halotile", description=halotile.__doc__.split("\n")[0])
    parser.add_argument("--version", action="version", version=halotile.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        command.add_argument("--json", action="store_true", help="print JSON in place of text")
        if words[:1] == [name]:  # the others need not be imported
            module = importlib.import_module(f"halotile._cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    if words[:1] == ["run"]:  # options may stand between its files, and the rest is the program's
        end = words.index("--") if "--" in words else len(words)
        given = argparse.Namespace(command="run", program_arguments=words[end + 1 :])
        args = commands.choices["run"].parse_intermixed_args(words[1:end], given)
    elif words[:1] == ["bench"]:  # or between its suites
        given = argparse.Namespace(command="bench")
        args = commands.choices["bench"].parse_intermixed_args(words[1:], given)
    else:
        args = parser.parse_args(words)
    try:
        return int(args.run(args))
    except BrokenPipeError:  # the reader has seen enough; Python must not flush at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError, ImportError) as error:
        print(f"halotile {args.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
