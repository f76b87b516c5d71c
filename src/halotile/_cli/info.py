"""`halotile info`: the machine as halotile sees it."""

import argparse
import json
from typing import Any

import llvmlite.binding as llvm

import halotile
from halotile._core import cache, system
from halotile._core.machine import host_isa, this_cpu


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(args: argparse.Namespace) -> int:
    found = facts()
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
    }
    for label, text in lines.items():
        print(f"{label:14}{text}")
    return 0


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
