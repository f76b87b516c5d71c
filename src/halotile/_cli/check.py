"""`halotile check`: run one kernel of a .cu or .ptx file on the emulator."""

import argparse
import contextlib
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from halotile import emulator
from halotile._cli import check_report
from halotile._cli.check_values import HELP, argument, variable

_EXAMPLE = (
    "  halotile check saxpy.cu --kernel saxpy --grid 4 --block 256 --args 2.0 x.npy 1000 1000"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = (
        f"{HELP}\nexample, for saxpy(float a, const float* x, float* y, int n):\n{_EXAMPLE}\n\n"
        "The exit status is 0 for a clean run, 1 for a fault and 2 if the kernel could not run."
    )
    # Before Python 3.14, argparse takes -1e-3 and -inf for options.
    parser._negative_number_matcher = re.compile(r"-\.?\d|-inf")
    add = parser.add_argument
    add("file", type=Path, help="a .cu or .ptx file")
    add("-k", "--kernel", help="its name, such as 'tile<16>'; needed if the file has several")
    add("--grid", type=_sizes, default=(1,), help="blocks: 8, or 8,4 or 8x4x2 (default: 1)")
    add("--block", type=_sizes, required=True, help="threads in a block, in the same form")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("-a", "--args", nargs="+", action="extend", default=[], help="one for each parameter")
    add("--shared-bytes", type=int, default=0, metavar="N", help="dynamic shared memory")
    add("--set", **many, metavar="NAME=ARG", help="fill a __constant__ or __device__ variable")
    add("-I", **many, dest="folders", metavar="DIR", help="a folder to look for headers in")
    add("-D", **many, dest="macros", metavar="NAME[=VALUE]", help="define a macro")
    add("--arch", default="sm_80", help="the GPU to compile for (default: sm_80)")
    add("--max-steps", type=int, metavar="N", help="let long loops run this many instructions")
    add("--save", type=Path, metavar="FILE.npz", help="write the arrays as the kernel left them")


def run(args: argparse.Namespace) -> int:
    macros = (each.partition("=") for each in args.macros)
    defines = {name: value if equals else None for name, equals, value in macros}
    module = emulator.Module.from_file(args.file, args.arch, args.folders, defines)
    name = args.kernel or _only_kernel(module, args.file)
    signature = module._kernel(name).signature
    if len(args.args) != len(signature.parameters):
        count = len(signature.parameters)
        raise ValueError(f"{signature} takes {count} arguments, but --args gives {len(args.args)}")
    random = np.random.default_rng(0)
    values = [argument(*pair, random) for pair in zip(args.args, signature.parameters, strict=True)]
    for setting in args.set:
        key, _, text = setting.partition("=")
        try:
            module[key] = variable(text, key, module[key], random)
        except KeyError as error:
            raise ValueError(error.args[0]) from None

    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed) if args.json else contextlib.nullcontext():
            report = module.launch(
                name, args.grid, args.block, values, args.shared_bytes, args.max_steps
            )
    except emulator.KernelFault as fault:
        whole = {"kernel": signature.name, "fault": check_report.describe(fault)}
        message = str(fault).replace("max_steps", "--max-steps")
        message = message.replace("shared_bytes", "--shared-bytes")
        print(
            json.dumps(whole | {"output": printed.getvalue()}, indent=2) if args.json else message
        )
        return 1
    if args.save:
        pairs = zip(signature.parameters, values, strict=True)
        arrays: dict[str, Any] = {
            p.name: v for p, v in pairs if isinstance(v, np.ndarray) and v.ndim
        }
        np.savez(args.save, **{f"{k}_" if k == "file" else k: v for k, v in arrays.items()})
    if args.json:
        print(json.dumps(check_report.as_data(report) | {"output": printed.getvalue()}, indent=2))
    else:
        check_report.show(report)
    return 0


def _sizes(text: str) -> tuple[int, ...]:
    words = re.split(r"\s*[,x× ]\s*", text.strip("()[], "))
    if not all(word.isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 256, 16,16 or 8x8x4")
    return tuple(map(int, words))


def _only_kernel(module: emulator.Module, file: Path) -> str:
    names = module._kernel_names()
    if not names:
        raise ValueError(f"{file} has no kernel")
    if len(names) > 1 or names[0].endswith("<...>"):
        raise ValueError(f"choose a kernel of {file} with --kernel: {', '.join(names)}")
    return names[0]
