"""The launches that run both on a GPU and on the emulator."""

import functools
import hashlib
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from halotile._core import elements
from halotile._cuda.tensor_map import Im2col, TensorMap

HERE = Path(__file__).parent
ARCH = "sm_90a"
_PATTERNS_OF = {
    "load_8": (0, 1, 2, 3, 5, 6, 7, 8, 10, 11, 12, 13, 14, 15, 17, 18),
    "load_16": (0, 1, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 15, 16, 17, 18),
    "store_8": (1, 5, 13, 17),
    "store_16": (1, 5, 13, 17),
}


class Unset(NamedTuple):
    """An allocation that nothing has written."""

    size: int


class Mapped(NamedTuple):
    array: np.ndarray
    map: TensorMap


class Case(NamedTuple):
    file: str
    kernel: str
    block: int
    args: list  # arrays, the two classes above, and NumPy scalars or bytes for values
    grid: int = 1
    shared_bytes: int = 0


def digest(arrays):
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:16]


def kernels_of(file, title=""):
    """The names of a file's kernels, or of those under the heading that starts with `title`."""
    text = (HERE / file).read_text()
    text = text.split(f"\n// {title}")[1].split("\n// ")[0] if title else text
    return re.findall(r"^(?:KERNEL|WMMA_GLOBAL|WMMA_SHARED)\((\w+)", text, re.MULTILINE)


@functools.cache
def verdicts():
    args = [np.arange(128, dtype=np.int32), Unset(512), np.int32(100)]
    return {name: Case("verdicts.cu", name, 64, args, grid=2) for name in kernels_of("verdicts.cu")}


