"""`halotile bench cuda`: the GPU's suites, or the emulator's counters where there is no GPU."""

import argparse
import importlib.util
import json
from typing import Any

from rich.console import Console

from halotile._bench.cuda import suite, variants
from halotile._bench.selection import cases_of, is_wanted, plain
from halotile._core import arguments
from halotile._cuda import nvrtc
from halotile._cuda.gpu import Gpu
from halotile._planning.progress import progress_bar


def run(args: argparse.Namespace, rounds: int) -> int:
    asked = [name for name in args.suites if name != "cuda"]
    names = [arguments.one_of(name, "a SUITE of cuda", suite.names()) for name in asked]
    gpu = variants.machine(args.counters)
    if can_run_suites(gpu):
        return _run_suites(args, names or suite.names(), rounds)
    if names or args.plot or args.random is not None or args.entrants:
        raise ValueError(
            "the suites of cuda, --plot, --random and --with need a GPU and PyTorch with CUDA, "
            "and cannot go with --counters"
        )
    return _run_variants(args, gpu)


def can_run_suites(gpu: Gpu) -> bool:
    if gpu.device == "emulator" or not importlib.util.find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


def _run_suites(args: argparse.Namespace, names: list[str], rounds: int) -> int:
    whole = measured(args, names, rounds)
    if args.json:
        print(json.dumps(whole, indent=2))
    else:
        show(whole)
    if args.plot is not None:
        from halotile._bench import plots

        plots.gpu_figure(whole).savefig(args.plot)
    return int(has_failed(whole))


def has_failed(whole: dict[str, Any]) -> bool:
    from halotile._bench.cuda import runner

    return any(map(runner.has_failed, whole["suites"]))


def measured(args: argparse.Namespace, names: list[str], rounds: int) -> dict[str, Any]:
    from halotile._bench.cuda import card, peaks, preparing, runner

    suites = {name: suite.load(name) for name in names}
    needed = {module for each in suites.values() for module in each.needs}
    missing = {module for module in needed if not importlib.util.find_spec(module)}
    runnable = {name: each for name, each in suites.items() if not missing & set(each.needs)}
    work = {name: cases for name, s in runnable.items() if (cases := cases_of(s, args, name))}
    if not work:
        lacking = f" (not installed: {', '.join(sorted(missing))})" if missing else ""
        raise ValueError(f"no case of cuda matches --only and --random{lacking}")
    compared = (each for name in work for each in suites[name].comparisons)
    known = sorted({plain(peer) for each in compared for peer in each.against})
    peers = [arguments.one_of(plain(name), "--with", known) for name in args.entrants or ()]

    gpu, reports = card.Card(), []
    with progress_bar(1 + sum(1 + len(cases) for cases in work.values())) as step:
        step("the GPU's peaks")
        found = None if args.no_limits else peaks.measure(gpu)
        for name, cases in work.items():
            step(f"compiling for {name}")
            report = runner.run(
                gpu,
                name,
                preparing.prepare(gpu, cases),
                found,
                rounds=rounds,
                wanted=lambda entrant: entrant.ours or not peers or plain(entrant.name) in peers,
                starting=lambda case: step(case.name),
            )
            reports.append(report)
    return {
        "device": gpu.device,
        "gpu": gpu.name,
        "nvrtc": nvrtc.version_name(),
        "limits": found and found._asdict(),
        "not_installed": sorted(missing),
        "suites": reports,
    }


def show(whole: dict[str, Any]) -> None:
    from halotile._bench.cuda import tables

    console = _console()
    console.print(f"{whole['gpu']}, with kernels compiled by NVRTC {whole['nvrtc']}")
    if found := whole["limits"]:
        console.print(
            f"Peaks: {found['flops'] / 1e12:.0f} TFLOP/s in float16, "
            f"and {found['bytes'] / 1e12:.2f} TB/s read and written by a copy"
        )
    for report in whole["suites"]:
        tables.show(console, report)
    if whole["not_installed"]:
        console.print(f"Suites were left out for lack of: {', '.join(whole['not_installed'])}")


def _run_variants(args: argparse.Namespace, gpu: Gpu) -> int:
    cases = [case for case in variants.cases(gpu, args.only or ()) if is_wanted(case, args)]
    if not cases:
        raise ValueError("no case of cuda matches --only")
    with progress_bar(len(cases)) as step:
        report = variants.run(gpu, cases, lambda case: step(case.name))
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        variants.show(_console(), report)
    return int(variants.has_failed(report))


def _console() -> Console:
    return Console(highlight=False, markup=False, soft_wrap=True)
