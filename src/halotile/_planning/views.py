"""What an operation says of a plan, for the text and for the picture. It is data alone."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple


class Fact(NamedTuple):
    key: str  # in JSON; with spaces, it labels a line of text
    value: Any
    text: str = ""  # with none, it is in the JSON alone


class Line(NamedTuple):
    """One axis of a sliding window. Cells are counted from the array's first."""

    label: str
    size: int
    outputs: int
    before: int  # ghost cells
    window: int
    tile: int  # outputs
    stride: int = 1

    def reach(self, outputs: int) -> range:
        """The cells that the first so many outputs read."""
        return range(-self.before, (outputs - 1) * self.stride + self.window - self.before)

    def core(self, outputs: int) -> range:
        """Those of `reach` that lie under the outputs themselves. The others are the halo."""
        reach = self.reach(outputs)
        length = min(outputs * self.stride, len(reach))
        start = min(0, reach.stop - length)
        return range(start, start + length)


class Block(NamedTuple):
    """How a GPU's block lies on a stencil's tile."""

    # Along y and x: the cell of each thread, which it loads or at which its first output lies.
    threads: tuple[range, range]
    shared: Literal["core", "input"]


class Windows(NamedTuple):
    """A plane of the array, and its tiles."""

    y: Line
    x: Line
    run: int = 0  # if set, a tile is so many outputs in reading order, and not a box
    block: Block | None = None
    note: str = ""
    planes: int = 1  # like this one, in the whole array


class Product(NamedTuple):
    """A matrix of M×K times one of K×N, and the part of each that one tile takes."""

    sizes: tuple[int, int, int]  # M, K and N
    tile: tuple[int, int, int]
    units: tuple[str, str, str]  # what M, K and N count, in the singular
    names: tuple[str, str, str]  # of the left, the right and the result
    built: bool = True  # whether the left one is ever in memory
    note: str = ""


class View(NamedTuple):
    facts: list[Fact]
    windows: Windows | None = None
    product: Product | None = None


def crossed(sizes: Iterable[int]) -> str:
    return "×".join(map(str, sizes))


def spelled(algorithm: str, knobs: Mapping[str, Any]) -> str:
    values = (tuple(value) if isinstance(value, list) else value for value in knobs.values())
    return ", ".join([algorithm, *map("{}={}".format, knobs, values)])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_bytes(count: int) -> str:
    for power, unit in ((15, "PB"), (12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if count >= 0.9995 * 10**power:
            return f"{count / 10**power:.3g} {unit}"
    return counted(count, "byte")
