"""How a kernel is launched, and the launches that a GPU would refuse."""

import math
from typing import Any, NamedTuple

from halotile._core.arguments import integer
from halotile._core.integers import round_up
from halotile._cuda.gpu import WARP
from halotile._cuda.nvrtc import Resources
from halotile.emulator import _limits
from halotile.emulator._layout import Layout, frame_of
from halotile.emulator._limits import Dim3


class Config(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int
    max_steps: int | None
    cluster: Dim3 = _limits.ONE
    cooperative: bool = False  # all blocks run at once, and may synchronise
    overlaps: bool = False  # it may start before the kernel ahead of it has ended


def read_config(grid: Any, block: Any, shared_bytes: Any, max_steps: Any) -> Config:
    return Config(
        _limits.dimensions(grid, "grid", _limits.MAX_GRID),
        _limits.dimensions(block, "block", _limits.MAX_BLOCK),
        integer(shared_bytes, "shared_bytes", 0),
        None if max_steps is None else integer(max_steps, "max_steps", 1),
    )


def checked(config: Config, name: str, layout: Layout, resources: Resources | None) -> Config:
    """Refuse a launch as a GPU would, or return it with the cluster that the kernel asks for."""
    grid, block, directives = config.grid, config.block, layout.kernel.directives
    static, padded, arch = layout.static_shared, round_up(block.size, WARP), layout.unit.target
    threads = f"the number of threads in block {block}"
    _limit(threads, block.size, _limits.MAX_BLOCK_THREADS)
    if bounds := directives.get("maxntid"):
        _limit(threads, block.size, math.prod(bounds), f"the __launch_bounds__ of {name}")
    if (required := directives.get("reqntid")) and Dim3(*required) != block:
        raise ValueError(f"block is {block}, but {name} was compiled for {tuple(required)}")
    if resources:
        registers = round_up(resources.registers, 8) * padded
        _limit(f"the number of registers in block {block}", registers, _limits.BLOCK_REGISTERS)
    _limit(f"the static shared memory of {name}", static, _limits.MAX_STATIC_SHARED)
    shared = static + config.shared_bytes
    _limit("shared_bytes plus static shared memory", shared, _limits.shared_limit(arch), arch)
    _limit("the size of the parameters", layout.parameters.size, _limits.MAX_PARAMETERS)
    _limit(f"the stack of {name}", frame_of(layout.kernel).size, _limits.MAX_STACK)
    total = grid.size * padded
    _limit("the number of threads in the launch", total, _limits.MAX_LAUNCH_THREADS, "the emulator")
    if config.cooperative:
        _limit("the number of threads in a cooperative launch", total, _limits.MAX_RESIDENT_THREADS)
    return config._replace(cluster=_cluster(config, name, layout))


def _cluster(config: Config, name: str, layout: Layout) -> Dim3:
    cluster, directives, arch = config.cluster, layout.kernel.directives, layout.unit.target
    if required := directives.get("reqnctapercluster"):
        if cluster not in (_limits.ONE, Dim3(*required)):
            raise ValueError(f"cluster is {cluster}, but {name} was compiled for {Dim3(*required)}")
        cluster = Dim3(*required)
    blocks = f"the number of blocks in cluster {cluster}"
    _limit(blocks, cluster.size, _limits.cluster_limit(arch), arch)
    if most := directives.get("maxclusterrank"):
        _limit(blocks, cluster.size, most[0], f"the __launch_bounds__ of {name}")
    if any(size % part for size, part in zip(config.grid, cluster, strict=True)):
        raise ValueError(f"grid {config.grid} is not a whole number of clusters of {cluster}")
    return cluster


def _limit(what: str, value: int, most: int, whose: str = "a GPU") -> None:
    if value > most:
        raise ValueError(f"{what} is {value:,}, but {whose} allows at most {most:,}")
