"""Every variant of a few cases: the emulator's counters, or times on a GPU that PyTorch lacks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from halotile._bench.cuda import counters, variant_cases
from halotile._bench.cuda.variant_cases import Case
from halotile._core.elements import Array
from halotile._core.plan import Algorithm, Plan
from halotile._cuda import nvrtc, timing
from halotile._cuda.gpu import ASSUMED, Gpu
from halotile._ops.devices import machine_for
from halotile._planning.views import crossed

_TIMES = {"Time, µs": ("microseconds", "{:,.1f}")}


def machine(wants_counters: bool) -> Gpu:
    found = machine_for("emulator" if wants_counters else "cuda")
    return found if isinstance(found, Gpu) and not found.missing else ASSUMED


def cases(gpu: Gpu, asked: Sequence[str]) -> list[Case]:
    if gpu.device != "emulator":
        return variant_cases.large()
    return variant_cases.small() + [variant_cases.reference_layer()] * ("full" in asked)


def run(gpu: Gpu, chosen: Sequence[Case], starting: Callable[[Case], None]) -> dict[str, Any]:
    report = {
        "device": gpu.device,
        "gpu": gpu.name,
        "arch": gpu.arch,
        "nvrtc": nvrtc.version_name(),
    }
    return report | {"cases": [_run_case(gpu, case, starting) for case in chosen]}


def has_failed(report: dict[str, Any]) -> bool:
    return not all(row["right"] for case in report["cases"] for row in case["variants"])


def show(console: Console, report: dict[str, Any]) -> None:
    emulated = report["device"] == "emulator"
    what = "Counters of one call, not timings" if emulated else "Kernels alone, by CUDA events"
    console.print(f"{what}, on {report['gpu']}, compiled by NVRTC {report['nvrtc']}")
    columns = counters.COLUMNS if emulated else _TIMES
    for case in report["cases"]:
        console.print(f"\n{case['name']}")
        table = Table(box=box.MARKDOWN)
        table.add_column("Algorithm", no_wrap=True)
        for title in columns:
            table.add_column(title, justify="right", no_wrap=True)
        for row in case["variants"]:
            figures = (
                form.format(row[key]) if key in row else "" for key, form in columns.values()
            )
            table.add_row(row["name"] + ("" if row["right"] else " (WRONG RESULT)"), *figures)
        # No figure may be cut short, however narrow the terminal.
        Console(file=console.file, width=1000, highlight=False, markup=False).print(table)


def _run_case(gpu: Gpu, case: Case, starting: Callable[[Case], None]) -> dict[str, Any]:
    starting(case)
    operands = case.operands()
    expected = case.expected(*operands)
    emulated = gpu.device == "emulator"
    rows = []
    for plan in case.plans(operands, gpu.device):
        result, figures = (counters.measure if emulated else _timed)(case, operands, plan)
        # The operands are small integers, so every sum is exact.
        algorithm, right = plan.algorithm, np.array_equal(result, expected.astype(result.dtype))
        identity = {"algorithm": algorithm.name, "knobs": dict(algorithm.knobs)}
        rows.append({"name": _label(algorithm), **identity, "right": right, **figures})
    return {"name": case.name, "variants": rows}


def _timed(case: Case, operands: tuple[Array, Array], plan: Plan) -> tuple[Array, dict[str, Any]]:
    results = []

    def call() -> None:
        results.append(case.run(*operands, algorithm=plan.algorithm, device=plan.machine.device))

    seconds = timing.kernel_seconds(call)
    return results[0], {"microseconds": seconds * 1e6}


def _label(algorithm: Algorithm) -> str:
    def spelled(value: Any) -> str:
        return crossed(value) if isinstance(value, tuple) else str(value)

    return " ".join([algorithm.name, *(f"{k}={spelled(v)}" for k, v in algorithm.knobs.items())])
