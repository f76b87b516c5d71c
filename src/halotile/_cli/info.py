"""`halotile info`: the machine as halotile sees it."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm

import halotile
from halotile._core import cache, system, tuning, tuning_file
from halotile._core.machine import host_isa, this_cpu
from halotile._cuda.survey import survey
from halotile._planning.views import spelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(args: argparse.Namespace) -> int:
    entries = tuning_file.read(tuning.path())
    found = facts()
    found |= {"tuning_file": str(tuning.path()), "tuned": [entry._asdict() for entry in entries]}
    found["cuda"] = survey()
    if args.json:
        print(json.dumps(found, indent=2))
        return 0
    caches = ", ".join(f"{level} {size >> 10:,} KB" for level, size in found["caches"].items())
    lines = {
        "halotile": f"{found['version']}, with LLVM {found['llvm']}",
        "CPU": found["cpu"],
        "vectors": f"{found['target']}: {found['registers']} registers of "
        f"{found['vector_bits']} bits",
        "caches": caches,
        "threads": found["threads"],
        "cache folder": found["cache_folder"],
        "tuning file": found["tuning_file"] + " (nothing is tuned)" * (not entries),
    }
    for label, text in (*lines.items(), *_cuda_lines(found["cuda"])):
        print(f"{label:14}{text}")
    _show_tuned(entries)
    return 0


def _cuda_lines(cuda: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for gpu in cuda["gpus"]:
        yield gpu["device"], f"{gpu['name']}, {gpu['arch']}, {gpu['processors']} multiprocessors"
    forms = {
        "driver": ("NVIDIA driver", "for CUDA {}"),
        "nvrtc": ("NVRTC", "{}"),
        "bindings": ("bindings", "cuda-bindings {}"),
    }
    for key, (label, form) in forms.items():
        yield label, form.format(cuda[key]) if cuda[key] else "none"
    for problem in cuda["problems"]:
        yield "note", problem


def _show_tuned(entries: list[tuning.Entry]) -> None:
    for machine in dict.fromkeys(entry.machine for entry in entries):
        print(f"\ntuned for {machine}" + " (this CPU)" * (machine == tuning.name_of(this_cpu())))
        for entry in entries:
            if entry.machine == machine:
                choice = spelled(entry.algorithm, entry.knobs)
                print(f"  {entry.summary or entry.operation}: {choice}")


def facts() -> dict[str, Any]:
    cpu = this_cpu()
    return {
        "version": halotile.__version__,
        "llvm": ".".join(map(str, llvm.llvm_version_info)),
        "cpu": f"{system.cpu_model()} ({host_isa().cpu})",
        "target": cpu.target.name,
        "vector_bits": 8 * cpu.target.vector_bytes,
        "registers": cpu.target.registers,
        "caches": {"L1": cpu.l1, "L2": cpu.l2, "L3": cpu.l3},
        "threads": cpu.threads,
        "cache_folder": str(cache.folder()),
    }
