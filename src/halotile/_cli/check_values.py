"""The arguments of a kernel, as they are typed after `halotile check`."""

import math
import re
import tokenize
from pathlib import Path
from typing import Any

import numpy as np

from halotile._core import arrays, elements
from halotile._core.elements import Array, Element
from halotile.emulator._signatures import Parameter, element_type

HELP = """\
arguments:
  7, 2.5, true         a number, in its parameter's type
  1000, 64x64          for a pointer: an array of that shape and the pointer's type.
                       Floats and bytes are random; other integers are zero
  float16:64x64        the same, where the source does not show the type
  64x64:ones           filled with zeros, ones, random, arange or a number
  data.npy             an array, or a struct, from a file, which is not changed
  null                 a null pointer
"""
_SHORT = {"f": "float", "i": "int", "s": "int", "u": "uint", "bf": "bfloat"}
_ARRAY = re.compile(
    r"(?:([a-z][\w ]*):|([a-z]\w*)(?=\[))?[\[(]?(\d+(?:\s*[x×,]\s*\d+)*),?[\])]?(?::(.+))?"
)


def argument(text: str, parameter: Parameter, random: np.random.Generator) -> Any:
    text = text.strip()
    if text.lower().endswith(".npy"):
        return _load(Path(text))
    if text.lower() in ("null", "nullptr", "none"):
        return None
    if parameter.accessor:
        return _array(text, f"`{parameter}`", parameter.accessor[0], 1, random)
    number = _number(text)
    if parameter.is_pointer is False or (parameter.is_pointer is None and number is not None):
        if number is None:
            raise ValueError(f"the argument for `{parameter}` must be a number, not {text!r}")
        return number
    element, count = (parameter.element, 1) if parameter.element is not None else parameter.vector
    return _array(text, f"`{parameter}`", element, count, random)


def variable(text: str, name: str, current: Array, random: np.random.Generator) -> Array:
    """The value of `--set NAME=text`: a file, a list of numbers, or a way to fill the variable."""
    if text.lower().endswith(".npy"):
        return _load(Path(text))
    numbers = [_number(word) for word in text.split(",")]
    if None not in numbers:
        return np.array(numbers)
    return _array(f"{current.size}:{text}", name, current.dtype, 1, random)


def _number(text: str) -> int | float | None:
    """As Python or C would write it."""
    text = text.strip().lower()
    if text in ("true", "false"):
        return int(text == "true")
    if match := re.fullmatch(r"([+-]?(0x[0-9a-f]+|\d[\d_]*))[ul]{0,3}", text):
        return int(match[1].replace("_", ""), 16 if "x" in text else 10)
    try:
        return float(re.sub(r"(?<=[\d.])f$", "", text))
    except ValueError:
        return None


def _element(name: str) -> Element:
    short = re.fullmatch(r"(bf|[fisu])(\d+)", name)
    known = elements.BY_NAME.get(_SHORT[short[1]] + short[2] if short else name)
    if known is None and (dtype := element_type(name)) is not None:
        known = elements.element_of(dtype)
    if known is None:
        raise ValueError(f"{name!r} is not a type; use one of {', '.join(elements.BY_NAME)}")
    return known


def _array(
    text: str, name: str, dtype: np.dtype[Any] | None, count: int, random: np.random.Generator
) -> Array:
    match = _ARRAY.fullmatch(text.lower())
    if not match:
        raise ValueError(
            f"the argument for {name} must be a shape such as 64x64, a .npy file or null, "
            f"not {text!r}"
        )
    shape = tuple(map(int, re.findall(r"\d+", match[3])))
    if match[1] or match[2]:
        element = _element(match[1] or match[2])
    elif dtype is None:
        raise ValueError(f"the type of {name} is not plain from the source: write float32:{text}")
    else:
        element, shape = elements.element_of(dtype), shape + (count,) * (count > 1)
    array = arrays.empty(shape, element)
    fill = match[4] or ("random" if element.kind == "float" or element.size == 1 else "zeros")
    flat, step = array.reshape(-1), 1 << 20  # in pieces, to need no more memory than the array
    for start in range(0, math.prod(shape), step):
        values = _filling(fill, element, start, min(step, len(flat) - start), random)
        if element.kind == "float":
            values = elements.cast(values.astype(np.float64), element)
        flat[start : start + step] = values
    return array


def _filling(
    fill: str, element: Element, start: int, size: int, random: np.random.Generator
) -> Array:
    if fill == "random":
        most = 2 if element.kind == "bool" else 128
        return random.random(size) if element.kind == "float" else random.integers(0, most, size)
    if fill == "arange":
        return np.arange(start, start + size)
    number = {"zeros": 0, "ones": 1}.get(fill, _number(fill))
    if number is None:
        raise ValueError(f"a filling must be zeros, ones, random, arange or a number, not {fill!r}")
    try:
        filled = np.full(size, number, "f8" if element.kind == "float" else element.name)
        if element.kind == "float" or np.all(filled == number):
            return filled
    except (OverflowError, ValueError):
        pass
    raise ValueError(f"{fill} cannot fill an array of {element}")


def _load(path: Path) -> Array:
    try:
        # Mapping checks the header's shape against the file's size before any memory is taken.
        loaded = np.lib.format.open_memmap(path, mode="r")
    except (
        ValueError,
        EOFError,
        SyntaxError,
        OverflowError,
        TypeError,
        tokenize.TokenError,
    ) as error:
        raise ValueError(f"{path} is not a .npy file of numbers: {error}") from None
    return np.array(loaded)
