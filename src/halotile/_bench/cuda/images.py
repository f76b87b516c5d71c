"""Images and volumes for the filters' suites: ordinary sizes, larger than the L2 cache."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from halotile._bench.cuda.data import Data, as_cupy, itemsize
from halotile._bench.cuda.suite import Entrant


class Picture(NamedTuple):
    sizes: tuple[int, ...]
    dtype: str = "float32"
    channels: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sizes if self.channels == 1 else (*self.sizes, self.channels)

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(len(self.sizes)))

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """Of itself and a result like it."""
        return 2 * self.cells * itemsize(self.dtype)

    def __str__(self) -> str:
        kind = "" if self.dtype == "float32" else f" {self.dtype}"
        return "×".join(map(str, self.sizes)) + kind + " RGB" * (self.channels == 3)

    def pairs(self, data: Data) -> list[tuple[Any, Any]]:
        """CuPy arrays: inputs, each with one for its result."""

        def make() -> tuple[Any, Any]:
            if self.dtype.startswith("float"):
                x, out = data.normal(self.shape, self.dtype), data.normal(self.shape, self.dtype)
            else:
                x, out = (data.integers(self.shape, 0, 256, self.dtype) for _ in range(2))
            return as_cupy(x), as_cupy(out)

        return data.rotation(self.bytes, make)


IMAGE, ODD_IMAGE = Picture((5000, 7000)), Picture((4321, 6543))
VOLUME, ODD_VOLUME = Picture((300, 400, 500)), Picture((251, 433, 389))
PHOTO, ODD_PHOTO = Picture((4320, 7680), "uint8", 3), Picture((4001, 6003), "uint8", 3)


def drawn(dice: random.Random, kind: str) -> Picture:
    """An "image", a "volume" or a "photo", of 80 to 300 MB."""
    if kind == "volume":
        height, width = dice.randint(200, 700), dice.randint(200, 700)
        return Picture((dice.randint(20_000_000, 75_000_000) // (height * width), height, width))
    width = dice.randint(2500, 10_000)
    if kind == "photo":
        return Picture((dice.randint(27_000_000, 45_000_000) // width, width), "uint8", 3)
    return Picture((dice.randint(20_000_000, 75_000_000) // width, width))


def copies(pairs: list[tuple[Any, Any]]) -> list[Entrant]:
    """The driver's copy and a kernel's, of which the faster counts."""
    tensors = [[torch.from_dlpack(each) for each in pair] for pair in pairs]  # type: ignore[attr-defined]
    ways: dict[str, Callable[[Any, Any], Callable[[], Any]]] = {
        "memcpy": lambda x, out: partial(out.copy_, x),
        "kernel": lambda x, out: partial(torch.neg, x, out=out),
    }
    return [
        Entrant("copy", [way(*pair) for pair in tensors], result=None, form=form)
        for form, way in ways.items()
    ]
