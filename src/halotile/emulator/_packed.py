"""Launching a kernel as the driver does, with its parameters packed into bytes."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from halotile.emulator import _limits
from halotile.emulator._config import read_config
from halotile.emulator._memory import Memory
from halotile.emulator._module import Module
from halotile.emulator._regions import PARAMETERS, AddressSpace, Extent, Region
from halotile.emulator._report import Report, publish


def launch(
    module: Module,
    kernel: str,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    parameters: bytes,
    heap: AddressSpace,
    *,
    shared_bytes: int = 0,
    cluster: int | Sequence[int] = (1, 1, 1),
    cooperative: bool = False,
    overlaps: bool = False,
    max_steps: int | None = None,
) -> Report:
    """Run a kernel with every check on. Pointers among its parameters are addresses in `heap`.

    With `overlaps`, a block must pass `griddepcontrol.wait` before it touches writable
    global memory.
    """
    found = module._kernel(kernel)
    data = np.frombuffer(bytes(parameters), np.uint8)
    if len(data) < found.parameter_bytes:
        raise ValueError(
            f"{found.signature} takes {found.parameter_bytes} bytes of parameters, not {len(data)}"
        )

    @contextlib.contextmanager
    def bind(memory: Memory) -> Iterator[None]:
        extents = [Extent(0, found.parameter_bytes, "the parameters")]
        memory.add(PARAMETERS, Region("param", data, extents, writable=False))
        memory.heap = heap
        yield

    config = read_config(grid, block, shared_bytes, max_steps)._replace(
        cluster=_limits.dimensions(cluster, "cluster", _limits.MAX_GRID),
        cooperative=cooperative,
        overlaps=overlaps,
    )
    report = found.run(config, bind)
    publish(report)
    return report