def _lane_patterns():
    """Which cell each lane of a warp takes: regular patterns, then random ones."""
    lane, rng = np.arange(32), np.random.RandomState(0)
    yield from (lane // 8 * 16, lane // 2, lane // 2 * 2, lane % 4, lane * 0, lane * 2)
    yield np.where(lane < 8, lane * 8, -1)
    yield np.where(lane % 2, -1, lane // 2)
    yield np.where(lane % 16 < 3, lane * 16 % 256, -1)
    yield np.where(lane < 16, lane // 2, lane // 4 * 2 + lane % 2)
    for partner in 0, 1, 2, 3, 4, 16:
        cells = rng.randint(0, 64, 32)[np.minimum(lane, lane ^ partner)]
        yield cells
        if partner < 3:
            yield np.where(rng.rand(32) < 0.5, cells, -1)


@functools.cache
def counts():
    x, y = np.zeros(65536, np.float32), np.zeros(65536, np.float32)
    cases = {
        name: Case("counts.cu", name, 256, [x, y, np.int32(32)], 1, 4096 * ("dynamic" in name))
        for name in kernels_of("counts.cu")
    }
    patterns = list(_lane_patterns())
    for kernel, numbers in _PATTERNS_OF.items():
        for number in numbers:
            args = [x, y, np.int32(patterns[number])]
            cases[f"{kernel} {number}"] = Case("counts.cu", kernel, 32, args)
    return cases


def _numbers(rng, kind, count, spread=2, zeros=0.0, least=0):
    """Random numbers of a tensor-core type, whose exponents spread around `least`."""
    values = np.ldexp(rng.uniform(-1, 1, count), rng.randint(least, least + spread, count))
    values = (values * (rng.rand(count) >= zeros)).astype(np.float32)
    if kind == "bf16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(np.float16) if kind == "f16" else values


def _arithmetic(rng):
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 3e38, -2e38, 1e-39, -7e-39, 1.5e-38, 0.3]
    odd = np.uint32([0x7F800001, 0xFFC12345, 0x3F801000]).view(np.float32)
    special = np.append(np.float32(special), odd)
    triples = np.stack([special.repeat(16), np.tile(special, 16), rng.choice(special, 256)], axis=1)
    for kernel, size in ("arithmetic", 16), ("atomic_sums", 2):
        yield kernel, Case("bits.cu", kernel, 256, [triples, np.zeros(256 * size, np.float32)])
    args = [_numbers(rng, "f32", 96), np.zeros(256, np.float32)]
    yield "contraction", Case("bits.cu", "contraction", 32, args)


def _mma(rng):
    kinds = {
        "plain": {},
        "spread": {"spread": 12, "least": -8},
        "sparse": {"spread": 12, "least": -12, "zeros": 0.6},
        "subnormal": {"spread": 6, "least": -18, "zeros": 0.2},
    }
    for kernel in "mma_f16", "mma_bf16", "mma_tf32", "mma_f16_sums":
        kind, sums = kernel.split("_")[1], "f16" if "sums" in kernel else "f32"
        for name, options in kinds.items():
            if name == "subnormal" and kind != "f16":
                options = {"spread": 12, "least": -72, "zeros": 0.2}
            size = 256 * (2 if kind == "tf32" else 4)
            a, b = _numbers(rng, kind, size, **options), _numbers(rng, kind, size // 2, **options)
            c = _numbers(rng, sums, 512, **{**options, "least": 2 * options.get("least", 0)})
            yield f"{kernel} {name}", Case("bits.cu", kernel, 128, [a, b, c])


def _descriptor(start, leading, stride, swizzle, phase=0):
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return np.uint64(start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | phase << 49 | mode << 62)


def _wgmma(rng):
    def case(kernel, swizzle, start=0, stride=1024, phase=0, adds=1):
        kind = kernel.split("_")[1]
        x = _numbers(rng, kind, 8192 if kind == "tf32" else 16384, spread=5, zeros=0.1)
        a = _descriptor(start, 2048, stride, swizzle, phase)
        b = _descriptor(16384 + start, 2048, stride, swizzle, phase)
        return Case("bits.cu", kernel, 128, [x, _numbers(rng, "f32", 2048), a, b, np.int32(adds)])

    for swizzle in 0, 32, 64, 128:
        for kernel in "wgmma_f16", "wgmma_f16_flipped":
            yield f"{kernel} swizzle {swizzle}", case(kernel, swizzle)
    for kernel in "wgmma_bf16", "wgmma_bf16_held", "wgmma_tf32", "wgmma_tf32_held":
        yield kernel, case(kernel, 128)
    yield "wgmma shifted by rows", case("wgmma_f16", 128, start=3 * 128 + 64, stride=1280)
    yield "wgmma shifted by short rows", case("wgmma_f16", 64, start=3 * 64 + 32, stride=640)
    yield "wgmma with a base offset", case("wgmma_f16", 128, start=3 * 128, phase=3)
    yield "wgmma from zero", case("wgmma_f16", 128, adds=0)


def copy(kernel, shape, box, at, *, element="float16", start=0, offsets=(), **options):
    """A copy by a tensor map. Shapes run from the innermost axis outwards."""
    element = elements.Element(element, "float", 2 if element == "float16" else 4)
    rng, pitch = np.random.RandomState(1), -(-shape[0] * element.size // 16) * 16
    kind = "f16" if element.size == 2 else "f32"
    array = _numbers(rng, kind, pitch * math.prod(shape[1:]) // element.size)
    if element.name == "tfloat32":  # every other number is a tie
        array.view(np.uint32)[::2] = array.view(np.uint32)[::2] & 0xFFFFE000 | 0x1000
    strides = tuple(pitch * math.prod(shape[1:axis]) for axis in range(1, len(shape)))
    options = {"traversal_strides": (1,) * len(shape), **options}
    tensor_map = TensorMap(None, element, shape, strides, box, **options)
    steps = (1, 1) if tensor_map.im2col else (1, *tensor_map.traversal_strides[1:])
    size = element.size * math.prod(-(-n // step) for n, step in zip(box, steps, strict=True))
    fields = [start, size * kernel.startswith(("load", "im2col")), *(*at, 0, 0, 0, 0)[:5]]
    parameters = np.int32([*fields, *(*offsets, 0, 0, 0)[:3]]).tobytes()
    tile = _numbers(rng, kind, 4096 // element.size)
    return Case("bits.cu", kernel, 256, [Mapped(array, tensor_map), tile, parameters])


def _copies():
    for swizzle in 0, 32, 64, 128:
        box = (swizzle // 2 or 24, 12)
        yield f"load swizzle {swizzle}", copy("load_2d", (75, 9), box, (-8, -1), swizzle=swizzle)
        yield f"store swizzle {swizzle}", copy("store_2d", (75, 9), box, (64, 2), swizzle=swizzle)
    yield "load off the pattern", copy("load_2d", (64, 9), (64, 8), (0, 0), start=384, swizzle=128)
    yield "load of short rows", copy("load_2d", (64, 20), (16, 16), (8, 0), swizzle=128)
    yield "load of a ragged row", copy("load_1d", (37,), (32,), (16,), element="float32")
    yield "load as tf32", copy("load_2d", (32, 8), (32, 8), (0, 0), element="tfloat32")
    yield "load of rank 5", copy("load_5d", (16, 3, 4, 2, 3), (8, 4, 2, 3, 2), (8, -1, 3, 0, 1))
    strided = {"traversal_strides": (1, 2, 3)}
    yield "load strided", copy("load_3d", (8, 11, 9), (8, 9, 8), (0, -1, 2), **strided)
    yield "store strided", copy("store_3d", (8, 11, 9), (8, 9, 8), (0, 1, 2), **strided)
    for element in "float16", "float32":
        yield f"add {element}", copy("add_2d", (21, 5), (16, 4), (8, 2), element=element)
    line = {"im2col": Im2col((-2,), (-1,)), "traversal_strides": (1, 3, 1), "offsets": (2,)}
    yield "im2col of lines", copy("im2col_3d", (12, 17, 3), (16, 24), (0, 4, 0), **line)
    image = {"im2col": Im2col((-1, -2), (-1, 0)), "offsets": (2, 1), "swizzle": 64}
    yield "im2col", copy("im2col_4d", (40, 5, 4, 2), (32, 60), (16, 1, 0, 0), **image)
    image["traversal_strides"] = 1, 2, 3, 1
    yield "im2col strided", copy("im2col_4d", (40, 8, 7, 3), (32, 40), (0, 1, 1, 0), **image)
    yield "im2col off the grid", copy("im2col_4d", (40, 8, 7, 3), (32, 40), (0, 2, 0, 0), **image)
    volume = {"im2col": Im2col((-1, 0, -1), (-1, -1, 0)), "offsets": (1, 1, 0)}
    yield (
        "im2col of volumes",
        copy("im2col_5d", (8, 4, 3, 3, 2), (8, 64), (0, 1, 1, 0, 0), **volume),
    )
    whole = {"im2col": Im2col((0, 0), (0, 0))}
    yield "im2col store", copy("store_im2col", (16, 5, 4, 2), (16, 32), (0, 3, 2, 0), **whole)


@functools.cache
def bits():
    rng = np.random.RandomState(0)
    return dict([*_arithmetic(rng), *_mma(rng), *_wgmma(rng), *_copies()])


@functools.cache
def refusals():
    """Copies that the emulator stops. A GPU must stop them too."""
    corners = {"im2col": Im2col((0, 0), (-1, -1))}
    return {
        "row starts within a chunk": copy("load_2d", (64, 8), (16, 8), (3, 0)),
        "tile is not aligned": copy("load_2d", (64, 8), (16, 8), (0, 0), start=64),
        "store at a negative row": copy("store_2d", (64, 8), (16, 8), (0, -1)),
        "im2col starts outside": copy("im2col_4d", (8, 5, 4, 2), (8, 16), (0, 4, 0, 0), **corners),
    }


@functools.cache
def random():
    args = [np.zeros(256, np.uint32), np.zeros(256, np.float32), np.uint64(0x123456789ABC)]
    return {name: Case("random.cu", name, 32, args) for name in ("xorwow", "philox")}


SUITES = {each.__name__: each for each in (verdicts, counts, bits, refusals, random)}
