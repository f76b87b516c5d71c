"""`halotile bench`: halotile beside other libraries, and beside the machine's limits."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from rich.console import Console

from halotile._bench import limits, runner, suite, tables
from halotile._bench.selection import cases_of, plain
from halotile._bench.suite import Entrant, Suite
from halotile._cli import info
from halotile._core import arguments
from halotile._core.threads import get_num_threads, set_num_threads
from halotile._planning.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    choices = f"any of {', '.join(suite.NAMES)} (default: all), or cuda and any of its own"
    add("suites", nargs="*", metavar="SUITE", help=choices)
    add("--only", action="append", metavar="TEXT", help="run the cases with this in a name or tag")
    add("--with", action="append", dest="entrants", metavar="NAME", help="time only these others")
    add("--random", type=int, metavar="N", help="run N shapes drawn from the same families")
    add("--seed", type=int, default=0, help="for --random (default: 0)")
    add("--rounds", type=int, default=5, help="how often each library takes a turn (default: 5)")
    add("--threads", type=int, help="for every library (default: as `halotile info` shows)")
    add("--no-limits", action="store_true", help="do not measure the machine's limits")
    add("--plot", metavar="FILE", help="draw the ratios and a roofline, as .png, .svg or .pdf")
    add("--counters", action="store_true", help="cuda: use the emulator even if there is a GPU")


def run(args: argparse.Namespace) -> int:
    from halotile._cli import bench_cuda  # which every other command would wait for

    rounds = arguments.integer(args.rounds, "--rounds", 1)
    if args.plot is not None:
        from halotile._planning import style

        style.check_destination(args.plot)
    if "cuda" in args.suites:
        return bench_cuda.run(args, rounds)
    if args.threads is not None:
        set_num_threads(args.threads)
    names = [
        arguments.one_of(n, "SUITE", (*suite.NAMES, "cuda")) for n in args.suites or suite.NAMES
    ]
    suites = [suite.load(name) for name in names]
    _check_entrants(suites, args.entrants or ())
    work = [(each, cases) for each in suites if (cases := cases_of(each, args))]
    if not work:
        raise ValueError(f"no case of {', '.join(names)} matches --only and --random")

    with progress_bar(1 + sum(len(cases) for _, cases in work)) as step:
        step("the machine's limits")
        gauges = None if args.no_limits else limits.Gauges()
        found = gauges.limits() if gauges else None
        reports = [
            runner.run(
                each,
                cases,
                _entrants(each, args.entrants),
                gauges,
                threads=get_num_threads(),
                rounds=rounds,
                starting=lambda case: step(case.name),
            )
            for each, cases in work
        ]
    whole = {"machine": info.facts(), "limits": found and found._asdict(), "suites": reports}
    on_gpu = _models_on_gpu(args, rounds)
    if args.json:
        print(json.dumps(whole | ({"cuda": on_gpu} if on_gpu else {}), indent=2))
    else:
        _show(whole)
        if on_gpu:
            bench_cuda.show(on_gpu)
    if args.plot is not None:
        from halotile._bench import plots

        plots.figure(whole).savefig(args.plot)
    failed = any(_ours_failed(each, r) for (each, _), r in zip(work, reports, strict=True))
    return int(failed or bool(on_gpu and bench_cuda.has_failed(on_gpu)))


def _models_on_gpu(args: argparse.Namespace, rounds: int) -> dict[str, Any] | None:
    """`bench models`, when no cases or peers are picked, also has a GPU's rows if there is one."""
    from halotile._bench.cuda import variants
    from halotile._cli import bench_cuda

    is_whole = not (args.only or args.entrants) and args.random is None
    if not ("models" in args.suites and is_whole):
        return None
    if not bench_cuda.can_run_suites(variants.machine(args.counters)):
        return None
    return bench_cuda.measured(args, ["models"], rounds)


def _check_entrants(suites: list[Suite], asked: Sequence[str]) -> None:
    known = sorted({plain(entrant.name) for each in suites for entrant in each.entrants})
    for name in asked:
        arguments.one_of(plain(name), "--with", known)


def _entrants(each: Suite, asked: Sequence[str] | None) -> list[Entrant]:
    ours, *others = each.entrants
    return [ours, *(e for e in others if asked is None or plain(e.name) in map(plain, asked))]


def _ours_failed(each: Suite, report: dict[str, Any]) -> bool:
    ours = [entrant.name for entrant in each.entrants if entrant.ours]
    return any("failure" in row["results"].get(n, {}) for row in report["cases"] for n in ours)


def _show(whole: dict[str, Any]) -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    machine = whole["machine"]
    console.print(f"{machine['cpu']}, {machine['target']}, {machine['threads']} threads")
    if found := whole["limits"]:
        console.print(
            f"Limits: {found['flops'] / 1e9:.0f} GFLOP/s in float32, "
            f"and {found['bytes'] / 1e9:.1f} GB/s read from memory"
        )
    for report in whole["suites"]:
        tables.show(console, suite.load(report["suite"]), report)
