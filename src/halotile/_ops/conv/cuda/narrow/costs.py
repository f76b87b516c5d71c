"""How long a launch takes, from what one of its blocks does."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from halotile._core.integers import ceil_div, round_up
from halotile._cuda.gpu import SECTOR, WARP, Gpu

_Knob = TypeVar("_Knob")

_CLOCK = 1.755e9
_PARTIAL_BYTES = 24  # what a write to part of a sector costs beyond the sector
_REGISTERS = 65536  # of a multiprocessor


class Work(NamedTuple):
    """Of one block. An instruction is a warp's."""

    blocks: int
    warps: int
    registers: int  # of a thread
    shared_bytes: int
    instructions: float
    wavefronts: float  # passes through L1 and shared memory, of 128 bytes or one cache line
    products: float  # of 16×8×16, on tensor cores
    l2_bytes: float
    round_trips: float  # to memory, one after another


class Rates(NamedTuple):
    """Cycles for each thing that `Work` counts, as measured on Hopper."""

    launch: float
    block: float
    instruction: float
    wavefront: float
    product: float
    l2_byte: float
    round_trip: float
    lone_instruction: float  # between those of one warp
    overlap: float  # the norm by which the limits combine: 1 would add them, and ∞ take the worst


def resident(gpu: Gpu, warps: int, registers: int, shared_bytes: int) -> int:
    """How many blocks a multiprocessor holds."""
    threads = warps * WARP
    most_threads = {75: 1024, 80: 2048, 90: 2048}.get(gpu.capability, 1536)
    by_registers = _REGISTERS // (threads * round_up(registers, 8))
    by_shared = gpu.processor_shared // (shared_bytes + 1024)
    return max(1, min(most_threads // threads, by_registers, by_shared, 16))


def write_cost(piece: int, alignment: int) -> float:
    """What a byte costs L2 if it is stored in pieces of this many, against one in whole sectors."""
    if piece % SECTOR == 0 and alignment == SECTOR:
        return 1.0
    sectors = 1 + (piece - math.gcd(piece, alignment)) / SECTOR
    return (sectors * SECTOR + min(sectors, 2) * _PARTIAL_BYTES) / piece


def seconds(gpu: Gpu, rates: Rates, work: Work, memory_bytes: int) -> float:
    blocks = ceil_div(work.blocks, gpu.processors)  # of the busiest multiprocessor
    waves = ceil_div(blocks, resident(gpu, work.warps, work.registers, work.shared_bytes))
    alone = work.round_trips * rates.round_trip
    alone += work.instructions / work.warps * rates.lone_instruction
    uncached = min(1.0, max(0.0, 2 * memory_bytes / gpu.l2_bytes - 0.6))
    limits = (
        blocks * (rates.block + work.instructions * rates.instruction),
        blocks * work.wavefronts * rates.wavefront,
        blocks * work.products * rates.product,
        blocks * work.l2_bytes * rates.l2_byte,
        waves * alone,
        uncached * memory_bytes / (0.88 * gpu.bandwidth) * _CLOCK,
    )
    busy: float = sum(limit**rates.overlap for limit in limits) ** (1 / rates.overlap)
    return (rates.launch + busy) / _CLOCK


def cheapest(offers: Mapping[_Knob, tuple[Any, ...]]) -> list[_Knob]:
    """The few that are worth timing, best first. Each offer begins with its seconds."""
    return sorted(offers, key=lambda knob: offers[knob][0])[:12]
