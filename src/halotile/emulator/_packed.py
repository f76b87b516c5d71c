"""Launching a kernel as the driver does, with its parameters packed into bytes."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from halotile.emulator._heap import Heap
from halotile.emulator._memory import Memory
from halotile.emulator._module import Module
from halotile.emulator._regions import PARAMETERS, Extent, Region
from halotile.emulator._report import Report, publish


def launch(
    module: Module,
    kernel: str,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    parameters: bytes,
    heap: Heap,
    *,
    shared_bytes: int = 0,
    cluster: int | Sequence[int] = (1, 1, 1),
    max_steps: int | None = None,
) -> Report:
    """Run a kernel with every check on. Pointers among its parameters are addresses in `heap`."""
    if np.prod(cluster) != 1:
        raise NotImplementedError("the emulator does not know clusters")
    found = module._kernel(kernel)
    block_of_bytes = np.frombuffer(bytes(parameters), np.uint8)
    if len(block_of_bytes) < found.parameter_bytes:
        raise ValueError(
            f"{found.signature} takes {found.parameter_bytes} bytes of parameters, "
            f"not {len(block_of_bytes)}"
        )

    @contextlib.contextmanager
    def bind(memory: Memory) -> Iterator[None]:
        extents = [Extent(0, found.parameter_bytes, "the parameters")]
        memory.add(PARAMETERS, Region("param", block_of_bytes, extents, writable=False))
        memory.sources.append(heap.region)
        yield

    report = found.run(grid, block, bind, shared_bytes, max_steps)
    publish(report)
    return report
