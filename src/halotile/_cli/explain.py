"""`halotile explain`: the plan of a call, from shapes in place of arrays."""

import argparse
import json
import math
import re
import sys
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

import halotile
from halotile._core import arrays, elements
from halotile._core.elements import Array
from halotile._ops.conv.api import CLASSES
from halotile._planning import calls, copies, facts

# What each operation's second argument is, and an example of both.
_OPERATIONS = {
    "correlate": ("the kernel's shape", "1000x1000 5x5"),
    "convolve": ("the kernel's shape", "1000x1000 5x5"),
    "box_blur": ("the box's size", "2048x2048 9"),
    "gaussian_blur": ("sigma", "2048x2048 2.5"),
    "median_filter": ("the window's size", "2000x1500 5"),
    "minimum_filter": ("the window's size", "2000x1500 9"),
    "maximum_filter": ("the window's size", "2000x1500 9"),
    "conv2d": ("the weight's shape", "1x64x56x56 128x64x3x3 --padding 1"),
    "conv1d": ("the weight's shape", "1x64x4000 128x64x7"),
    "conv3d": ("the weight's shape", "1x32x48x48x48 32x32x3x3x3 --padding 1"),
    "conv_transpose1d": ("the weight's shape", "1x64x4000 64x32x16 --stride 8"),
    "conv_transpose2d": ("the weight's shape", "1x64x56x56 64x32x4x4 --stride 2"),
    "conv_transpose3d": ("the weight's shape", "1x64x24x24x24 64x32x2x2x2 --stride 2"),
    "matvec": ("the shape of x (default: one vector)", "4096x4096"),
}
_PASSED_ON = "device mode boundary axes nan_policy truncate stride padding dilation groups layout"
_PASSED_ON += " output_padding"
_LAYERS = {kind.function_name: layer for kind, layer in CLASSES.items()}
_ONLY_FOR = {
    "separable": ("correlate", "convolve"),
    "prepared": tuple(_LAYERS),
    "weight_dtype": (*_LAYERS, "matvec"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "examples:\n" + "\n".join(
        f"  halotile explain {words}"
        for words in (
            "correlate 1000x1000 5x5 --device cuda --algorithm input_tile --block 16x16",
            *(f"{name} {_OPERATIONS[name][1]}" for name in ("gaussian_blur", "conv2d")),
            "matvec 4096x4096 --order F --plot tiles.png",
        )
    )
    add = parser.add_argument
    add("operation", choices=_OPERATIONS, metavar="OPERATION", help=", ".join(_OPERATIONS))
    add("shape", metavar="SHAPE", help="of the image or the matrix, such as 1000x1000")
    add("second", nargs="?", metavar="WITH", help="a kernel's or weight's shape, a size or a sigma")
    types: dict[str, Any] = {"choices": elements.BY_NAME, "metavar": "TYPE"}
    add("--dtype", default="float32", help="of x (default: float32)", **types)
    add("--weight-dtype", help="of the weight or the matrix (default: that of x)", **types)
    add("--order", choices=("C", "F"), default="C", help="of the first array (default: C)")
    add("--device", help="cpu, cuda, cuda:N or emulator (default: cpu); none needs a GPU")
    add("--algorithm", default="auto", metavar="NAME", help="(default: auto)")
    add("--block", metavar="XxY", help="a CUDA block's threads, x first")
    add("--per-thread", metavar="XxY", help="each thread's outputs, for output_tile")
    add("--knob", action="append", default=[], metavar="NAME=VALUE", help="any other knob")
    add("--plot", metavar="FILE", help="draw the tiles, as .png, .svg or .pdf")
    add = parser.add_argument_group("filters").add_argument
    add("--mode", help="same, full or valid")
    add("--boundary", help="constant, reflect, mirror, nearest, wrap or renormalize")
    add("--axes", help="the filtered axes, such as 0,1")
    add("--nan-policy", help="propagate or omit")
    add("--truncate", help="a Gaussian's radius, in sigmas")
    add("--separable", action="store_true", help="the kernel has rank one")
    add = parser.add_argument_group("layers").add_argument
    add("--stride", help="N or HxW")
    add("--padding", help="N, HxW, same or valid")
    add("--output-padding", help="N or HxW, for a transposed layer")
    add("--dilation", help="N or HxW")
    add("--groups", help="N")
    add("--layout", help="such as NCHW or NHWC")
    add("--prepared", action="store_true", help="a layer, which packs its weights once")


def run(args: argparse.Namespace) -> int:
    if args.plot is not None:
        from halotile._planning import style

        style.check_destination(args.plot)
    call = _call(args).planned()
    plan = call.plan
    found = facts.facts(plan) + copies.later(call)()
    if args.json:
        print(json.dumps({fact.key: fact.value for fact in found}, indent=2))
    else:
        print(facts.text(found))
    if args.plot is not None:
        from halotile._planning import pictures

        pictures.figure(plan).savefig(args.plot)
    return 0


def _call(args: argparse.Namespace) -> calls.UserCall:
    name, function = args.operation, getattr(halotile, args.operation)
    given = {key: getattr(args, key) for key in _PASSED_ON.split()}
    options = {key: _value(text) for key, text in given.items() if text is not None}
    foreign = [key for key in options if key not in function.__kwdefaults__]
    foreign += [key for key, names in _ONLY_FOR.items() if getattr(args, key) and name not in names]
    if foreign:
        raise ValueError(f"{name} takes no --{foreign[0].replace('_', '-')}")
    options["algorithm"] = _algorithm(args)
    first, second = _operands(args)
    if args.prepared:
        return calls.bind(_LAYERS[name](second, **options), (first,), {})
    return calls.bind(function, (first, second), options)


def _operands(args: argparse.Namespace) -> tuple[Array, Any]:
    name, shape = args.operation, _shape(args.shape, "SHAPE")
    weight_type = args.weight_dtype or args.dtype
    if name == "matvec":
        vectors = shape[-1:] if args.second is None else _shape(args.second, "the shape of x")
        return _hollow(shape, weight_type, args.order), _hollow(vectors, args.dtype)
    what, example = _OPERATIONS[name]
    if args.second is None:
        raise ValueError(f"{name} needs {what} too, as in: halotile explain {name} {example}")
    x = _hollow(shape, args.dtype, args.order)
    if name.endswith(("_blur", "_filter")):
        return x, _value(args.second)
    second = _shape(args.second, what)
    if name not in _LAYERS:  # a kernel of zeros has no factors, and one of ones has
        return x, np.broadcast_to(float(args.separable), second)
    if args.prepared:  # a layer copies its weights, so they must be there
        return x, arrays.empty(second, elements.BY_NAME[weight_type])
    return x, _hollow(second, weight_type)


def _hollow(shape: tuple[int, ...], type_name: str, order: str = "C") -> Array:
    """An array with the strides of a real one and no memory. Planning reads none of its cells."""
    dtype = elements.dtype_of(elements.BY_NAME[type_name])
    inner = (shape[:axis] if order == "F" else shape[axis + 1 :] for axis in range(len(shape)))
    strides = [dtype.itemsize * math.prod(sizes) for sizes in inner]
    cell = np.zeros(1, f"u{dtype.itemsize}")
    return as_strided(cell, shape, strides, writeable=False).view(dtype)


def _algorithm(args: argparse.Namespace) -> halotile.Algorithm:
    texts = {"block": args.block, "per_thread": args.per_thread}
    for setting in args.knob:
        name, equals, texts[name] = setting.partition("=")
        if not equals or name == "name":
            raise ValueError(f"--knob must be NAME=VALUE, such as tile=4, not {setting!r}")
    knobs = {name: _value(text) for name, text in texts.items() if text is not None}
    if knobs and args.algorithm == "auto":
        raise ValueError(f"the knob {next(iter(knobs))} belongs to one algorithm: add --algorithm")
    return halotile.Algorithm(args.algorithm, **knobs)


def _shape(text: str, name: str) -> tuple[int, ...]:
    value = _value(text)
    shape = value if isinstance(value, tuple) else (value,)
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{name} must be whole numbers joined by x, such as 64x48, not {text!r}")
    if re.search(r"\d,0\d\d", text):
        raise ValueError(f"{name} is {text!r}, in which a comma parts two axes: leave it out")
    if math.prod(size or 1 for size in shape) > sys.maxsize // 8:
        raise ValueError(f"{name} is {text}, which is more cells than an array can have")
    return shape


def _value(text: str) -> Any:
    """A number, a tuple of numbers from 3x3, 3×3 or (3, 3), a truth value, or else the word."""
    parts = re.split("[xX×,]", text.strip("()[] ").removesuffix(","))
    for kind in (int, float):
        try:
            numbers = tuple(map(kind, parts))
        except ValueError:
            continue
        return numbers if len(numbers) > 1 else numbers[0]
    return {"true": True, "false": False}.get(text.lower(), text)
