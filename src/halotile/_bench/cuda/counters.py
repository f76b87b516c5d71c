"""The emulator's counters for every variant of a case, summed over the launches of one call."""

from typing import Any

from halotile import emulator
from halotile._bench.cuda.variant_cases import Case
from halotile._core.elements import Array
from halotile._core.plan import Plan
from halotile._cuda.gpu import SECTOR
from halotile._cuda.launch import compiled

_SUMMED = (
    "instructions",
    "global_load_requests",
    "global_load_sectors",
    "global_load_bytes",
    "global_store_bytes",
    "shared_bank_conflicts",
)
COLUMNS = {
    "Registers": ("registers", "{}"),
    "Shared bytes": ("shared_bytes", "{:,}"),
    "Instructions": ("instructions", "{:,}"),
    "Load sectors": ("global_load_sectors", "{:,}"),
    "Per request": ("sectors_per_request", "{:.1f}"),
    "Used": ("sector_use", "{:.0%}"),
    "Bytes stored": ("global_store_bytes", "{:,}"),
    "Conflicts": ("shared_bank_conflicts", "{:,}"),
}


def measure(case: Case, operands: tuple[Array, Array], plan: Plan) -> tuple[Array, dict[str, Any]]:
    """The result, and a row of figures."""
    with emulator.record() as reports:
        result = case.run(*operands, algorithm=plan.algorithm, device="emulator")
    row = {name: sum(getattr(report, name) for report in reports) for name in _SUMMED}
    kernels = (each.kernel for each in plan.schedule.launches)
    resources = [compiled(each, plan.machine.arch).resources[each.name] for each in kernels]
    return result, row | {
        "sectors_per_request": row["global_load_sectors"] / row["global_load_requests"],
        "sector_use": row["global_load_bytes"] / (SECTOR * row["global_load_sectors"]),
        "registers": max(each.registers for each in resources),
        "spill_bytes": sum(each.spill_bytes for each in resources),
        "shared_bytes": max(report.shared_bytes for report in reports),
    }
