"""The schedule of a program: its tiles, and the cycles that it should take."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from halotile._core import arguments
from halotile._core.integers import ceil_div
from halotile._core.machine import CLOCK, Cpu, Target
from halotile._core.plan import Schedule, Unsuitable
from halotile._ops.filters.cpu import boxes, columns, layout, ordered
from halotile._ops.filters.cpu.program import Part, scratch_for
from halotile._ops.filters.cpu.taps import Taps
from halotile._ops.filters.problem import Problem

_BYTES_PER_CYCLE = 6  # to and from memory, for one core
_MOVE_CYCLES = 2.0  # to load, convert and store a vector
_ROW_CYCLES = 25  # to begin a row in any routine


def register_tile(
    target: Target, fused: bool, rows: int | None, vectors: int | None
) -> tuple[int, int]:
    """The knobs `rows` and `vectors`, checked. Each vector needs a register for its input too."""
    free = target.registers - (1 if target.fma and fused else 5)  # a weight, and unfused products
    if vectors is None:
        vectors = 4 if target.registers > 16 else 2
    vectors = arguments.integer(vectors, "the knob vectors", 1, 8)
    rows = min(6, free // vectors - 1) if rows is None else rows
    if (arguments.integer(rows, "the knob rows", 1, 12) + 1) * vectors > free:
        raise Unsuitable(
            f"{rows} rows of {vectors} vectors need more than the {target.registers} registers "
            f"of {target.name}"
        )
    return rows, vectors


def register_tiles(problem: Problem, cpu: Cpu) -> list[dict[str, int]]:
    """The knobs that are worth timing."""
    shapes = {register_tile(cpu.target, True, None, vectors) for vectors in (2, 3, 4)}
    return [
        {"rows": rows, "vectors": vectors, **width}
        for rows, vectors in sorted(shapes)
        for width in ({}, {"width": 512})
    ]


def schedule_of(
    problem: Problem, cpu: Cpu, parts: Sequence[Part], step: int, knobs: Mapping[str, Any]
) -> Schedule:
    roles = layout.roles_of(problem)
    spans = z, y, x, _ = layout.spans_of(problem, roles)
    if (width := knobs.get("width")) is not None:
        width = arguments.integer(width, "the knob width", 16, 1 << 16)
    extents = layout.cut(problem, cpu, roles, step, width)
    lanes = cpu.target.lanes(problem.sums)

    def row(halo: int, cycles: float) -> float:
        return ceil_div((extents.x + halo) * extents.c, lanes) * cycles + _ROW_CYCLES

    taller = 1 + (y.taps - 1) / extents.y
    per_row = row(x.taps - 1, _MOVE_CYCLES) * taller * (1 + (z.taps - 1) / extents.z)
    for part in parts:
        cycles = _cycles(part, cpu.target, extents.z if part.along_z else extents.y)
        per_row += row(part.halo, cycles) * (taller if part.along_z else 1)
    per_row = per_row * (1 + problem.skips) + row(0, _MOVE_CYCLES)
    rows = math.prod(problem.out_shape) / (extents.x * extents.c)
    seconds = (rows * per_row + problem.bytes / _BYTES_PER_CYCLE) / CLOCK
    tiling = layout.share_out(problem, cpu, roles, extents, step, seconds)
    knobs = {name: value for name, value in knobs.items() if value is not None}
    return Schedule(knobs, seconds, scratch_for(problem, spans, tiling, parts)[2], tiling)


def _cycles(part: Part, target: Target, rows: int) -> float:
    """For one vector of outputs. A core does two multiply-adds or aligned loads in a cycle."""
    planes, height, across = part.shape
    unaligned = 0.5 + target.vector_bytes / 128  # a load that straddles two lines counts twice
    if part.writer is boxes.down_columns:
        return 3 + height / part.group
    if part.writer is boxes.along_rows:
        return 1 + boxes.levels_of(across)[1] * unaligned
    if part.writer is columns.weigh_by_fft:  # every step transforms two whole blocks
        points = ceil_div(rows, 2 * (part.group - height + 1)) * 2 * part.group / rows
        return points * (26 + 4 * math.log2(part.group) + across * (1.2 if target.fma else 1.7))
    if part.writer is ordered.settle:
        return 2 * _MOVE_CYCLES
    if not isinstance(part.spec, Taps):
        return 1 + height * across * unaligned
    shared = part.spec.rows if rows >= part.spec.rows else 1
    loads = (height + shared - 1) / shared * (unaligned if across > 1 else 1)
    return 1 + planes * across * max(height * (0.55 if target.fma else 0.8), loads)
